package mutants

import (
	"context"
	"slices"
	"time"

	"github.com/clonecheck/clonecheck/vmm/backend"
	"github.com/clonecheck/clonecheck/vmm/contract"
)

// hypervisor, partition and processor call a machine's hooks around the real backend.
type hypervisor struct {
	backend.Backend
	m *machine
}

func (h hypervisor) Host() (contract.Host, error) {
	host, err := h.Backend.Host()
	if err == nil {
		host.CPU.Leaves = slices.Clone(host.CPU.Leaves)
		h.m.onHost(&host)
	}
	return host, err
}

func (h hypervisor) CheckState(state backend.Private) error {
	h.m.onCheckState(&state)
	return h.Backend.CheckState(state)
}

func (h hypervisor) NewPartition(config backend.Config) (_ backend.Partition, err error) {
	config.CPU.Leaves = slices.Clone(config.CPU.Leaves)
	h.m.onNewPartition(&config)
	if h.m.partition, err = h.Backend.NewPartition(config); err != nil {
		return nil, err
	}
	return partition{h.m.partition, h.m}, nil
}

type partition struct {
	backend.Partition
	m *machine
}

func (p partition) MapMemory(address uint64, memory []byte) error {
	if address == 0 {
		p.m.low = memory
	}
	return p.Partition.MapMemory(address, p.m.onMapMemory(address, memory))
}

func (p partition) NewVP(index int) (backend.VP, error) {
	vp, err := p.Partition.NewVP(index)
	if err != nil {
		return nil, err
	}
	return &processor{VP: vp, index: index, m: p.m}, nil
}

func (p partition) SendMSI(message backend.MSI) error {
	if p.m.onSendMSI() {
		return nil
	}
	return p.Partition.SendMSI(message)
}

func (p partition) TSCBaseFor(t contract.Time) (uint64, error) {
	return p.Partition.TSCBaseFor(p.m.onTime(t))
}

func (p partition) SetReferenceTime(t contract.Time) error {
	return p.Partition.SetReferenceTime(p.m.onReference(p.m.onTime(t)))
}

func (p partition) ThawTime() error {
	if p.m.onThawTime() {
		return nil
	}
	return p.Partition.ThawTime()
}

func (p partition) Close() error {
	p.m.onClose()
	return p.Partition.Close()
}

// processor's embedded VP is the real one, which is how a hook passes a call on.
type processor struct {
	backend.VP
	index int
	m     *machine
	// base is the TSC base that the lifecycle believes it has written.
	base uint64
	// early, if set, is what Save returns in place of a new reading.
	early *backend.VPState
}

func (v *processor) Save() (*backend.VPState, error) {
	if v.m.onSave(v); v.early != nil {
		return v.early, nil
	}
	return v.VP.Save()
}

func (v *processor) Load(state *backend.VPState) error {
	return v.m.onLoad(v, state)
}

func (v *processor) Run(ctx context.Context, bus backend.Bus) error {
	return v.m.onRun(ctx, v, bus)
}

// runFor lets the guest run for a moment, whatever the lifecycle thinks.
func (v *processor) runFor(d time.Duration, bus backend.Bus) error {
	ctx, cancel := context.WithTimeout(context.Background(), d)
	defer cancel()
	return v.VP.Run(ctx, bus)
}

func (v *processor) SetTSCBase(base uint64) error {
	v.base = base
	return v.VP.SetTSCBase(v.m.onSetTSC(v, base))
}

func (v *processor) TSCBase() (uint64, error) {
	if !v.m.onReadTSC(v) {
		return v.base, nil
	}
	return v.VP.TSCBase()
}

func (v *processor) Timer() (uint64, error) {
	deadline, err := v.VP.Timer()
	return v.m.onTimer(deadline), err
}

func (v *processor) ArmTimer(deadline uint64) error {
	return v.m.onArmTimer(v, deadline)
}

// loading is a fault that changes each vCPU's state on its way in.
func loading(change func(index int, state *backend.Portable)) func(*machine) {
	return restoring(func(m *machine) {
		m.editState(func(index int, state *backend.VPState) { change(index, &state.Portable) })
	})
}

// editState changes each vCPU's state, its backend's private part included, before it is loaded.
func (m *machine) editState(edit func(index int, state *backend.VPState)) {
	m.onLoad = func(vp *processor, state *backend.VPState) error {
		edit(vp.index, state)
		return vp.VP.Load(state)
	}
}

func leaf(cpu *contract.CPU, function uint32) *contract.Leaf {
	at := slices.IndexFunc(cpu.Leaves, func(l contract.Leaf) bool { return l.Function == function && l.Index == 0 })
	if at < 0 {
		return &contract.Leaf{}
	}
	return &cpu.Leaves[at]
}

// live says that a call of Run is not the lifecycle's trial entry, whose context is done already.
func live(ctx context.Context) bool { return ctx.Err() == nil }

// beforeRun calls then each time that a vCPU is about to enter the guest.
func (m *machine) beforeRun(then func()) {
	m.onRun = func(ctx context.Context, vp *processor, bus backend.Bus) error {
		if live(ctx) {
			then()
		}
		return vp.VP.Run(ctx, bus)
	}
}

// watchBus puts a watchedBus, whose Bus is left out, between each vCPU and the devices.
func (m *machine) watchBus(hooks watchedBus) {
	m.onRun = func(ctx context.Context, vp *processor, bus backend.Bus) error {
		watched := hooks
		watched.Bus = bus
		return vp.VP.Run(ctx, watched)
	}
}

// watchedBus sees each write to a port or to memory, and may drop it.
type watchedBus struct {
	backend.Bus
	onPort   func(port uint16, data []byte)
	dropPort func(port uint16) bool
	onMemory func(address uint64, data []byte) (drop bool)
}

func (b watchedBus) WritePort(port uint16, data []byte) error {
	if b.onPort != nil {
		b.onPort(port, data)
	}
	if b.dropPort != nil && b.dropPort(port) {
		return nil
	}
	return b.Bus.WritePort(port, data)
}

func (b watchedBus) WriteMemory(address uint64, data []byte) error {
	if b.onMemory != nil && b.onMemory(address, data) {
		return nil
	}
	return b.Bus.WriteMemory(address, data)
}
