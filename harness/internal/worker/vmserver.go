package worker

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"runtime"
	"slices"
	"sync"
	"time"

	"github.com/creachadair/jrpc2/handler"

	"github.com/clonecheck/clonecheck/harness/internal/exit"
	"github.com/clonecheck/clonecheck/vmm"
	"github.com/clonecheck/clonecheck/vmm/backend"
	"github.com/clonecheck/clonecheck/vmm/snapshot"
)

// vmService runs the VMs of one command.
type vmService struct {
	open func(name string) (backend.Backend, error)

	// start sets these, before any other call.
	VMs
	hypervisor backend.Backend
	outbox     *outbox
	endVMs     context.CancelFunc
	running    sync.WaitGroup

	mu       sync.Mutex
	machines map[int]*vmm.Machine
}

func (s *vmService) register(methods handler.Map) {
	startMethod.Handle(methods, s.start)
	eventsMethod.Handle(methods, func(ctx context.Context, _ None) ([]*Event, error) { return s.outbox.take(ctx) })
	typeMethod.Handle(methods, s.typeAll)
	captureMethod.Handle(methods, s.capture)
	discardMethod.Handle(methods, func(context.Context, None) (None, error) { return None{}, os.RemoveAll(labCapture) })
	checkMethod.Handle(methods, s.check)
}

func (s *vmService) start(_ context.Context, params startParams) (_ None, err error) {
	vms, due := params.VMs, time.Now().Add(params.Limit)
	if s.hypervisor, err = s.open(vms.Backend); err != nil {
		return None{}, err
	}
	// A VP keeps a processor of Go's scheduler for a while after it enters the guest.
	runtime.GOMAXPROCS(max(runtime.GOMAXPROCS(0), 4))
	ctx, cancel := context.WithCancel(context.Background())
	s.VMs, s.outbox, s.endVMs, s.machines = vms, newOutbox(), cancel, map[int]*vmm.Machine{}
	for index := range vms.Count() {
		s.running.Go(func() {
			last := Event{VM: index, Kind: Stopped}
			if err := s.run(ctx, index, due); err != nil {
				last.Error = err.Error()
			}
			s.outbox.send(last)
		})
	}
	return None{}, nil
}

// close ends the VMs. No call may be in progress.
func (s *vmService) close() {
	if s.endVMs != nil {
		s.endVMs()
		s.running.Wait()
		s.hypervisor.Close()
	}
}

// withinTimeout runs an operation, and names --timeout if that is what ended it.
func (s *vmService) withinTimeout(ctx context.Context, due time.Time, what string, operation func(context.Context) error) error {
	ctx, cancel := context.WithDeadline(ctx, due)
	defer cancel()
	err := operation(ctx)
	// A connection's own deadline can pass a moment before the context ends.
	if err != nil && !time.Now().Before(due) {
		return fmt.Errorf("%s did not end within --timeout %v: %w", what, s.Timeout, err)
	}
	return err
}

// run returns when the VM has stopped and is freed. Powering off is no error.
func (s *vmService) run(ctx context.Context, index int, due time.Time) error {
	start, what := s.restore, "its restore"
	if s.Boot != nil {
		start, what = s.boot, "its boot"
	} else if s.Count() > 1 {
		what = fmt.Sprintf("its restore, one of %d at once,", s.Count())
	}
	var machine *vmm.Machine
	err := s.withinTimeout(ctx, due, what, func(ctx context.Context) (err error) {
		options := vmm.Options{Console: s.outbox.console(index), ClockPolicy: s.ClockPolicy}
		if index < len(s.Links) {
			options.Link = s.Links[index]
		}
		machine, err = start(ctx, index, options)
		return err
	})
	if machine == nil {
		return err
	}
	if err == nil {
		select {
		case <-ctx.Done():
		case <-machine.Done():
			if err = machine.Err(); errors.Is(err, vmm.ErrPoweredOff) {
				err = nil
			}
		}
	}
	s.mu.Lock()
	delete(s.machines, index)
	s.mu.Unlock()
	return errors.Join(err, machine.Close())
}

func (s *vmService) adopt(index int, machine *vmm.Machine) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.machines[index] = machine
}

