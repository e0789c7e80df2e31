package backendtest

import (
	"context"
	"errors"
	"fmt"
	"os"
	"runtime"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/clonecheck/clonecheck/harness/lab/labtest"
	"github.com/clonecheck/clonecheck/vmm/backend"
	"github.com/clonecheck/clonecheck/vmm/backend/kvm"
	"github.com/clonecheck/clonecheck/vmm/contract"
)

func TestMain(m *testing.M) { labtest.MainOnHost(m) }

// fault is one way to break a backend. Each hook may be nil.
type fault struct {
	config    func(*backend.Config)
	save      func(*backend.Portable)
	load      func(*backend.VPState)
	run       func(ctx context.Context, vp backend.VP, bus backend.Bus) error
	msi       func(*backend.MSI)
	tsc       func(*contract.Time)
	reference func(*contract.Time)
	timer     func(*uint64)
	close     func()
}

func apply[T any](hook func(*T), value *T) {
	if hook != nil {
		hook(value)
	}
}

type (
	brokenBackend struct {
		backend.Backend
		*fault
	}
	brokenPartition struct {
		backend.Partition
		*fault
	}
	brokenVP struct {
		backend.VP
		*fault
	}
)

func (f *fault) open() (backend.Backend, error) {
	b, err := kvm.Open()
	return brokenBackend{b, f}, err
}

func (b brokenBackend) NewPartition(config backend.Config) (backend.Partition, error) {
	apply(b.config, &config)
	p, err := b.Backend.NewPartition(config)
	return brokenPartition{p, b.fault}, err
}

func (p brokenPartition) NewVP(index int) (backend.VP, error) {
	vp, err := p.Partition.NewVP(index)
	return brokenVP{vp, p.fault}, err
}

func (p brokenPartition) SendMSI(message backend.MSI) error {
	apply(p.msi, &message)
	return p.Partition.SendMSI(message)
}

func (p brokenPartition) TSCBaseFor(t contract.Time) (uint64, error) {
	apply(p.tsc, &t)
	return p.Partition.TSCBaseFor(t)
}

func (p brokenPartition) SetReferenceTime(t contract.Time) error {
	apply(p.reference, &t)
	return p.Partition.SetReferenceTime(t)
}

func (p brokenPartition) Close() error {
	if p.close != nil {
		p.close()
	}
	return p.Partition.Close()
}

func (v brokenVP) Save() (*backend.VPState, error) {
	state, err := v.VP.Save()
	if err == nil {
		apply(v.save, &state.Portable)
	}
	return state, err
}

func (v brokenVP) Load(state *backend.VPState) error {
	changed := *state
	apply(v.load, &changed)
	return v.VP.Load(&changed)
}

func (v brokenVP) ArmTimer(deadline uint64) error {
	apply(v.timer, &deadline)
	return v.VP.ArmTimer(deadline)
}

func (v brokenVP) Run(ctx context.Context, bus backend.Bus) error {
	if v.run != nil {
		return v.run(ctx, v.VP, bus)
	}
	return v.VP.Run(ctx, bus)
}

// verdict is a tester that keeps a check's failure to itself.
type verdict struct {
	messages strings.Builder
	cleanups []func()
}

func (v *verdict) Errorf(format string, args ...any) { fmt.Fprintf(&v.messages, format, args...) }
func (v *verdict) FailNow()                          { runtime.Goexit() }
func (v *verdict) Skip(...any)                       { runtime.Goexit() }
func (v *verdict) Helper()                           {}
func (v *verdict) Cleanup(f func())                  { v.cleanups = append(v.cleanups, f) }

// judge returns what the named check has to say about a backend.
func judge(name string, f *fault) string {
	all := slices.Concat(stateChecks, guestChecks)
	c := all[slices.IndexFunc(all, func(c check) bool { return c.name == name })]
	v := &verdict{}
	isolate := func(step func()) {
		done := make(chan struct{})
		go func() {
			defer close(done)
			step()
		}()
		<-done
	}
	isolate(func() { c.run(newSuite(v, f.open, 2*time.Second)) })
	for _, cleanup := range slices.Backward(v.cleanups) {
		isolate(cleanup)
	}
	return v.messages.String()
}

func saving(lose func(*backend.Portable)) fault { return fault{save: lose} }

// mirroring makes the same mistake both ways, so that only the guest can see it.
func mirroring(swap func(*backend.Portable)) fault {
	return fault{save: swap, load: func(state *backend.VPState) { swap(&state.Portable) }}
}

