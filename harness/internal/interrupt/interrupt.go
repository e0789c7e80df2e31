// Package interrupt turns signals and a closed standard output into the end of a context, so that a command
// can still write its results and stop its VMs.
package interrupt

import (
	"bytes"
	"context"
	"errors"
	"io"
	"os"
	"os/signal"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/clonecheck/clonecheck/harness/internal/child"
	"github.com/clonecheck/clonecheck/harness/internal/exit"
)

const (
	// echoTime is how long after the first signal another is taken for a copy of it. timeout(1) sends two.
	echoTime = 2 * time.Second
	// writeGrace is how long an interrupted command waits for a reader that has stalled.
	writeGrace = time.Second
	// lastResort ends an interrupted command that is stuck. A worker has ended by then.
	lastResort = 4 * child.KeeperGrace
)

// Watch returns the program's context, and its standard output and error.
func Watch() (ctx context.Context, stdout, stderr io.Writer) {
	ctx, cancel := context.WithCancelCause(context.Background())
	// Without this, a write to a closed pipe would kill the program.
	signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE)
	signals := make(chan os.Signal, 1)
	signal.Notify(signals, os.Interrupt, syscall.SIGTERM, syscall.SIGHUP)
	go func() {
		<-signals
		cancel(errors.New("interrupted"))
		time.AfterFunc(lastResort, func() { os.Exit(int(exit.Broken)) })
		// A second Ctrl-C ends the program at once. Whoever sends the other signals has SIGKILL for that.
		time.Sleep(echoTime)
		signal.Reset(os.Interrupt)
	}()
	closed := func() { cancel(errors.New("interrupted: the standard output was closed")) }
	return ctx, &writer{ctx: ctx, to: os.Stdout, closed: closed}, &writer{ctx: ctx, to: os.Stderr, closed: func() {}}
}

// writer gives up on a write that is still blocked after its context has ended.
type writer struct {
	ctx     context.Context
	to      io.Writer
	closed  func()
	stalled atomic.Bool
}

func (w *writer) Write(p []byte) (int, error) {
	if w.stalled.Load() {
		return 0, context.Cause(w.ctx)
	}
	// A write that is given up outlives this call.
	text := bytes.Clone(p)
	n, err := Call(w.ctx, writeGrace, func() (int, error) { return w.to.Write(text) })
	if errors.Is(err, syscall.EPIPE) {
		w.closed()
	} else if err != nil && errors.Is(err, context.Cause(w.ctx)) {
		w.stalled.Store(true)
	}
	return n, err
}