func (s *vmService) boot(ctx context.Context, index int, options vmm.Options) (*vmm.Machine, error) {
	b, began := s.Boot, time.Now()
	machine, err := vmm.Boot(ctx, s.hypervisor, vmm.BootConfig{
		Options: options, Kernel: b.Kernel, Initramfs: b.Initramfs, Cmdline: b.Cmdline,
		MemoryMiB: b.MemoryMiB, VPs: b.VPs, CPUProfile: b.CPUProfile, DiskImage: b.DiskImage,
	})
	if err != nil {
		return nil, err
	}
	s.adopt(index, machine)
	// A short workload ends its guest before the agent has answered.
	if err := machine.AwaitAgent(ctx); err == nil {
		s.ready(index, machine, began, "")
	} else if machine.Err() == nil {
		return machine, fmt.Errorf("its agent did not answer: %w", err)
	}
	return machine, nil
}

func (s *vmService) restore(ctx context.Context, index int, options vmm.Options) (*vmm.Machine, error) {
	r, began := s.Restore, time.Now()
	config := vmm.RestoreConfig{Options: options, VPs: r.VPs, EntropyOptional: r.EntropyOptional, SkipRepair: r.SkipRepair}
	if index < len(r.NICs) {
		config.NICs = r.NICs[index : index+1]
	}
	machine, repair, err := vmm.Restore(ctx, s.hypervisor, r.Snapshot, config)
	if failure, ok := errors.AsType[*vmm.Error](err); ok && failure.WorkloadMayHaveRun && errors.Is(err, vmm.ErrPoweredOff) {
		// The clone was repaired and released, and its workload finished before the agent could say so.
		return nil, failure.Undo
	}
	if err != nil {
		return nil, err
	}
	detail := ", host name " + repair.Identity.Hostname
	if r.SkipRepair {
		detail = ", not repaired"
	} else if !repair.Seeded {
		detail += ", entropy left out"
	}
	for _, nic := range repair.NICs {
		detail += ", MAC " + nic.MAC.String()
		for _, address := range nic.Addresses {
			detail += ", address " + address.String()
		}
	}
	s.adopt(index, machine)
	s.ready(index, machine, began, detail)
	return machine, nil
}

func (s *vmService) ready(index int, machine *vmm.Machine, began time.Time, detail string) {
	s.outbox.send(Event{VM: index, Kind: Ready, Detail: fmt.Sprintf("after %v: generation %s%s",
		time.Since(began).Round(time.Millisecond), machine.Generation(), detail)})
}

// check gives each mismatch a line of its own.
func (s *vmService) check(_ context.Context, params checkParams) (None, error) {
	hypervisor, err := s.open(params.Backend)
	if err != nil {
		return None{}, err
	}
	defer hypervisor.Close()
	saved, err := snapshot.Open(params.Snapshot)
	if err != nil {
		return None{}, exit.Failed.Wrap(err)
	}
	defer saved.Close()
	err = vmm.Check(hypervisor, &saved.State)
	if mismatches, _ := errors.AsType[vmm.CPUMismatchError](err); len(mismatches) > 0 {
		var lines []error
		for _, mismatch := range mismatches {
			lines = append(lines, fmt.Errorf("%s: %s", mismatch.Kind, mismatch.Detail))
		}
		err = errors.Join(append(lines, errors.New("restore it on a matching host, or boot its source with --cpu-profile"))...)
	}
	return None{}, exit.Failed.Wrap(err)
}

// undoGrace lets a snapshot notice its deadline before its VM ends, so that its error names the phase.
const undoGrace = 100 * time.Millisecond

func (s *vmService) capture(ctx context.Context, params captureParams) (None, error) {
	s.mu.Lock()
	machine := s.machines[0]
	s.mu.Unlock()
	if machine == nil {
		return None{}, exit.Failed.New("the VM is not running")
	}
	if params.Options.StayPaused {
		// Nobody wants this source afterwards, so the undo of a late snapshot must not hold the command up.
		defer time.AfterFunc(params.Limit+undoGrace, s.endVMs).Stop()
	}
	return None{}, exit.Failed.Wrap(s.withinTimeout(ctx, time.Now().Add(params.Limit), "the snapshot", func(ctx context.Context) error {
		err := machine.Snapshot(ctx, params.Dir, params.Options)
		if failure, ok := errors.AsType[*vmm.Error](err); ok && params.Options.StayPaused && errors.Is(failure.Undo, vmm.ErrClosed) {
			failure.Undo = nil
		}
		return err
	}))
}

func (s *vmService) typeAll(ctx context.Context, params typeParams) (None, error) {
	s.mu.Lock()
	machines := slices.Collect(maps.Values(s.machines))
	s.mu.Unlock()
	for _, machine := range machines {
		// A VM that has stopped says so in its last event.
		_ = machine.Type(ctx, params.Input)
	}
	return None{}, ctx.Err()
}
