package mshv

import (
	"errors"
	"fmt"
	"math"
	"time"

	"github.com/clonecheck/clonecheck/vmm/contract"
)

// referenceTick is the unit of reference time.
const referenceTick = 100 * time.Nanosecond

type clockState int

const (
	// clockUnknown is a new partition's state, and that after a failed change.
	clockUnknown clockState = iota
	clockFrozen
	clockRunning
)

var errNotFrozen = errors.New("the partition's time is not frozen")

func (p *partition) FreezeTime() error { return p.setClock(clockFrozen, 1) }

func (p *partition) ThawTime() error {
	if err := p.setClock(clockRunning, 0); err != nil {
		return err
	}
	for _, v := range p.vps {
		if err := v.wake(); err != nil {
			return fmt.Errorf("VP %d: %w", v.index, err)
		}
	}
	return nil
}

func (p *partition) setClock(state clockState, freeze uint64) error {
	if p.clock == state {
		return nil
	}
	p.clock = clockUnknown
	if err := p.setProperty(propertyTimeFreeze, freeze); err != nil {
		return err
	}
	p.clock = state
	return nil
}

// Time takes the highest TSC, since a guest may have written its own on some VP.
func (p *partition) Time() (contract.Time, error) {
	if p.clock != clockFrozen {
		return contract.Time{}, errNotFrozen
	}
	ticks, err := p.property(propertyReferenceTime)
	if err != nil {
		return contract.Time{}, err
	}
	if ticks > uint64(math.MaxInt64/referenceTick) {
		return contract.Time{}, fmt.Errorf("a reference time of %#x is out of range", ticks)
	}
	now := contract.Time{Reference: time.Duration(ticks) * referenceTick}
	for _, v := range p.vps {
		tsc, err := v.getOne(regTSC)
		if err != nil {
			return contract.Time{}, fmt.Errorf("VP %d: %w", v.index, err)
		}
		now.TSC = max(now.TSC, tsc)
	}
	return now, nil
}

func (p *partition) TSCBaseFor(t contract.Time) (uint64, error) { return t.TSC, nil }

// SetReferenceTime rounds up, so that the clock never steps back.
func (p *partition) SetReferenceTime(t contract.Time) error {
	if t.Reference < 0 {
		return fmt.Errorf("a reference time of %v is negative", t.Reference)
	}
	const tick = uint64(referenceTick)
	return p.setProperty(propertyReferenceTime, (uint64(t.Reference)+tick-1)/tick)
}

// SetTSCBase needs frozen time. Otherwise each VP's TSC would start at the moment of its own write.
func (v *vp) SetTSCBase(base uint64) error {
	if v.partition.clock != clockFrozen {
		return errNotFrozen
	}
	return v.set(assign(regTSC, base))
}

func (v *vp) TSCBase() (uint64, error) { return v.getOne(regTSC) }

// Timer is always zero: the guest is not offered the TSC-deadline timer. Its synthetic timers and its
// APIC's countdown stop with the partition's time, and are part of the VP's state.
func (v *vp) Timer() (uint64, error) { return 0, nil }

func (v *vp) ArmTimer(deadline uint64) error {
	if deadline != 0 {
		return unsupported("a TSC deadline is armed, and MSHV guests have no such timer")
	}
	return nil
}
