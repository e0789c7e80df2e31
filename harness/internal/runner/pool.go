package runner

import (
	"context"
	"fmt"
	"sync"

	"golang.org/x/sync/errgroup"

	"github.com/clonecheck/clonecheck/reports"
)

// Pool runs jobs on some workers.
type Pool struct {
	Site    Site
	Workers int
	// Ready is called when the first worker has described the target, before any job.
	Ready func(Hello) error
	// Done is called for each job as it finishes, one at a time. An error ends the run.
	Done func(Job, Result) error
	// Moot, if set, drops a job that is no longer needed. It is never called at the same time as Done.
	Moot func(Job) bool

	mu sync.Mutex
	// queue holds batches of jobs.
	queue [][]Job
	ready bool
}

// Run runs each batch on one worker, in order. It returns early if ctx ends, or if a worker cannot start.
func (p *Pool) Run(ctx context.Context, batches [][]Job) error {
	p.queue = batches
	group, ctx := errgroup.WithContext(ctx)
	for index := range min(p.Workers, len(batches)) {
		group.Go(func() error { return p.work(ctx, index) })
	}
	return group.Wait()
}

// take gives odd workers the end of the queue. Neighbouring jobs share templates, so fewer are built twice.
func (p *Pool) take(worker int) (batch []Job) {
	p.mu.Lock()
	defer p.mu.Unlock()
	switch last := len(p.queue) - 1; {
	case last < 0:
	case worker%2 == 0:
		batch, p.queue = p.queue[0], p.queue[1:]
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

func (p *Pool) isMoot(job Job) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.Moot != nil && p.Moot(job)
}

func (p *Pool) work(ctx context.Context, index int) error {
	var worker *remote
	defer func() {
		if worker != nil {
			worker.stop()
		}
	}()
	for batch := p.take(index); batch != nil; batch = p.take(index) {
		for _, job := range batch {
			if p.isMoot(job) {
				continue
			}
			var err error
			if worker == nil {
				if worker, err = p.start(ctx); err != nil {
					return err
				}
			}
			var result Result
			if err := worker.ask(ctx, job, &result); err != nil {
				if ctx.Err() != nil {
					return context.Cause(ctx)
				}
				// The job is not tried again: what took its worker down is a finding.
				result = Result{
					Case: reports.Case{Outcome: reports.Error, Reason: fmt.Sprintf("%.2000s", err.Error())},
					Logs: map[string][]byte{"worker.log": worker.log.Bytes()},
				}
				worker = nil
			}
			if err := p.locked(func() error { return p.Done(job, result) }); err != nil {
				return err
			}
		}
	}
	return nil
}

func (p *Pool) start(ctx context.Context) (*remote, error) {
	worker, err := p.Site.start(ctx)
	if err != nil {
		return nil, err
	}
	return worker, p.locked(func() error {
		if p.ready {
			return nil
		}
		p.ready = true
		return p.Ready(worker.hello)
	})
}
