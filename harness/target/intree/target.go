// Package intree puts this project's VMM, on any backend, behind the adapter protocol.
package intree

import (
	"context"
	"errors"
	"fmt"
	"os"
	"runtime"

	"github.com/clonecheck/clonecheck/guestagent/protocol"
	"github.com/clonecheck/clonecheck/harness/adapter"
	"github.com/clonecheck/clonecheck/harness/internal/registry"
	"github.com/clonecheck/clonecheck/harness/internal/version"
	"github.com/clonecheck/clonecheck/vmm"
	"github.com/clonecheck/clonecheck/vmm/backend"
	"github.com/clonecheck/clonecheck/vmm/backend/kvm"
	"github.com/clonecheck/clonecheck/vmm/contract"
)

// Config is the VMM to test.
type Config struct {
	// Backend names what Open opens, for the report of a host on which it does not open.
	Backend string
	Open    func() (backend.Backend, error)
	// Model defaults to vmm.ModelACPI.
	Model vmm.Model
	// Note qualifies every result.
	Note string
	// Customize, if set, may change or wrap anything of which a VM is about to be made.
	Customize func(*Parts)
}

// Parts is what one VM is made of. Exactly one of Boot and Restore is set, and Options points into it.
type Parts struct {
	// Backend already has the test controls beneath it.
	Backend backend.Backend
	Options *vmm.Options
	Boot    *vmm.BootConfig
	Restore *vmm.RestoreConfig
	// Snapshot is the directory to restore.
	Snapshot string
}

// Target implements adapter.Target.
type Target struct {
	config     Config
	hypervisor backend.Backend
	openErr    error
	vms        registry.Registry[*vm]
}

var _ adapter.Target = (*Target)(nil)

// New opens the backend. If that fails, the target describes itself as unavailable.
func New(config Config) *Target {
	t := &Target{config: config}
	t.hypervisor, t.openErr = config.Open()
	return t
}

// Main is a whole adapter program, for `clonecheck run --target exec:PATH`. It does not return.
func Main(config Config) {
	target := New(config)
	if err := errors.Join(Serve(target), target.Close()); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
	os.Exit(0)
}

// Serve answers the harness on standard input and output.
func Serve(target adapter.Target) error {
	// A VP enters the guest holding a processor of Go's scheduler, which is taken back only after a delay.
	// Spare ones let the devices work meanwhile. Very many would add idle threads, among which a leak could hide.
	runtime.GOMAXPROCS(min(max(runtime.GOMAXPROCS(0), 4), 8))
	return adapter.Serve(target, adapter.Stdio())
}

// Close destroys every VM.
func (t *Target) Close() error {
	err := t.vms.DestroyAll()
	if t.openErr == nil {
		err = errors.Join(err, t.hypervisor.Close())
	}
	return err
}

// Describe implements adapter.Target.
func (t *Target) Describe(context.Context) (adapter.Description, error) {
	d := adapter.Description{
		Protocol: adapter.Protocol, Name: "clonecheck", Version: version.String(), Backend: t.config.Backend, Note: t.config.Note,
		Capabilities: []adapter.Capability{
			adapter.GenerationID, adapter.Repair, adapter.RepairFailures, adapter.Entropy, adapter.VPTarget,
			adapter.Cancel, adapter.SourceSurvives, adapter.CPUProfiles, adapter.InjectGeneration,
			adapter.InjectEntropy, adapter.HoldPhase, adapter.FailCalls, adapter.SkewClock, adapter.MaskHost,
			adapter.CountRuns, adapter.AlterSnapshot, adapter.BootUnattended, adapter.ShowEvents, adapter.VerifiesSnapshots,
			adapter.BarePaths, adapter.ConsoleInput,
		},
		Transport: adapter.Vsock, GenerationDevice: "acpi", SeedBytes: protocol.SeedBytes,
		ClockPolicies: []adapter.ClockPolicy{
			{Name: string(contract.Frozen), Advances: []string{}},
			{Name: string(contract.Advance), Advances: []string{"*"}},
		},
		RestorePhases: names(vmm.PhaseValidate, vmm.PhaseDraw, vmm.PhaseCreate, vmm.PhaseLoad, vmm.PhaseClocks,
			vmm.PhaseTimers, vmm.PhasePublish, vmm.PhaseStart, vmm.PhaseRepair, vmm.PhaseCommit),
		SnapshotPhases: names(vmm.PhasePrepare, vmm.PhaseQuiesce, vmm.PhaseCapture, vmm.PhaseClocks,
			vmm.PhaseTimers, vmm.PhaseStart, vmm.PhaseThaw),
	}
	if t.config.Model == vmm.ModelPorts {
		d.Name, d.Transport, d.GenerationDevice = "clonecheck-ports", adapter.Serial, "ports:0x610"
	} else {
		// A VP serves the queue that it notifies, before it runs on.
		d.DrainsVsock = true
		d.Capabilities = append(d.Capabilities, adapter.VMClock)
		d.Capabilities = append(d.Capabilities, deviceCapabilities()...)
	}
	err := t.openErr
	if err == nil {
		var host contract.Host
		host, err = t.hypervisor.Host()
		d.Backend, d.MaxVPs = t.hypervisor.Name(), vmm.MaxVPs(host)
	}
	// MSHV pins a guest's RAM, which fills the holes of a snapshot that lies in memory.
	d.DenseSnapshots = d.Backend == "mshv"
	if err != nil {
		d.Unavailable = err.Error()
	}
	if errors.Is(err, kvm.ErrAbsent) {
		d.Unavailable += "; or run the adapter on the emulated host with --lab always"
	}
	return d, nil
}

