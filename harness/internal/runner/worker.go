// Package runner spreads cases over workers and gathers their results. A worker is a process on the VMM's
// host, which is this machine or a lab, so that nothing which happens there can lose a finished result.
package runner

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"os/signal"
	"path/filepath"
	"slices"
	"syscall"
	"time"

	"github.com/clonecheck/clonecheck/harness"
	"github.com/clonecheck/clonecheck/harness/adapter"
	"github.com/clonecheck/clonecheck/harness/internal/child"
	"github.com/clonecheck/clonecheck/reports"
)

// WorkerCommand is the hidden subcommand that must call Work.
const WorkerCommand = "worker"

// setup is the first message to a worker. Jobs follow, and each gets a Result.
type setup struct {
	Adapter []string
	Guest   harness.Guest
	Dir     string
}

// Hello is a worker's answer to its setup.
type Hello struct {
	Description adapter.Description
	Host        reports.Host
	Error       string
}

// Job is one run of one case.
type Job struct {
	Case string
	// Round counts the repetitions. Each has templates of its own.
	Round   int
	Variant Variant
}

// Variant is a changed target or guest.
type Variant struct {
	Name string
	// AdapterArgs and Cmdline are appended to the adapter's command and the guest's command line.
	AdapterArgs []string
	Cmdline     string
	// OwnTemplates says that the variant boots or captures differently, and so cannot share snapshots.
	OwnTemplates bool
}

// Result is a finished job, with its logs by their relative names.
type Result struct {
	Case reports.Case
	Logs map[string][]byte
}

// Work serves a supervisor until its input ends. If it is stuck then, it ends the process.
func Work(ctx context.Context, suite harness.Suite, in io.Reader, out io.Writer) error {
	requests, replies := json.NewDecoder(in), json.NewEncoder(out)
	var s setup
	if err := requests.Decode(&s); err != nil {
		return fmt.Errorf("this command is for clonecheck's own use: %w", err)
	}
	w := &worker{setup: s}
	w.common.Dir, w.own.Dir = filepath.Join(s.Dir, "a"), filepath.Join(s.Dir, "b")
	// A write to a supervisor that has died must fail, and not kill the worker before it has cleaned up.
	signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE)

	// The end of the input also ends the case in progress.
	ctx, cancel := context.WithCancel(ctx)
	finished := make(chan struct{})
	defer close(finished)
	defer w.close()
	context.AfterFunc(ctx, func() {
		select {
		case <-finished:
		case <-time.After(child.KeeperGrace):
			os.Exit(2)
		}
	})
	jobs := make(chan Job)
	go func() {
		defer close(jobs)
		defer cancel()
		for {
			var job Job
			if requests.Decode(&job) != nil {
				return
			}
			jobs <- job
		}
	}()

	var hello Hello
	session, err := w.sessionFor(Job{})
	if err == nil {
		hello.Description, err = session.Describe(ctx)
		hello.Host = session.Host()
	}
	if err != nil {
		hello.Error = err.Error()
	}
	if err := replies.Encode(hello); err != nil {
		return err
	}
	for job := range jobs {
		index := slices.IndexFunc(suite.Cases, func(c harness.Case) bool { return c.ID == job.Case })
		if index < 0 {
			return fmt.Errorf("there is no case %q", job.Case)
		}
		var result Result
		if session, err := w.sessionFor(job); err != nil {
			result.Case = suite.Cases[index].Result(reports.Error, err.Error())
		} else {
			result.Case, result.Logs = session.Run(ctx, suite.Cases[index])
		}
		if err := replies.Encode(result); err != nil && ctx.Err() == nil {
			return err
		}
	}
	return nil
}

// worker keeps two sessions, so that a variant with templates of its own does not cost the common ones.
type worker struct {
	setup
	common, own harness.Session
	last        Job
}

func (w *worker) sessionFor(job Job) (*harness.Session, error) {
	last := w.last
	w.last = job
	if job.Variant.Name != last.Variant.Name || job.Round != last.Round {
		w.close()
		if err := w.own.ForgetShared(); err != nil {
			return nil, err
		}
	}
	session := &w.common
	if job.Variant.OwnTemplates {
		session = &w.own
	}
	session.Adapter = slices.Concat(w.Adapter, job.Variant.AdapterArgs)
	session.Guest = w.Guest
	session.Guest.Cmdline += " " + job.Variant.Cmdline
	if job.Round != last.Round {
		if err := session.ForgetShared(); err != nil {
			return nil, err
		}
	}
	return session, os.MkdirAll(session.Dir, 0o700)
}

func (w *worker) close() {
	w.common.StopTarget()
	w.own.StopTarget()
}
