package external

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"sync"

	"github.com/clonecheck/clonecheck/guestagent/protocol"
	"github.com/clonecheck/clonecheck/harness/adapter"
	"github.com/clonecheck/clonecheck/harness/internal/registry"
	"github.com/clonecheck/clonecheck/internal/arch"
)

// provided is what the harness adds. Failing a restore and cancelling one are left out: with the harness on
// both sides, their cases would say nothing of the VMM.
var provided = []adapter.Capability{adapter.Repair, adapter.Entropy, adapter.InjectEntropy, adapter.VPTarget, adapter.NetworkIdentity}

// Programs are the builds of a VMM that an adapter runs.
type Programs struct {
	Boot string
	// Restore, if set, is another build, which makes the restores.
	Restore string
}

// choose returns the build that starts a VM.
func (p Programs) choose(l Launch) string {
	if l.Restore == nil && l.Boot.Controls.SwapBuilds || l.Restore != nil && !l.Restore.Controls.SwapBuilds {
		return cmp.Or(p.Restore, p.Boot)
	}
	return p.Boot
}

// Target implements adapter.Target.
type Target struct {
	vmm          VMM
	programs     Programs
	settingsPath string
	settings     Settings
	vms          registry.Registry[*vm]
	// hostArgs holds the []string of each program.
	hostArgs sync.Map
}

var _ adapter.Target = (*Target)(nil)

// Serve answers the harness on standard input and output, and then destroys every VM. The path of the user's
// settings may be empty.
func (v VMM) Serve(programs Programs, settingsPath, backend string) error {
	v.Description.Backend = backend
	if runtime.GOARCH != arch.AMD64 {
		v.Profiles = nil // They are levels of x86-64.
	}
	if v.OnHost != nil {
		if err := v.OnHost(&v.Description); err != nil {
			return err
		}
	}
	settings, err := v.CheckSettings(settingsPath)
	if err != nil {
		return err
	}
	v.describeSettings(settings)
	settings = v.enterMode(settings)
	t := &Target{vmm: v, programs: programs, settingsPath: settingsPath, settings: settings}
	var served adapter.Target = t
	if v.WrapTarget != nil {
		served = v.WrapTarget(t)
	}
	return errors.Join(adapter.Serve(served, adapter.Stdio()), t.vms.DestroyAll())
}

// Describe implements adapter.Target.
func (t *Target) Describe(ctx context.Context) (d adapter.Description, err error) {
	d = t.vmm.Description
	d.Protocol, d.SeedBytes, d.HarnessProvides = adapter.Protocol, protocol.SeedBytes, provided
	d.Capabilities = slices.Concat(d.Capabilities, provided, []adapter.Capability{adapter.BootUnattended})
	if len(t.vmm.Profiles) > 0 {
		d.Capabilities = append(d.Capabilities, adapter.CPUProfiles)
	}
	t.vmm.Disks.describe(&d)
	if !t.vmm.Streams {
		d.Capabilities = append(d.Capabilities, adapter.BarePaths)
	}
	d.HarnessTeardown = true
	d.Note = strings.TrimSpace("The harness plays the host's side of the repair handshake, ends each VM's process and removes its sockets. " + d.Note)
	for _, shield := range d.Shields {
		d.Note += fmt.Sprintf(" The adapter shields the VMM from a fault against %s: %s.", shield.Requirement, shield.What)
	}
	if t.settingsPath != "" {
		d.Note += " The VMM has the settings in " + filepath.Base(t.settingsPath) + "."
	}
	d.Version, d.Unavailable, err = t.vmm.version(ctx, t.programs.Boot, "--vmm-path")
	if t.programs.Restore != "" && d.Unavailable == "" && err == nil {
		d.OtherBuild, d.Unavailable, err = t.vmm.version(ctx, t.programs.Restore, "--restore-vmm-path")
	}
	d.Unavailable = cmp.Or(d.Unavailable, t.vmm.Description.Unavailable)
	if err != nil || d.Unavailable != "" || t.vmm.Offers == nil {
		return d, err
	}
	offered, err := t.vmm.Offers(ctx, t.programs.Boot)
	d.Capabilities = append(d.Capabilities, offered...)
	return d, err
}

// argsForHost asks each program once, at its first boot.
func (t *Target) argsForHost(ctx context.Context, program string) ([]string, error) {
	if args, asked := t.hostArgs.Load(program); asked {
		return args.([]string), nil
	}
	if t.vmm.HostArgs == nil {
		return nil, nil
	}
	args, err := t.vmm.HostArgs(ctx, program, t.vmm.Description.Backend)
	if err == nil {
		t.hostArgs.Store(program, args)
	}
	return args, err
}

// Boot implements adapter.Target.
func (t *Target) Boot(ctx context.Context, r adapter.BootRequest) error {
	return t.create(ctx, r.Request, func(ctx context.Context, v *vm) error {
		if r.CPUProfile != "" && !slices.Contains(t.vmm.Profiles, r.CPUProfile) {
			return fmt.Errorf("there is no CPU profile %q", r.CPUProfile)
		}
		if why := t.vmm.Description.RuledOut[adapter.ProfileCapability(r.CPUProfile)]; why != "" {
			return errors.New(why)
		}
		hostArgs, err := t.argsForHost(ctx, t.programs.choose(Launch{Boot: r}))
		if err != nil {
			return err
		}
		v.origin = origin{Boot: r, HostArgs: hostArgs}
		if err := t.launch(ctx, v, r.Dir, nil); err != nil {
			return err
		}
		v.process.startRelays()
		if err := v.phase(ctx, phaseStart, func(ctx context.Context) error { return v.driver.Boot(ctx, r) }); err != nil || r.SkipAgent {
			return err
		}
		return v.phase(ctx, phaseRun, v.agent.AwaitAgent)
	})
}

