package contract

import (
	"fmt"
	"math/bits"
	"time"
)

// ClockPolicy says what a guest's clocks do with the time for which it was paused.
type ClockPolicy string

// The clock policies.
const (
	// Frozen resumes the clocks from their values at the boundary.
	Frozen ClockPolicy = "frozen"
	// Advance moves the clocks on by the length of the pause.
	Advance ClockPolicy = "advance"
)

// Validate rejects an unknown policy.
func (p ClockPolicy) Validate() error {
	if p != Frozen && p != Advance {
		return fmt.Errorf("unknown clock policy %q: use %q or %q", p, Frozen, Advance)
	}
	return nil
}

// Time is a guest's two clocks at one instant.
type Time struct {
	TSC uint64 `json:"tsc"`
	// Reference is the hypervisor's paravirtual clock: kvm-clock, or Hyper-V's reference time.
	Reference time.Duration `json:"reference_ns"`
}

// maxPause keeps the arithmetic below far from overflow, at any TSC rate that exists.
const maxPause = 20 * 365 * 24 * time.Hour

// Resume returns the time at which a guest that stopped at boundary carries on after pause.
func (p ClockPolicy) Resume(boundary Time, pause time.Duration, tscKilohertz uint64) (Time, error) {
	if err := p.Validate(); err != nil {
		return Time{}, err
	}
	if p == Frozen {
		return boundary, nil
	}
	if pause < 0 {
		return Time{}, fmt.Errorf("the host's clock is %v behind the snapshot's: set the clock, or use policy %q", -pause, Frozen)
	}
	const nanosecondsPerMillisecond = uint64(time.Millisecond)
	high, low := bits.Mul64(uint64(pause), tscKilohertz)
	if pause <= maxPause && high < nanosecondsPerMillisecond {
		ticks, _ := bits.Div64(high, low, nanosecondsPerMillisecond)
		resumed := Time{TSC: boundary.TSC + ticks, Reference: boundary.Reference + pause}
		if resumed.TSC >= boundary.TSC && resumed.Reference >= boundary.Reference {
			return resumed, nil
		}
	}
	return Time{}, fmt.Errorf("a pause of %v overflows the guest's clocks: check the host's clock, or use policy %q", pause, Frozen)
}
