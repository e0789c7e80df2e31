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

	mu    sync.Mutex
	queue Queue
	ready bool
}

// Run runs each batch on one worker, in order. It returns early if ctx ends, or if a worker cannot start.
func (p *Pool) Run(ctx context.Context, queue Queue) error {
	p.queue = queue
	group, ctx := errgroup.WithContext(ctx)
	count := min(p.Setup.Workers, queue.size())
	for index := range count {
		group.Go(func() error {
			s := &seat{Pool: p, attach: func() (*worker.Client, worker.Hello, error) { return p.Setup.AttachWorker(ctx, index, count) }}
			defer s.leave(ctx)
			if index == 0 && len(queue.Waiting) > 0 {
				if err := s.waitAndFill(ctx); err != nil {
					return err
				}
			}
			return s.work(ctx, func() Batch { return p.queue.take(index) })
		})
	}
	return group.Wait()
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

// seat is a worker, which is started when there is a job for it, and again if it dies.
type seat struct {
	*Pool
	attach func() (*worker.Client, worker.Hello, error)
	client *worker.Client
	hello  worker.Hello
	// concluded says that its latest case ran to its end.
	concluded bool
}

func (s *seat) start() (err error) {
	if s.client != nil {
		return nil
	}
	if s.client, s.hello, err = s.attach(); err != nil {
		return err
	}
	return s.announce(s.hello)
}

func (s *seat) leave(ctx context.Context) {
	if s.client != nil && s.concluded {
		s.Setup.Release(ctx, s.client)
	} else if s.client != nil {
		s.client.Stop()
	}
}

// waitAndFill runs the waiting batches, with a filler beside them. It returns once the core is this worker's alone again.
func (s *seat) waitAndFill(ctx context.Context) error {
	if err := s.start(); err != nil {
		return err
	}
	group, ctx := errgroup.WithContext(ctx)
	beside, waits := s.client, true
	group.Go(func() error {
		filler := &seat{Pool: s.Pool, attach: func() (*worker.Client, worker.Hello, error) { return s.Setup.AttachFiller(ctx, beside) }}
		defer filler.leave(ctx)
		return filler.work(ctx, func() Batch {
			if !waits {
				return nil
			}
			return takeLast(&s.queue.Filling)
		})
	})
	group.Go(func() error {
		return s.work(ctx, func() Batch {
			batch := takeFirst(&s.queue.Waiting)
			waits = batch != nil
			return batch
		})
	})
	return group.Wait()
}

// work calls take under the pool's lock, until that returns nil.
func (s *seat) work(ctx context.Context, take func() Batch) error {
	for {
		s.mu.Lock()
		batch := take()
		s.mu.Unlock()
		if batch == nil {
			return nil
		}
		for _, job := range batch {
			if s.isMoot(job) {
				continue
			}
			if err := s.run(ctx, job); err != nil {
				return err
			}
		}
	}
}

func (s *seat) run(ctx context.Context, job worker.Job) error {
	if err := s.start(); err != nil {
		return err
	}
	result, err := s.Setup.RunCase(ctx, s.client, job)
	if s.concluded = result.Case.Concluded(); err != nil && ctx.Err() != nil {
		return context.Cause(ctx)
	}
	if err != nil {
		// The job is not tried again: what took its worker down is a finding.
		s.client.Stop()
		result.Case = reports.Case{Outcome: reports.Error, Reason: fmt.Sprintf("%.2000s", err.Error())}
		result.Logs, s.client = map[string][]byte{"worker.log": s.client.Log()}, nil
	} else if result.Case.Outcome == reports.Error {
		result.Case.Reason += s.Setup.KVMAdvice(s.hello)
	}
	if s.Setup.Reused() {
		result.Case.Evidence.Notes = append(result.Case.Evidence.Notes, "The lab and the templates are from an earlier run of this case, with the same inputs.")
	}
	return s.locked(func() error { return s.Done(job, result) })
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
