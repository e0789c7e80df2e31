package rig

import (
	"time"

	"github.com/clonecheck/clonecheck/guestagent/probe"
	"github.com/clonecheck/clonecheck/harness"
)

// CheckWallClockAs checks that the guest's wall clock lies between two of the host's readings, and returns
// whether it does. The clock was set no earlier than since.
func (vm *VM) CheckWallClockAs(checker harness.Checker, what string, since time.Time) bool {
	Ask(vm, probe.ReadClocks, None) // The first question also pays for the connection.
	first := time.Now()
	guest := time.Unix(0, int64(Ask(vm, probe.ReadClocks, None).Wall))
	return checker.Within(what+": the wall clock's distance from the host's readings", WallClock, distance(guest, first, time.Now()), since)
}

// CheckRunTime checks the wall clock that the workload read in a run which began after since, and has ended.
func CheckRunTime(t *harness.T, what string, run probe.Observation, since time.Time) bool {
	what += ": the wall clock's distance from the host's readings, in the workload's first run"
	return t.Within(what, WallClock, distance(run.WallClock, since, time.Now()), since)
}

// distance returns how far a reading lies outside a bracket.
func distance(reading, first, last time.Time) time.Duration {
	return max(first.Sub(reading), reading.Sub(last), 0)
}
