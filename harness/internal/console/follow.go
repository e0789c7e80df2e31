// Package console is the user's side of `clonecheck vm`: the terminal, the input and the control socket of VMs
// that a worker runs.
package console

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"slices"
	"sync"
	"time"

	"golang.org/x/term"

	"github.com/clonecheck/clonecheck/harness/internal/exit"
	"github.com/clonecheck/clonecheck/harness/internal/worker"
	"github.com/clonecheck/clonecheck/vmm"
)

// errQuit is the user's leaving the console.
var errQuit = errors.New("quit")

// Options say which VMs run, and when they end.
type Options struct {
	VMs worker.VMs
	// Deadline ends the context of Follow, unless the VMs are ready, have shown Until, and Last is saved by then.
	Deadline *Deadline
	// The VMs end For after every console has shown Until. If Until is empty, that needs Timed.
	Until string
	For   time.Duration
	Timed bool
	// Last, if set, is the snapshot to take in the end.
	Last *Order
	// Control, if set, is the path of a socket that takes orders.
	Control string
	// Out gets the consoles, and Status our own messages.
	Out, Status io.Writer
}

type follower struct {
	Options
	worker *worker.Client
	events chan *worker.Event
	screen screen
	vms    []vmState
	// allReady is closed once each VM is ready or has stopped.
	allReady chan struct{}
	// capturing is held for the whole of a snapshot.
	capturing sync.Mutex
}

type vmState struct {
	lineReader
	ready, stopped bool
}

// Follow starts VMs in a new worker, and shows them until they have all stopped, one has failed, or the
// options end them.
func Follow(ctx context.Context, place worker.Place, options Options) (err error) {
	count := options.VMs.Count()
	f := &follower{
		Options: options, events: make(chan *worker.Event), vms: make([]vmState, count), allReady: make(chan struct{}),
		screen: screen{out: options.Out, status: options.Status, vms: count},
	}
	for i := range f.vms {
		f.vms[i].awaited, f.vms[i].seen = f.Until, f.Until == ""
	}
	var control net.Listener
	if f.Control != "" {
		if control, err = listen(ctx, f.Control); err != nil {
			return err
		}
		defer control.Close()
	}
	if place.Lab != nil {
		f.Deadline.Await("starting the lab")
	} else {
		f.Deadline.Await("starting the worker")
	}
	if f.worker, err = worker.Start(ctx, place); err != nil {
		return err
	}
	defer f.screen.restore()

	watching, end := context.WithCancelCause(ctx)
	if control != nil {
		defer serveControl(control, func(o Order) error { return f.snapshotOnceReady(ctx, watching, o) })()
	}
	defer f.stop()
	defer end(nil)
	if f.VMs.Boot != nil {
		f.Deadline.Await("booting the guest")
	} else {
		f.Deadline.Await("restoring the snapshot")
	}
	if err := f.worker.StartVMs(ctx, f.VMs, f.Deadline.share()); err != nil {
		return err
	}
	if f.Last == nil {
		if err := f.screen.makeRaw(); err != nil {
			return err
		}
	}
	go func() { end(f.fetchEvents(watching)) }()
	go f.readInput(ctx, watching, end)
	err = f.watch(watching)
	for vm := range f.vms {
		err = errors.Join(err, f.screen.show(vm, nil, f.vms[vm].rest()))
	}
	// A signal is the ordinary end of VMs that would have run for ever.
	if errors.Is(err, errQuit) || ctx.Err() != nil && !f.endsItself() && !f.Deadline.hasPassed() {
		return nil
	}
	return err
}

// stop ends the VMs. A snapshot in progress finishes first, unless its context has ended.
func (f *follower) stop() {
	f.capturing.Lock()
	defer f.capturing.Unlock()
	f.worker.Stop()
}

// fetchEvents asks for more only once all are taken, so the backlog of a slow reader is bounded by the worker.
func (f *follower) fetchEvents(ctx context.Context) error {
	for {
		batch, err := f.worker.Events(ctx)
		if err != nil {
			return err
		}
		for _, e := range batch {
			select {
			case f.events <- e:
			case <-ctx.Done():
				return nil
			}
		}
	}
}

func (f *follower) endsItself() bool { return f.Last != nil || f.Until != "" || f.Timed }

func (f *follower) all(holds func(vmState) bool) bool {
	return !slices.ContainsFunc(f.vms, func(vm vmState) bool { return !holds(vm) })
}

func (f *follower) name(vm int) string {
	if f.VMs.Boot != nil {
		return "the guest"
	}
	return fmt.Sprint("clone ", vm+1)
}

