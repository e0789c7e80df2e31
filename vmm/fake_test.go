package vmm_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/clonecheck/clonecheck/vmm"
	"github.com/clonecheck/clonecheck/vmm/backend"
	"github.com/clonecheck/clonecheck/vmm/contract"
)

var errInjected = errors.New("injected failure")

// hypervisor is a backend that executes nothing. It numbers its calls, fails the ones that it is told to,
// and notes each breach of the interface's rules.
type hypervisor struct {
	mu sync.Mutex
	// calls counts since the last arm. Calls failFrom to failTo fail, and failedVP is the first one's VP.
	calls, failFrom, failTo, failedVP int
	// skewed is a VP whose TSC takes another value than the one written.
	skewed     int
	partitions []*partition
	breaches   []string
}

func newHypervisor() *hypervisor { return &hypervisor{skewed: vmm.NoVP} }

func (h *hypervisor) arm(failFrom, failTo int) {
	h.locked(func() { h.calls, h.failFrom, h.failTo = 0, failFrom, failTo })
}

// disarm returns the number of calls since arm.
func (h *hypervisor) disarm() (calls int) {
	h.locked(func() { calls, h.failFrom, h.failTo = h.calls, 0, 0 })
	return calls
}

func (h *hypervisor) locked(do func()) {
	h.mu.Lock()
	defer h.mu.Unlock()
	do()
}

func (h *hypervisor) call(vp int, effect func()) (err error) {
	h.locked(func() {
		if h.calls++; h.calls == h.failFrom {
			h.failedVP = vp
		}
		if h.failFrom <= h.calls && h.calls <= h.failTo {
			err = errInjected
		} else {
			effect()
		}
	})
	return err
}

func (h *hypervisor) expect(rule string, kept bool) {
	if !kept {
		h.breaches = append(h.breaches, rule)
	}
}

func (*hypervisor) Name() string { return "fake" }
func (*hypervisor) Close() error { return nil }

func (h *hypervisor) Host() (contract.Host, error) {
	return contract.Host{MaxVPs: 255, CPU: contract.CPU{
		Leaves: []contract.Leaf{
			{Function: 0, EAX: 1, EBX: 0x756e6547, EDX: 0x49656e69, ECX: 0x6c65746e},
			{Function: 1, EAX: 0x106a5},
			{Function: 0x80000000, EAX: 0x80000008},
			{Function: 0x80000008, EAX: 0x3024},
		},
		MSRs: []uint32{0x174}, TSCKilohertz: 1_000_000, APICKilohertz: 1_000_000,
	}}, h.call(vmm.NoVP, func() {})
}

func (*hypervisor) CheckState(state backend.Private) error {
	if state.Version != 1 {
		return fmt.Errorf("%w: version %d", backend.ErrUnsupportedState, state.Version)
	}
	return nil
}

func (h *hypervisor) NewPartition(backend.Config) (backend.Partition, error) {
	p := &partition{h: h}
	return p, h.call(vmm.NoVP, func() { h.partitions = append(h.partitions, p) })
}

// partition's fields, and its VPs', are guarded by the hypervisor's lock.
type partition struct {
	h      *hypervisor
	ram    []byte
	vps    []*vp
	bus    backend.Bus
	time   contract.Time
	frozen bool
	closed bool
	// running counts the VPs that are in the guest, and entered those that ever were.
	running, entered int
	// lateEntries counts the new threads that came since the clocks were last set. On KVM each may cost an RCU grace period.
	lateEntries int
}

func (p *partition) call(vp int, effect func()) error {
	return p.h.call(vp, func() {
		p.h.expect("no call on a closed partition", !p.closed)
		p.h.expect("no call while a VP runs", p.running == 0)
		effect()
	})
}

func (p *partition) MapMemory(_ uint64, memory []byte) error {
	return p.call(vmm.NoVP, func() { p.ram = memory })
}

func (p *partition) NewVP(index int) (backend.VP, error) {
	v := &vp{p: p, index: index, crash: make(chan error, 1)}
	v.state.Portable.APIC[2], v.state.Portable.Activity = uint32(index)<<24, backend.Running
	v.state.Private = backend.Private{Backend: "fake", Version: 1}
	return v, p.call(index, func() { p.vps = append(p.vps, v) })
}

func (*partition) SendMSI(backend.MSI) error { return nil }
func (p *partition) FreezeTime() error       { return p.call(vmm.NoVP, func() { p.frozen = true }) }
func (p *partition) ThawTime() error         { return p.call(vmm.NoVP, func() { p.frozen = false }) }

func (p *partition) Time() (now contract.Time, err error) {
	err = p.call(vmm.NoVP, func() { now = p.time })
	return now, err
}

func (p *partition) TSCBaseFor(t contract.Time) (uint64, error) {
	return t.TSC, p.call(vmm.NoVP, func() {})
}

func (p *partition) SetReferenceTime(t contract.Time) error {
	return p.call(vmm.NoVP, func() {
		p.h.expect("clocks are set while time is frozen", p.frozen)
		p.h.expect("time never goes back", t.TSC >= p.time.TSC && t.Reference >= p.time.Reference)
		p.time = t
	})
}

func (p *partition) Close() error {
	err := p.call(vmm.NoVP, func() {})
	p.h.locked(func() { p.closed = true })
	return err
}

type vp struct {
	p     *partition
	index int
	state backend.VPState
	base  uint64
	timer uint64
	// verified says that the TSC was read back since it was written.
	verified bool
	// crash makes Run return an error.
	crash chan error
}

func (v *vp) Run(ctx context.Context, bus backend.Bus) error {
	p := v.p
	// The gate may open just as the VPs are stopped again, so only the lifecycle's dry run is numbered.
	if ctx.Err() != nil {
		return p.h.call(v.index, func() { p.bus, p.lateEntries = bus, p.lateEntries+1 })
	}
	p.h.locked(func() {
		p.h.expect("no VP runs while time is frozen", !p.frozen)
		p.h.expect("no VP runs until every TSC is verified", !slices.ContainsFunc(p.vps, func(v *vp) bool { return !v.verified }))
		p.running++
		p.entered++
		p.time.TSC += 1000
		p.time.Reference += time.Microsecond
	})
	defer p.h.locked(func() { p.running-- })
	select {
	case <-ctx.Done():
		return nil
	case err := <-v.crash:
		return err
	}
}

func (v *vp) Save() (state *backend.VPState, err error) {
	err = v.p.call(v.index, func() { state = new(v.state) })
	return state, err
}

func (v *vp) Load(state *backend.VPState) error {
	return v.p.call(v.index, func() { v.state = *state })
}

func (v *vp) SetTSCBase(base uint64) error {
	return v.p.call(v.index, func() {
		v.p.lateEntries = 0
		// As on KVM, a deadline that was armed before this is now wrong.
		if v.base, v.verified, v.timer = base, false, 0; v.index == v.p.h.skewed {
			v.base++
		}
	})
}

func (v *vp) TSCBase() (base uint64, err error) {
	err = v.p.call(v.index, func() { base, v.verified = v.base, true })
	return base, err
}

func (v *vp) Timer() (deadline uint64, err error) {
	err = v.p.call(v.index, func() { deadline = v.timer })
	return deadline, err
}

func (v *vp) ArmTimer(deadline uint64) error {
	return v.p.call(v.index, func() { v.timer = deadline })
}
