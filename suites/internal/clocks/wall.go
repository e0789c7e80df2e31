package clocks

import (
	"fmt"
	"os"
	"time"

	"github.com/clonecheck/clonecheck/guestagent/probe"
	"github.com/clonecheck/clonecheck/guestagent/protocol"
	"github.com/clonecheck/clonecheck/harness"
	"github.com/clonecheck/clonecheck/suites/internal/proxy"
	"github.com/clonecheck/clonecheck/suites/rig"
)

func wallClock(t *harness.T) {
	plain, proxied := rig.Template(t, rig.Plain), rig.Template(t, rig.Proxied)
	for _, policy := range t.Description.ClockPolicies {
		clone := plain.Restore(under(policy))
		CheckWallClock(clone, t.Checker, policy.Name, clone.Restoring.Started)
		clone.Destroy()

		// Only a proxied guest has work waiting across the boundary. The proxy delays the host's reading, so
		// that guest's clock is judged in its first run alone.
		clone = proxied.Begin(under(policy))
		request := proxy.Take(clone, protocol.Repair)
		t.Must(harness.Equal(t.For("REP-1"), policy.Name+": runs of the workload before the repair", 0, clone.Look().Runs-proxied.Before.Runs))
		proxy.Release(clone, request)
		clone.AwaitReady()
		CheckRunTime(t, policy.Name, proxy.FirstRun(clone, proxied.Before), clone.Restoring.Started)
		clone.Destroy()
	}
}

func sourceWallClock(t *harness.T) {
	template := rig.Template(t, rig.Plain)
	for i, policy := range t.Description.ClockPolicies {
		source := template.Source(under(policy))
		// A VMM whose clocks count the pause need not set a clock that was right before it.
		if restore := source.Restoring; restore != nil {
			t.Must(CheckWallClock(source, t.For("CLK-6"), policy.Name+", before any snapshot", restore.Started))
		} else {
			rig.Ask(source, probe.SetWall, time.Now())
		}
		checkAfterLongCapture(policy.Name+", a slow snapshot", source)
		for n := 2; n <= 3 && i == 0; n++ {
			began := time.Now()
			t.Try(os.RemoveAll(source.Snapshot(rig.Capture{}).Path))
			CheckWallClock(source, t.Checker, fmt.Sprintf("%s, snapshot %d", policy.Name, n), began)
		}
		source.Destroy()
	}
}

// checkAfterLongCapture keeps the source paused for several times the bound, with work waiting for its workload.
func checkAfterLongCapture(what string, source *rig.VM) {
	t, before := source.T, source.Before()
	source.Prepare()
	held := rig.Ask(source, probe.RunWorkload, t.Patience(50*time.Millisecond))
	t.Must(harness.Equal(t.For("REP-1"), what+": requests that the held workload left waiting", 1, held.Waiting))
	source.Pause()
	// The lost time must exceed the bound even after a busy host's share is taken off.
	rig.Sleep(t, 8*rig.WallClock.In(t.Platform))
	began := time.Now()
	t.Try(os.RemoveAll(source.Snapshot(rig.Capture{Before: &before}).Path))
	first := CheckRunTime(t, what, source.RunWorkload()[len(held.Seen)], began)
	t.Must(CheckWallClock(source, t.Checker, what, began) && first)
}

// CheckWallClock checks that the guest's wall clock lies between two of the host's readings, and returns
// whether it does. The clock was set no earlier than since.
func CheckWallClock(vm *rig.VM, checker harness.Checker, what string, since time.Time) bool {
	rig.Ask(vm, probe.ReadClocks, rig.None) // The first question also pays for the connection.
	first := time.Now()
	guest := time.Unix(0, int64(rig.Ask(vm, probe.ReadClocks, rig.None).Wall))
	return checker.Within(what+": the wall clock's distance from the host's readings", rig.WallClock, distance(guest, first, time.Now()), since)
}

// CheckRunTime checks the wall clock that the workload read in a run which began after since, and has ended.
func CheckRunTime(t *harness.T, what string, run probe.Observation, since time.Time) bool {
	what += ": the wall clock's distance from the host's readings, in the workload's first run"
	return t.Within(what, rig.WallClock, distance(run.WallClock, since, time.Now()), since)
}

// distance returns how far a reading lies outside a bracket.
func distance(reading, first, last time.Time) time.Duration {
	return max(first.Sub(reading), reading.Sub(last), 0)
}