type stutteringBus struct{ backend.Bus }

func (b stutteringBus) WriteMemory(address uint64, data []byte) error {
	return errors.Join(b.Bus.WriteMemory(address, data), b.Bus.WriteMemory(address, data))
}

type narrowBus struct{ backend.Bus }

func (b narrowBus) ReadPort(port uint16, data []byte) error { return b.Bus.ReadPort(port, data[:1]) }

type mutant struct {
	name, check, complaint string
	fault                  fault
}

var stateMutants = []mutant{
	{"swaps RSI and RDI", "GuestRegisters", "general register 6", mirroring(func(p *backend.Portable) {
		r := &p.General.Registers
		r[backend.RSI], r[backend.RDI] = r[backend.RDI], r[backend.RSI]
	})},
	{"swaps FS and GS", "GuestRegisters", "MSR 0xc0000100", mirroring(func(p *backend.Portable) {
		p.Segments.FS, p.Segments.GS = p.Segments.GS, p.Segments.FS
	})},
	{"loses a limit", "SavedRegisters", "Limit", saving(func(p *backend.Portable) { p.Segments.DS.Limit = 0xffffffff })},
	{"loses CR2", "GuestRegisters", "CR2", saving(func(p *backend.Portable) { p.Control.CR2 = 0 })},
	{"loses DR7", "GuestRegisters", "DR7", saving(func(p *backend.Portable) { p.Debug.DR7 = 0x400 })},
	{"loses XCR0", "GuestRegisters", "XCR0", saving(func(p *backend.Portable) { p.XCR0 = 0b11 })},
	{"loses AVX", "GuestRegisters", "XSAVE component 2", saving(func(p *backend.Portable) { p.XSAVE[xsavePresent] &^= 1 << 2 })},
	{"loses x87", "SavedRegisters", "x87", saving(func(p *backend.Portable) { p.XSAVE[xsavePresent] &^= 1 })},
	{"loses LSTAR", "GuestRegisters", "MSR 0xc0000082", saving(func(p *backend.Portable) {
		p.MSRs[slices.IndexFunc(p.MSRs, func(msr backend.MSR) bool { return msr.Index == 0xc0000082 })].Value = 0
	})},
	{"omits MSRs", "SavedRegisters", "is not saved", saving(func(p *backend.Portable) { p.MSRs = nil })},
	{"loses interrupts in service", "GuestRegisters", "APIC register 0x130", saving(func(p *backend.Portable) {
		clear(p.APIC[apicInService:][:8])
	})},
	{"loses waiting interrupts", "MSI", "never got", saving(func(p *backend.Portable) { clear(p.APIC[apicRequested:][:8]) })},
	{"loses exceptions", "GuestEvents", "an exception", saving(func(p *backend.Portable) { p.Events.Exception = nil })},
	{"loses the NMI mask", "GuestEvents", "a masked NMI", saving(func(p *backend.Portable) { p.Events.NMIMasked = false })},
	{"loses the shadow", "SavedEvents", "shadow", saving(func(p *backend.Portable) { p.Events.InterruptShadow = false })},
	{"starts every VP", "NewVPs", "VP 1", saving(func(p *backend.Portable) { p.Activity = backend.Running })},
	{"wakes halted VPs", "Halted", "it was halted", fault{load: func(state *backend.VPState) {
		if state.Portable.Activity == backend.Halted {
			state.Portable.Activity = backend.Running
		}
	}}},
	{"halts unstarted VPs", "Startup", "awaiting-startup", fault{load: func(state *backend.VPState) {
		if state.Portable.Activity == backend.AwaitingStartup && state.Private.Data[0] != 0 {
			state.Portable.Activity = backend.Halted
		}
	}}},
	{"ignores the state's version", "RefusedPrivateState", "version", fault{load: func(state *backend.VPState) {
		state.Private.Version = 1
	}}},
	{"skips unknown MSRs", "RefusedMSR", "every MSR", fault{load: func(state *backend.VPState) {
		state.Portable.MSRs = state.Portable.MSRs[:len(state.Portable.MSRs)-1]
	}}},
	{"alters CPUID", "GuestCPUID", "CPUID 0x1.0", fault{config: func(c *backend.Config) { c.CPU, _ = c.CPU.Without("popcnt") }}},
}