// Restore implements adapter.Target.
func (t *Target) Restore(ctx context.Context, r adapter.RestoreRequest) (result adapter.RestoreResult, err error) {
	policies := t.vmm.Description.ClockPolicies
	r.ClockPolicy = cmp.Or(r.ClockPolicy, policies[0].Name)
	started := false
	err = t.create(ctx, r.Request, func(ctx context.Context, v *vm) (err error) {
		defer func() {
			// Load leaves the VPs paused, so none has run before the start.
			if failure, ok := errors.AsType[*adapter.Error](err); ok && !started {
				failure.Refused = true
			}
		}()
		if !slices.ContainsFunc(policies, func(p adapter.ClockPolicy) bool { return p.Name == r.ClockPolicy }) {
			return fmt.Errorf("there is no clock policy %q", r.ClockPolicy)
		}
		if v.origin, err = readOrigin(r.Snapshot); err != nil {
			return err
		}
		if !slices.EqualFunc(r.Machine.Devices, v.origin.Boot.Machine.Devices, func(a, b adapter.Device) bool { return a.Kind == b.Kind }) {
			return errors.New("the clone's devices are not of the kinds that its source had")
		}
		clone := &protocol.Clone{Host: &v.agent, Guest: v.origin.Guest}
		if err := draw(ctx, r, clone); err != nil {
			return err
		}
		if err := t.launch(ctx, v, r.Dir, &r); err != nil {
			return err
		}
		if err := v.phase(ctx, phaseLoad, func(ctx context.Context) (err error) {
			result.Generation, err = v.driver.Load(ctx, r)
			return err
		}); err != nil {
			return err
		}
		if err := adapter.CopyConsoleSource(v.life, r.Controls.ConsoleSource, v.process.typeOnConsole); err != nil {
			return err
		}
		started = true
		v.process.startRelays()
		if err := v.phase(ctx, phaseStart, v.driver.Resume); err != nil {
			return err
		}
		result.EntropyLeftOut = len(clone.Order.Seed) == 0
		if r.SkipRepair {
			return nil
		}
		clone.Order.Generation = result.Generation
		if err := v.phase(ctx, phaseRepair, clone.Repair); err != nil {
			return err
		}
		result.Steps = clone.Ack.Steps
		return v.phase(ctx, phaseCommit, clone.Commit)
	})
	return result, err
}

// launch starts the process of a new guest, or of a clone if restore is set.
func (t *Target) launch(ctx context.Context, v *vm, dir string, restore *adapter.RestoreRequest) error {
	began := v.elapsed()
	l := Launch{Backend: t.vmm.Description.Backend, Boot: v.origin.Boot, Restore: restore}
	if err := v.attachDisks(dir, l); err != nil {
		return err
	}
	args := slices.Concat(v.origin.HostArgs, t.vmm.Args(l), t.vmm.Disks.args(l))
	process, err := t.vmm.start(dir, slices.Concat([]string{t.programs.choose(l)}, args, t.settings.Args), l)
	if err != nil {
		return err
	}
	v.adopt(process, t.vmm.Description.Transport)
	if err := process.link.join(ctx); err != nil {
		return err
	}
	return v.phaseSince(ctx, phaseCreate, began, func(ctx context.Context) error {
		driver, err := t.vmm.Attach(ctx, process, t.settings)
		if err == nil {
			v.driver = driver
		}
		return err
	})
}

// create runs a VM's first operation. If that fails, only its status is left.
func (t *Target) create(ctx context.Context, r adapter.Request, build func(context.Context, *vm) error) error {
	v := newVM(t.settingsPath)
	if err := t.vms.Add(r.VM, v); err != nil {
		return err
	}
	return v.operate(ctx, r, func(ctx context.Context) error {
		err := build(ctx, v)
		if err != nil {
			v.stop(err)
		}
		return err
	})
}

func (t *Target) onVM(ctx context.Context, r adapter.Request, operation func(*vm, context.Context) error) error {
	v, err := t.vms.Find(r.VM)
	if err != nil {
		return err
	}
	return v.operate(ctx, r, func(ctx context.Context) error {
		if v.driver == nil {
			return fmt.Errorf("VM %q has stopped", r.VM)
		}
		return operation(v, ctx)
	})
}

// Prepare implements adapter.Target.
func (t *Target) Prepare(ctx context.Context, r adapter.Request) error {
	return t.onVM(ctx, r, (*vm).prepare)
}

// Pause implements adapter.Target.
func (t *Target) Pause(ctx context.Context, r adapter.Request) error {
	return t.onVM(ctx, r, (*vm).pause)
}

// Resume implements adapter.Target.
func (t *Target) Resume(ctx context.Context, r adapter.Request) error {
	return t.onVM(ctx, r, (*vm).resume)
}

// Snapshot implements adapter.Target.
func (t *Target) Snapshot(ctx context.Context, r adapter.SnapshotRequest) error {
	return t.onVM(ctx, r.Request, func(v *vm, ctx context.Context) error { return v.snapshot(ctx, r) })
}

// Status implements adapter.Target.
func (t *Target) Status(_ context.Context, r adapter.Request) (adapter.Status, error) {
	return t.vms.Status(r.VM)
}

// Destroy implements adapter.Target.
func (t *Target) Destroy(_ context.Context, r adapter.Request) error { return t.vms.Destroy(r.VM) }

// Cancel is not claimed.
func (t *Target) Cancel(context.Context, adapter.Request) error { return errors.ErrUnsupported }

// Alter is not claimed.
func (t *Target) Alter(context.Context, adapter.AlterRequest) error { return errors.ErrUnsupported }
