package intree

import (
	"context"
	"errors"

	"github.com/clonecheck/clonecheck/harness/adapter"
	"github.com/clonecheck/clonecheck/vmm/backend"
	"github.com/clonecheck/clonecheck/vmm/contract"
)

// The wrappers here lie directly on the real backend, so nothing above them can escape the count. They do
// not embed what they wrap: a method added to the interface must be added here.

// skewTicks is a few microseconds, far less than a guest in the lab could notice.
const skewTicks = 10_000

type controlledBackend struct {
	real   backend.Backend
	record *record
}

// fallible makes a call unless it is the one to fail.
func fallible[T any](r *record, call adapter.Call, do func() (T, error)) (T, error) {
	if err := r.count(call); err != nil {
		var none T
		return none, err
	}
	return do()
}

func (r *record) do(call adapter.Call, do func() error) error {
	if err := r.count(call); err != nil {
		return err
	}
	return do()
}

func (b controlledBackend) Name() string { return b.real.Name() }
func (b controlledBackend) Close() error { return nil }

func (b controlledBackend) Host() (contract.Host, error) {
	host, err := fallible(b.record, adapter.Call{Name: "Host"}, b.real.Host)
	controls := b.record.current()
	if controls.HostMaxVPs > 0 {
		host.MaxVPs = controls.HostMaxVPs
	}
	host.ScalesTSC = host.ScalesTSC && !controls.HostFixedTSC
	if err != nil || len(controls.HostWithout) == 0 {
		return host, err
	}
	host.CPU, err = host.CPU.Without(controls.HostWithout...)
	editLeaf(&host.CPU, 1, 0, func(leaf *contract.Leaf) { leaf.EAX ^= 0x10 }) // another model number
	return host, err
}

func (b controlledBackend) CheckState(state backend.Private) error { return b.real.CheckState(state) }

func (b controlledBackend) NewPartition(config backend.Config) (backend.Partition, error) {
	return fallible(b.record, adapter.Call{Name: "NewPartition"}, func() (backend.Partition, error) {
		partition, err := b.real.NewPartition(config)
		if err != nil {
			return nil, err
		}
		b.record.update(func() { b.record.vps = config.VPs })
		return controlledPartition{partition, b.record}, nil
	})
}

type controlledPartition struct {
	real   backend.Partition
	record *record
}

func (p controlledPartition) MapMemory(address uint64, memory []byte) error {
	return p.record.do(adapter.Call{Name: "MapMemory"}, func() error { return p.real.MapMemory(address, memory) })
}

// Prefault is a hint, whose failure changes nothing. So it is not among the calls to fail.
func (p controlledPartition) Prefault(address, length uint64) error {
	if partition, ok := p.real.(backend.Prefaulter); ok {
		return partition.Prefault(address, length)
	}
	return errors.ErrUnsupported
}

func (p controlledPartition) NewVP(index int) (backend.VP, error) {
	return fallible(p.record, adapter.Call{Name: "NewVP", VP: &index}, func() (backend.VP, error) {
		vp, err := p.real.NewVP(index)
		if err != nil {
			return nil, err
		}
		return controlledVP{vp, index, p.record}, nil
	})
}

func (p controlledPartition) SendMSI(message backend.MSI) error {
	return p.record.do(adapter.Call{Name: "SendMSI", Live: true}, func() error { return p.real.SendMSI(message) })
}

func (p controlledPartition) FreezeTime() error {
	return p.record.do(adapter.Call{Name: "FreezeTime"}, p.real.FreezeTime)
}

func (p controlledPartition) Time() (contract.Time, error) {
	return fallible(p.record, adapter.Call{Name: "Time"}, p.real.Time)
}

func (p controlledPartition) TSCBaseFor(t contract.Time) (uint64, error) {
	return fallible(p.record, adapter.Call{Name: "TSCBaseFor"}, func() (uint64, error) { return p.real.TSCBaseFor(t) })
}

func (p controlledPartition) SetReferenceTime(t contract.Time) error {
	return p.record.do(adapter.Call{Name: "SetReferenceTime"}, func() error { return p.real.SetReferenceTime(t) })
}

func (p controlledPartition) ThawTime() error {
	p.record.update(func() { p.record.runs = 0 })
	return p.record.do(adapter.Call{Name: "ThawTime"}, p.real.ThawTime)
}

// Close really closes even when it is to fail, as the interface promises.
func (p controlledPartition) Close() error {
	return errors.Join(p.record.count(adapter.Call{Name: "Close"}), p.real.Close())
}

type controlledVP struct {
	real   backend.VP
	index  int
	record *record
}

func (v controlledVP) call(name string) adapter.Call { return adapter.Call{Name: name, VP: &v.index} }

func (v controlledVP) Run(ctx context.Context, bus backend.Bus) error {
	call := v.call("Run")
	// With a context that is already done, no instruction is executed.
	call.Live = ctx.Err() == nil
	err := v.record.count(call)
	if call.Live {
		v.record.update(func() {
			if v.record.runs++; err == nil {
				v.record.seen.VPRuns++
			}
		})
	}
	if err != nil {
		return err
	}
	return v.real.Run(ctx, bus)
}

func (v controlledVP) Save() (*backend.VPState, error) {
	return fallible(v.record, v.call("Save"), v.real.Save)
}

func (v controlledVP) Load(state *backend.VPState) error {
	return v.record.do(v.call("Load"), func() error { return v.real.Load(state) })
}

func (v controlledVP) SetTSCBase(base uint64) error {
	if skewed := v.record.current().SkewVP; skewed != nil && *skewed == v.index {
		base += skewTicks
	}
	return v.record.do(v.call("SetTSCBase"), func() error { return v.real.SetTSCBase(base) })
}

func (v controlledVP) TSCBase() (uint64, error) {
	return fallible(v.record, v.call("TSCBase"), v.real.TSCBase)
}

// Timer is the one call that a pause makes for each VP, so it also looks at the VP's events.
func (v controlledVP) Timer() (uint64, error) {
	if v.record.current().ShowEvents {
		if state, err := v.real.Save(); err == nil && state.Portable.Events.Interrupt != nil {
			v.record.update(func() { v.record.seen.Delivering++ })
		}
	}
	return fallible(v.record, v.call("Timer"), v.real.Timer)
}

func (v controlledVP) ArmTimer(deadline uint64) error {
	return v.record.do(v.call("ArmTimer"), func() error { return v.real.ArmTimer(deadline) })
}
