package vmcmd

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"runtime"
	"sync"
	"time"

	"github.com/clonecheck/clonecheck/vmm"
	"github.com/clonecheck/clonecheck/vmm/backend"
	"github.com/clonecheck/clonecheck/vmm/contract"
	"github.com/clonecheck/clonecheck/vmm/snapshot"
)

// job is an engine's first message. Exactly one of Boot, Restore and Check is set.
type job struct {
	Backend     string
	Timeout     time.Duration
	ClockPolicy contract.ClockPolicy
	// Snapshot is the directory to restore or check.
	Snapshot string
	Boot     *bootJob
	Restore  *restoreJob
	Check    bool
}

type bootJob struct {
	Kernel, Initramfs, Cmdline string
	MemoryMiB, VPs             int
	CPUProfile                 string
}

type restoreJob struct {
	Clones                      int
	VPs                         *int
	EntropyOptional, SkipRepair bool
}

func (j job) vms() int {
	if j.Restore != nil {
		return j.Restore.Clones
	}
	return 1
}

// request is each later message. The end of the requests ends the VMs.
type request struct {
	// Input is typed on every console.
	Input []byte `json:",omitempty"`
	// Capture is a directory for a snapshot of the first VM.
	Capture string `json:",omitempty"`
	Options vmm.SnapshotOptions
	// Discard removes the latest snapshot, which has been copied elsewhere.
	Discard bool `json:",omitempty"`
}

// engine runs the VMs of one command, where the hypervisor is: in this process, or in the lab.
type engine struct {
	job
	hypervisor backend.Backend
	outbox     *outbox

	mu       sync.Mutex
	machines map[int]*vmm.Machine
}

// serve is an engine's whole life.
func (h Host) serve(ctx context.Context, in io.Reader, out io.Writer) error {
	requests := json.NewDecoder(in)
	e := &engine{machines: map[int]*vmm.Machine{}}
	if err := requests.Decode(&e.job); err != nil {
		return fmt.Errorf("this command is for clonecheck's own use: %w", err)
	}
	var err error
	if e.hypervisor, err = h.Open(e.Backend); err != nil {
		return err
	}
	defer e.hypervisor.Close()
	// A VP keeps a processor of Go's scheduler for a while after it enters the guest.
	runtime.GOMAXPROCS(max(runtime.GOMAXPROCS(0), 4))
	e.outbox = newOutbox(out)
	defer e.outbox.close()

	var tasks sync.WaitGroup
	defer tasks.Wait()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	for index := range e.vms() {
		tasks.Go(func() { e.outbox.send(event{VM: index, Kind: stopped, Error: text(e.run(ctx, index))}) })
	}
	var latest string
	for {
		var r request
		switch err := requests.Decode(&r); {
		case errors.Is(err, io.EOF):
			return nil
		case err != nil:
			return err
		case r.Capture != "":
			latest = r.Capture
			tasks.Go(func() { e.outbox.send(event{Kind: captured, Error: text(e.capture(ctx, r))}) })
		case r.Discard:
			os.RemoveAll(latest)
		default:
			e.typeAll(r.Input)
		}
	}
}

func text(err error) string {
	if err == nil {
		return ""
	}
	return err.Error()
}

// run returns when the VM has stopped and is freed. Powering off is no error.
func (e *engine) run(ctx context.Context, index int) error {
	if e.Check {
		return e.check()
	}
	starting, cancel := context.WithTimeout(ctx, e.Timeout)
	defer cancel()
	start := e.restore
	if e.Boot != nil {
		start = e.boot
	}
	machine, err := start(starting, index, vmm.Options{Console: e.outbox.console(index), ClockPolicy: e.ClockPolicy})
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
	e.mu.Lock()
	delete(e.machines, index)
	e.mu.Unlock()
	return errors.Join(err, machine.Close())
}

func (e *engine) adopt(index int, machine *vmm.Machine) {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.machines[index] = machine
}

func (e *engine) boot(ctx context.Context, index int, options vmm.Options) (*vmm.Machine, error) {
	b, began := e.Boot, time.Now()
	machine, err := vmm.Boot(ctx, e.hypervisor, vmm.BootConfig{
		Options: options, Kernel: b.Kernel, Initramfs: b.Initramfs, Cmdline: b.Cmdline,
		MemoryMiB: b.MemoryMiB, VPs: b.VPs, CPUProfile: b.CPUProfile,
	})
	if err != nil {
		return nil, err
	}
	e.adopt(index, machine)
	// A short workload ends its guest before the agent has answered.
	if err := machine.AwaitAgent(ctx); err == nil {
		e.ready(index, machine, began, "")
	} else if machine.Err() == nil {
		return machine, fmt.Errorf("its agent did not answer within --timeout %v: %w", e.Timeout, err)
	}
	return machine, nil
}

func (e *engine) restore(ctx context.Context, index int, options vmm.Options) (*vmm.Machine, error) {
	r, began := e.Restore, time.Now()
	machine, repair, err := vmm.Restore(ctx, e.hypervisor, e.Snapshot, vmm.RestoreConfig{
		Options: options, VPs: r.VPs, EntropyOptional: r.EntropyOptional, SkipRepair: r.SkipRepair,
	})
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
	e.adopt(index, machine)
	e.ready(index, machine, began, detail)
	return machine, nil
}

func (e *engine) ready(index int, machine *vmm.Machine, began time.Time, detail string) {
	e.outbox.send(event{VM: index, Kind: ready, Detail: fmt.Sprintf("after %v: generation %s%s",
		time.Since(began).Round(time.Millisecond), machine.Generation(), detail)})
}

// check gives each mismatch a line of its own.
func (e *engine) check() error {
	saved, err := snapshot.Open(e.Snapshot)
	if err != nil {
		return err
	}
	defer saved.Close()
	err = vmm.Check(e.hypervisor, &saved.State)
	mismatches, _ := errors.AsType[vmm.CPUMismatchError](err)
	if len(mismatches) == 0 {
		return err
	}
	var lines []error
	for _, mismatch := range mismatches {
		lines = append(lines, fmt.Errorf("%s: %s", mismatch.Kind, mismatch.Detail))
	}
	return errors.Join(append(lines, errors.New("restore it on a matching host, or boot its source with --cpu-profile"))...)
}

func (e *engine) capture(ctx context.Context, r request) error {
	e.mu.Lock()
	machine := e.machines[0]
	e.mu.Unlock()
	if machine == nil {
		return errors.New("the VM is not running")
	}
	ctx, cancel := context.WithTimeout(ctx, e.Timeout)
	defer cancel()
	return machine.Snapshot(ctx, r.Capture, r.Options)
}

func (e *engine) typeAll(input []byte) {
	e.mu.Lock()
	defer e.mu.Unlock()
	for _, machine := range e.machines {
		machine.Type(input)
	}
}