func (f *follower) watch(ctx context.Context) error {
	// Each of these is nil before its time. They come in this order.
	var elapsed <-chan time.Time
	var saved chan error
	for started, shown := false, false; ; {
		select {
		case <-ctx.Done():
			// A snapshot that was published at the last moment stands, and an error must mean that there is none.
			if saved != nil && <-saved == nil {
				return nil
			}
			return context.Cause(ctx)
		case <-elapsed:
			if f.Last == nil {
				return nil
			}
			f.Deadline.Await("taking the snapshot")
			saved = make(chan error, 1)
			go func() { saved <- f.save(ctx, *f.Last, true) }()
		case err := <-saved:
			return err
		case e := <-f.events:
			if err := f.handle(e); err != nil {
				return err
			}
		}
		if saved == nil && f.all(func(vm vmState) bool { return vm.stopped }) {
			if f.Last != nil {
				return exit.Failed.New("the guest powered off before its snapshot; the workload must keep running")
			}
			return nil
		}
		if !started && f.all(func(vm vmState) bool { return vm.ready || vm.stopped }) {
			started = true
			close(f.allReady)
			f.Deadline.Await(fmt.Sprintf("waiting for %q on every console", f.Until))
		}
		if started && !shown && f.all(func(vm vmState) bool { return vm.seen }) {
			shown = true
			f.Deadline.Pause()
			if f.endsItself() {
				elapsed = time.After(f.For)
			}
		}
	}
}

func (f *follower) handle(e *worker.Event) error {
	vm, name := &f.vms[e.VM], f.name(e.VM)
	switch e.Kind {
	case worker.Ready:
		vm.ready = true
		f.screen.sayf("Started %s %s.", name, e.Detail)
	case worker.Stopped:
		vm.stopped = true
		err := f.screen.show(e.VM, nil, vm.rest())
		switch {
		case vm.complaint != "":
			return exit.Failed.Wrap(fmt.Errorf("%s: %s", name, vm.complaint))
		case e.Error != "":
			return exit.Failed.Wrap(fmt.Errorf("%s: %s", name, e.Error))
		case !vm.seen:
			return exit.Failed.Wrap(fmt.Errorf("%s powered off without writing %q", name, f.Until))
		}
		return err
	default:
		if e.Detail != "" {
			f.screen.sayf("From %s, %s.", name, e.Detail)
		}
		return f.screen.show(e.VM, e.Console, vm.add(e.Console))
	}
	return nil
}

func (f *follower) awaitReady(watching context.Context) bool {
	select {
	case <-f.allReady:
		return watching.Err() == nil
	case <-watching.Done():
		return false
	}
}

// snapshotOnceReady takes a snapshot that the end of watching does not cut short once it has begun.
func (f *follower) snapshotOnceReady(ctx, watching context.Context, o Order) error {
	if !f.awaitReady(watching) {
		return errors.New("the VM has ended")
	}
	return f.save(ctx, o, false)
}

func (f *follower) save(ctx context.Context, o Order, last bool) error {
	f.capturing.Lock()
	defer f.capturing.Unlock()
	// A snapshot that the user asks of a running VM has all of --timeout.
	limit := f.VMs.Timeout
	if last {
		limit = f.Deadline.share()
	}
	err := f.worker.Capture(ctx, o.Dir, vmm.SnapshotOptions{SkipPrepare: o.Unprepared, StayPaused: last}, limit)
	if err == nil {
		f.screen.sayf("Saved %s.", o.Dir)
	}
	return err
}

func (f *follower) readInput(ctx, watching context.Context, end context.CancelCauseFunc) {
	send := func(input []byte) error { return f.worker.Type(watching, input) }
	switch {
	case f.screen.isRaw():
		f.screen.sayf(EscapeHelp)
		readKeys(os.Stdin, inBackground(send), func(key byte) {
			switch key {
			case 'q':
				end(errQuit)
			case 's':
				go func() {
					if err := f.snapshotOnceReady(ctx, watching, Order{Dir: unusedName()}); err != nil {
						f.screen.sayf("No snapshot: %v.", err)
					}
				}()
			default:
				f.screen.sayf(EscapeHelp)
			}
		})
	case f.Last != nil, term.IsTerminal(int(os.Stdin.Fd())) && !inForeground(os.Stdin):
		// Input would end up in the snapshot, or reading it would stop this process.
	case f.awaitReady(watching):
		// Linux throws away what reaches its serial port before it has opened it.
		if err := readStream(os.Stdin, send); err != nil {
			end(fmt.Errorf("passing on the standard input: %w", err))
		}
	}
}

// unusedName names a snapshot in the current folder.
func unusedName() string {
	for n := 1; ; n++ {
		name := fmt.Sprint("snapshot-", n)
		if _, err := os.Lstat(name); err != nil {
			return name
		}
	}
}
