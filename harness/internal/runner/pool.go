// Package runner spreads cases over workers, and gathers their results in a report.
package runner

import (
	"context"
	"fmt"
	"sync"

	"golang.org/x/sync/errgroup"

	"github.com/clonecheck/clonecheck/harness/internal/setup"
	"github.com/clonecheck/clonecheck/harness/internal/worker"
	"github.com/clonecheck/clonecheck/reports"
)

// Pool runs jobs on the workers of a setup.
type Pool struct {
	Setup *setup.Setup
	// Ready is called when the first worker has described the target, before any job.
	Ready func(worker.Hello) error
	// Done is called for each job as it finishes, one at a time. An error ends the run.
	Done func(worker.Job, worker.Result) error
	// Moot, if set, drops a job that is no longer needed. It is never called at the same time as Done.
	Moot func(worker.Job) bool
	// Long is the number of batches, at the front, that are to start before any other.
	Long int

	mu sync.Mutex
	// queue holds batches of jobs.
	queue [][]worker.Job
	ready bool
}

// Run runs each batch on one worker, in order. It returns early if ctx ends, or if a worker cannot start.
func (p *Pool) Run(ctx context.Context, batches [][]worker.Job) error {
	p.queue = batches
	group, ctx := errgroup.WithContext(ctx)
	count := min(p.Setup.Workers, len(batches))
	for index := range count {
		group.Go(func() error { return p.work(ctx, index, count) })
	}
	return group.Wait()
}

// take gives odd workers the end of the queue. Neighbouring jobs share templates, so fewer are built twice.
func (p *Pool) take(index int) (batch []worker.Job) {
	p.mu.Lock()
	defer p.mu.Unlock()
	switch last := len(p.queue) - 1; {
	case last < 0:
	case index%2 == 0 || p.Long > 0:
		batch, p.queue, p.Long = p.queue[0], p.queue[1:], p.Long-1
	default:
		batch, p.queue = p.queue[last], p.queue[:last]
	}
	return batch
}

func (p *Pool) locked(do func() error) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	return do()
}

func (p *Pool) isMoot(job worker.Job) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.Moot != nil && p.Moot(job)
}

func (p *Pool) work(ctx context.Context, index, count int) error {
	var client *worker.Client
	var hello worker.Hello
	defer func() {
		if client != nil {
			client.Stop()
		}
	}()
	for batch := p.take(index); batch != nil; batch = p.take(index) {
		for _, job := range batch {
			if p.isMoot(job) {
				continue
			}
			var err error
			if client == nil {
				if client, hello, err = p.Setup.AttachWorker(ctx, index, count); err != nil {
					return err
				}
				if err := p.announce(hello); err != nil {
					return err
				}
			}
			result, err := p.Setup.RunCase(ctx, client, job)
			if err != nil && ctx.Err() != nil {
				return context.Cause(ctx)
			}
			if err != nil {
				// The job is not tried again: what took its worker down is a finding.
				client.Stop()
				result.Case = reports.Case{Outcome: reports.Error, Reason: fmt.Sprintf("%.2000s", err.Error())}
				result.Logs, client = map[string][]byte{"worker.log": client.Log()}, nil
			} else if result.Case.Outcome == reports.Error {
				result.Case.Reason += p.Setup.KVMAdvice(hello)
			}
			if err := p.locked(func() error { return p.Done(job, result) }); err != nil {
				return err
			}
		}
	}
	return nil
}

func (p *Pool) announce(hello worker.Hello) error {
	return p.locked(func() error {
		if p.ready {
			return nil
		}
		p.ready = true
		return p.Ready(hello)
	})
}