func names(phases ...vmm.Phase) []string {
	list := make([]string, len(phases))
	for i, phase := range phases {
		list[i] = string(phase)
	}
	return list
}

// Boot implements adapter.Target.
func (t *Target) Boot(ctx context.Context, r adapter.BootRequest) error {
	config := vmm.BootConfig{
		Kernel: r.Kernel, Initramfs: r.Initramfs, Cmdline: r.Cmdline, MemoryMiB: r.MemoryMiB, VPs: r.VPs,
		CPUProfile: r.CPUProfile, Model: t.config.Model,
	}
	config.ClockPolicy = contract.ClockPolicy(r.ClockPolicy)
	attachDevices(&config.Options, r.Machine)
	parts := &Parts{Options: &config.Options, Boot: &config}
	return t.create(ctx, r.Request, r.Dir, parts, func(ctx context.Context) (*vmm.Machine, error) {
		machine, err := vmm.Boot(ctx, parts.Backend, config)
		if err != nil || r.SkipAgent {
			return machine, err
		}
		if err := machine.AwaitAgent(ctx); err != nil {
			return nil, &vmm.Error{Phase: vmm.PhaseRun, VP: vmm.NoVP, Cause: vmm.CauseGuest, Err: err, Undo: machine.Close()}
		}
		return machine, nil
	})
}

// Restore implements adapter.Target.
func (t *Target) Restore(ctx context.Context, r adapter.RestoreRequest) (result adapter.RestoreResult, err error) {
	config := vmm.RestoreConfig{
		VPs: r.VPs, Identity: r.Identity, NICs: r.NICs, Entropy: adapter.SocketSource(r.Controls.EntropySource),
		EntropyOptional: r.EntropyOptional, Require: r.Require, SkipRepair: r.SkipRepair,
	}
	config.ClockPolicy = contract.ClockPolicy(r.ClockPolicy)
	attachDevices(&config.Options, r.Machine)
	parts := &Parts{Options: &config.Options, Restore: &config, Snapshot: r.Snapshot}
	err = t.create(ctx, r.Request, r.Dir, parts, func(ctx context.Context) (*vmm.Machine, error) {
		machine, repair, err := vmm.Restore(ctx, parts.Backend, parts.Snapshot, config)
		if err == nil {
			result = adapter.RestoreResult{Generation: machine.Generation(), EntropyLeftOut: !repair.Seeded, Steps: repair.Steps}
		}
		return machine, err
	})
	return result, err
}

func (t *Target) create(ctx context.Context, r adapter.Request, dir string, parts *Parts, build func(context.Context) (*vmm.Machine, error)) error {
	if t.openErr != nil {
		return t.openErr
	}
	v := &vm{}
	if err := t.vms.Add(r.VM, v); err != nil {
		return err
	}
	return v.operate(ctx, r, func(ctx context.Context) error {
		if err := v.openLogs(dir, parts.Options); err != nil {
			return err
		}
		parts.Backend = controlledBackend{t.hypervisor, &v.record}
		parts.Options.SocketDir, parts.Options.AroundPhase = dir, v.record.aroundPhase
		parts.Options.Generations = adapter.SocketSource(r.Controls.GenerationSource)
		if t.config.Customize != nil {
			t.config.Customize(parts)
		}
		machine, err := build(ctx)
		if v.adopt(machine, err); err != nil {
			return err
		}
		return v.typeFrom(r.Controls.ConsoleSource)
	})
}

func (t *Target) onMachine(ctx context.Context, r adapter.Request, operation func(*vmm.Machine, context.Context) error) error {
	v, err := t.vms.Find(r.VM)
	if err != nil {
		return err
	}
	return v.operate(ctx, r, func(ctx context.Context) error {
		if v.machine == nil {
			return fmt.Errorf("VM %q never started", r.VM)
		}
		return operation(v.machine, ctx)
	})
}

// Prepare implements adapter.Target.
func (t *Target) Prepare(ctx context.Context, r adapter.Request) error {
	return t.onMachine(ctx, r, (*vmm.Machine).Prepare)
}

// Pause implements adapter.Target.
func (t *Target) Pause(ctx context.Context, r adapter.Request) error {
	return t.onMachine(ctx, r, (*vmm.Machine).Pause)
}

// Resume implements adapter.Target.
func (t *Target) Resume(ctx context.Context, r adapter.Request) error {
	return t.onMachine(ctx, r, (*vmm.Machine).Resume)
}

// Snapshot implements adapter.Target.
func (t *Target) Snapshot(ctx context.Context, r adapter.SnapshotRequest) error {
	return t.onMachine(ctx, r.Request, func(machine *vmm.Machine, ctx context.Context) error {
		return machine.Snapshot(ctx, r.Path, vmm.SnapshotOptions{SkipPrepare: r.SkipPrepare, StayPaused: r.StayPaused})
	})
}

// Cancel implements adapter.Target.
func (t *Target) Cancel(_ context.Context, r adapter.Request) error {
	v, err := t.vms.Find(r.VM)
	if err == nil {
		v.cancelOperation()
	}
	return err
}

// Status implements adapter.Target.
func (t *Target) Status(_ context.Context, r adapter.Request) (adapter.Status, error) {
	return t.vms.Status(r.VM)
}

// Destroy implements adapter.Target.
func (t *Target) Destroy(_ context.Context, r adapter.Request) error { return t.vms.Destroy(r.VM) }
