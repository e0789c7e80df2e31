package rig

import (
	"time"

	"github.com/clonecheck/clonecheck/harness"
)

// The bounds of the contract. Each comment names the fault that misses the bound, and by how much.
var (
	// Cancel: a restore that ignores a cancel runs to its deadline, a minute away.
	Cancel = harness.Bound{Name: "cancel", Meaning: "from a cancel to the end of the operation", Hardware: 2 * time.Second, Emulated: 5 * time.Second}
	// Overrun: a restore without a deadline never ends.
	Overrun = harness.Bound{Name: "overrun", Meaning: "from a deadline to the end of the operation", Hardware: 2 * time.Second, Emulated: 5 * time.Second}
	// Teardown: what has leaked stays for ever.
	Teardown = harness.Bound{Name: "teardown", Meaning: "until the last trace of an ended clone is gone", Hardware: 2 * time.Second, Emulated: 5 * time.Second}
	// WallClock: an unset clock is years off, and one set from a stale reading is off by seconds.
	WallClock = harness.Bound{Name: "wall-clock", Meaning: "of the guest's wall clock from the host's, at readiness", Hardware: 100 * time.Millisecond, Emulated: 500 * time.Millisecond}
	// ClockStep: the wrong policy is off by the pause, which is two seconds or more.
	ClockStep = harness.Bound{Name: "clock-step", Meaning: "of a clock's step outside the host's brackets", Hardware: 20 * time.Millisecond, Emulated: 50 * time.Millisecond}
	// ClocksApart is the margin of Linux's clock source watchdog. A VMM that sets back only one clock misses it by the pause.
	ClocksApart = harness.Bound{Name: "clocks-apart", Meaning: "between the steps of the TSC and of the clock that Linux checks it against", Hardware: 500 * time.Microsecond, Emulated: 500 * time.Microsecond}
	// Timer: a lost timer fires only when the case next speaks to the guest, two bounds later or more. In the lab,
	// faulting in the memory that a clone needs to wake a thread takes most of a second on a busy host.
	Timer = harness.Bound{Name: "timer", Meaning: "from a timer's deadline to its firing", Hardware: 200 * time.Millisecond, Emulated: 1500 * time.Millisecond}
	// Connection: a connection whose end the guest is not told of stays open for ever.
	Connection = harness.Bound{Name: "connection", Meaning: "from a restore to the end of the connections from before it", Hardware: 2 * time.Second, Emulated: 5 * time.Second}
)

// Bounds lists them all.
var Bounds = []harness.Bound{Cancel, Overrun, Teardown, WallClock, ClockStep, ClocksApart, Timer, Connection}
