package vmm

import (
	"context"
	"fmt"
	"time"

	"github.com/clonecheck/clonecheck/vmm/contract"
)

// boundary is the clocks and timers of a machine whose VPs have stopped.
type boundary struct {
	guest contract.Time
	// host has a monotonic reading too, unless it came from a snapshot.
	host   time.Time
	timers []uint64
}

func (m *Machine) readBoundary() (*boundary, error) {
	if err := m.partition.FreezeTime(); err != nil {
		return nil, fmt.Errorf("freezing time: %w", err)
	}
	guest, err := m.partition.Time()
	if err != nil {
		return nil, fmt.Errorf("reading the clocks: %w", err)
	}
	b := &boundary{guest: guest, host: time.Now(), timers: make([]uint64, len(m.vps))}
	for index, vp := range m.vps {
		if b.timers[index], err = vp.Timer(); err != nil {
			return nil, onVP(index, "reading its timer", err)
		}
	}
	return b, nil
}

// setClocks gives every VP the one TSC base that carries on from the boundary, and reads each back. VPs
// that were each set to a TSC value would differ by the time between the writes.
func (m *Machine) setClocks(context.Context) error {
	if err := m.partition.FreezeTime(); err != nil {
		return fmt.Errorf("freezing time: %w", err)
	}
	target, err := m.options.ClockPolicy.Resume(m.boundary.guest, time.Since(m.boundary.host), m.cpu.TSCKilohertz)
	if err != nil {
		return because(CauseClock, err)
	}
	base, err := m.partition.TSCBaseFor(target)
	if err != nil {
		return fmt.Errorf("working out the TSC: %w", err)
	}
	for index, vp := range m.vps {
		if err := vp.SetTSCBase(base); err != nil {
			return onVP(index, "setting its TSC", err)
		}
	}
	for index, vp := range m.vps {
		got, err := vp.TSCBase()
		if err != nil {
			return onVP(index, "reading its TSC back", err)
		}
		if got != base {
			return &Error{VP: index, Cause: CauseClock, Err: fmt.Errorf("its TSC reads back %d ticks from the value written", int64(got-base))}
		}
	}
	if err := m.partition.SetReferenceTime(target); err != nil {
		return fmt.Errorf("setting the reference time: %w", err)
	}
	return nil
}

func (m *Machine) armTimers(context.Context) error {
	for index, deadline := range m.boundary.timers {
		if err := m.vps[index].ArmTimer(deadline); err != nil {
			return onVP(index, "arming its timer", err)
		}
	}
	return nil
}