func halveTSC(t *contract.Time) { t.TSC /= 2 }

var clockMutants = []mutant{
	{"sets the TSC back", "GuestTSC", "behind an earlier reading", fault{tsc: halveTSC, reference: halveTSC}},
	{"sets the TSC ahead", "ClockSequence", "jumped", fault{tsc: func(t *contract.Time) { t.TSC += 1 << 36 }}},
	{"parts the clocks", "ClockSequence", "reference clock", fault{reference: func(t *contract.Time) {
		t.Reference += 400 * time.Microsecond
	}}},
	{"drops the deadline", "SavedTimer", "Not equal", fault{timer: func(deadline *uint64) { *deadline = 0 }}},
	{"never wakes a sleeper", "DeadlineTimer", "never got", fault{timer: func(deadline *uint64) { *deadline = 0 }}},
	{"fires timers at once", "DeadlineTimer", "not due", fault{timer: func(deadline *uint64) { *deadline = min(*deadline, 1) }}},
	{"loses the count", "OneShotTimer", "never got", saving(func(p *backend.Portable) { p.APIC[apicInitialCount] = 0 })},
}

func runningWith(run func(ctx context.Context, vp backend.VP, bus backend.Bus) error) fault {
	return fault{run: run}
}

func swallowErrors(ctx context.Context, vp backend.VP, bus backend.Bus) error {
	_ = vp.Run(ctx, bus)
	return nil
}

var runMutants = []mutant{
	{"repeats writes", "AccessesHappenOnce", "lost or repeated", runningWith(func(ctx context.Context, vp backend.VP, bus backend.Bus) error {
		return vp.Run(ctx, stutteringBus{bus})
	})},
	{"leaves a read unfinished", "AccessesHappenOnce", "lost or repeated", fault{load: func(state *backend.VPState) {
		const afterIN = 21
		if state.Portable.General.RIP == entry(0)+afterIN {
			state.Portable.General.RIP--
		}
	}}},
	{"narrows reads", "Ports", "Size", runningWith(func(ctx context.Context, vp backend.VP, bus backend.Bus) error {
		return vp.Run(ctx, narrowBus{bus})
	})},
	{"swallows a bus error", "BusError", "the device broke", runningWith(swallowErrors)},
	{"swallows a shutdown", "Shutdown", "shut down", runningWith(swallowErrors)},
	{"runs when cancelled", "CancelBeforeRun", "the VP ran", runningWith(func(_ context.Context, vp backend.VP, bus backend.Bus) error {
		ctx, cancel := context.WithTimeout(context.Background(), quiet)
		defer cancel()
		return vp.Run(ctx, bus)
	})},
	{"loses the kick", "CancelDuringRun", "did not return", runningWith(func(ctx context.Context, _ backend.VP, _ backend.Bus) error {
		<-ctx.Done()
		time.Sleep(time.Minute)
		return nil
	})},
	{"sends every MSI to VP 0", "MSI", "never got", fault{msi: func(message *backend.MSI) { message.Address = apicAddress }}},
	{"leaks a descriptor", "Close", os.DevNull, fault{close: func() {
		if file, err := os.Open(os.DevNull); err == nil {
			leaked = append(leaked, file)
		}
	}}},
}

var leaked []*os.File

func TestBrokenBackendsAreCaught(t *testing.T) {
	labtest.Run(t, func(t *testing.T) {
		require.Empty(t, judge("GuestRegisters", &fault{}), "a wrapper with no fault")
		for _, m := range slices.Concat(stateMutants, clockMutants, runMutants) {
			t.Run(m.name, func(t *testing.T) { require.Contains(t, judge(m.check, &m.fault), m.complaint) })
		}
	})
}

func TestCompactedOffsets(t *testing.T) {
	s := &suite{host: contract.Host{CPU: contract.CPU{Leaves: []contract.Leaf{
		{Function: 0xd, Index: 2, EAX: 256}, {Function: 0xd, Index: 5, EAX: 64},
		{Function: 0xd, Index: 9, EAX: 8}, {Function: 0xd, Index: 17, EAX: 64, ECX: 2},
	}}}}
	m := &machine{suite: s}
	const layout = 1<<63 | 1<<17 | 1<<9 | 0b111
	require.Equal(t, []int{576, 832, 896}, []int{m.compactedOffset(layout, 2), m.compactedOffset(layout, 9), m.compactedOffset(layout, 17)})
}
