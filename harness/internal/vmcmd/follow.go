package vmcmd

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"slices"
	"time"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"github.com/clonecheck/clonecheck/harness/lab"
	"github.com/clonecheck/clonecheck/vmm"
)

// errQuit is the user's leaving the console.
var errQuit = errors.New("quit")

// follower shows a session's VMs until they have all stopped, one has failed, or the flags end them.
type follower struct {
	*session
	flags  *followFlags
	screen screen
	job    job
	vms    []vmState
	// last, if set, is the snapshot to take in the end.
	last *order
	// allReady is closed once each VM is ready or has stopped.
	allReady chan struct{}
}

type vmState struct {
	lineReader
	ready, stopped bool
}

// follow runs a job that boots or restores.
func (h Host) follow(cmd *cobra.Command, flags *followFlags, j job, config *lab.Config, last *order) (err error) {
	ctx := cmd.Context()
	f := &follower{
		flags: flags, job: j, last: last, vms: make([]vmState, j.vms()), allReady: make(chan struct{}),
		screen: screen{out: cmd.OutOrStdout(), status: cmd.ErrOrStderr(), vms: j.vms()},
	}
	for i := range f.vms {
		f.vms[i].awaited, f.vms[i].seen = flags.until, flags.until == ""
	}
	var control net.Listener
	if flags.control != "" {
		if control, err = listen(ctx, flags.control); err != nil {
			return err
		}
		defer control.Close()
	}
	if f.session, err = h.start(ctx, j, config); err != nil {
		return err
	}
	defer f.screen.restore()

	watching, end := context.WithCancelCause(ctx)
	if control != nil {
		defer serveControl(control, func(o order) error { return f.snapshotOnceReady(ctx, watching, o) })()
	}
	defer f.close()
	defer end(nil)
	if last == nil {
		if err := f.screen.makeRaw(); err != nil {
			return err
		}
	}
	go f.readInput(ctx, watching, end)
	err = f.watch(watching)
	for vm := range f.vms {
		err = errors.Join(err, f.screen.show(vm, nil, f.vms[vm].rest()))
	}
	// A signal is the ordinary end of VMs that would have run for ever.
	if errors.Is(err, errQuit) || ctx.Err() != nil && !f.endsItself() {
		return nil
	}
	return err
}

func (f *follower) endsItself() bool { return f.last != nil || f.flags.until != "" || f.flags.timed }

func (f *follower) all(holds func(vmState) bool) bool {
	return !slices.ContainsFunc(f.vms, func(vm vmState) bool { return !holds(vm) })
}

func (f *follower) name(vm int) string {
	if f.job.Boot != nil {
		return "the guest"
	}
	return fmt.Sprint("clone ", vm+1)
}

func (f *follower) watch(ctx context.Context) error {
	// Each of these is nil before its time. They come in this order.
	var overdue, elapsed <-chan time.Time
	var saved chan error
	for started := false; ; {
		select {
		case <-ctx.Done():
			return context.Cause(ctx)
		case <-overdue:
			return failure{fmt.Errorf("%q did not appear on every console within --timeout %v", f.flags.until, f.job.Timeout)}
		case <-elapsed:
			if f.last == nil {
				return nil
			}
			saved = make(chan error, 1)
			go func() { saved <- f.save(ctx, *f.last, true) }()
		case err := <-saved:
			return err
		case e, ok := <-f.events:
			if !ok {
				return f.ending
			}
			if err := f.handle(e); err != nil {
				return err
			}
		}
		if saved == nil && f.all(func(vm vmState) bool { return vm.stopped }) {
			if f.last != nil {
				return failure{errors.New("the guest powered off before its snapshot; the workload must keep running")}
			}
			return nil
		}
		if !started && f.all(func(vm vmState) bool { return vm.ready || vm.stopped }) {
			started = true
			close(f.allReady)
			if f.endsItself() {
				overdue = time.After(f.job.Timeout)
			}
		}
		if overdue != nil && f.all(func(vm vmState) bool { return vm.seen }) {
			overdue, elapsed = nil, time.After(f.flags.duration)
		}
	}
}

func (f *follower) handle(e event) error {
	vm, name := &f.vms[e.VM], f.name(e.VM)
	switch e.Kind {
	case ready:
		vm.ready = true
		f.screen.sayf("Started %s %s.", name, e.Detail)
	case stopped:
		vm.stopped = true
		err := f.screen.show(e.VM, nil, vm.rest())
		switch {
		case vm.complaint != "":
			return failure{fmt.Errorf("%s: %s", name, vm.complaint)}
		case e.Error != "":
			return failure{fmt.Errorf("%s: %s", name, e.Error)}
		case !vm.seen:
			return failure{fmt.Errorf("%s powered off without writing %q", name, f.flags.until)}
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
func (f *follower) snapshotOnceReady(ctx, watching context.Context, o order) error {
	if !f.awaitReady(watching) {
		return errors.New("the VM has ended")
	}
	return f.save(ctx, o, false)
}

func (f *follower) save(ctx context.Context, o order, last bool) error {
	err := f.snapshot(ctx, o.Dir, vmm.SnapshotOptions{SkipPrepare: o.Unprepared, StayPaused: last})
	if err == nil {
		f.screen.sayf("Saved %s.", o.Dir)
	}
	return err
}

func (f *follower) readInput(ctx, watching context.Context, end context.CancelCauseFunc) {
	send := func(input []byte) { f.send(request{Input: input}) }
	switch {
	case f.screen.isRaw():
		f.screen.sayf(escapeHelp)
		readKeys(os.Stdin, send, func(key byte) {
			switch key {
			case 'q':
				end(errQuit)
			case 's':
				go func() {
					if err := f.snapshotOnceReady(ctx, watching, order{Dir: unusedName()}); err != nil {
						f.screen.sayf("No snapshot: %v.", err)
					}
				}()
			default:
				f.screen.sayf(escapeHelp)
			}
		})
	case f.last != nil, term.IsTerminal(int(os.Stdin.Fd())) && !inForeground(os.Stdin):
		// Input would end up in the snapshot, or reading it would stop this process.
	case f.awaitReady(watching):
		// Linux throws away what reaches its serial port before it has opened it.
		readStream(os.Stdin, send)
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
