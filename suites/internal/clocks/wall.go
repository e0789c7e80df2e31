package clocks

import (
	"fmt"
	"os"
	"time"

	"github.com/clonecheck/clonecheck/guestagent/probe"
	"github.com/clonecheck/clonecheck/guestagent/protocol"
	"github.com/clonecheck/clonecheck/harness"
	"github.com/clonecheck/clonecheck/suites/rig"
)

func wallClock(t *harness.T) {
	plain, proxied := rig.Template(t, rig.Plain), rig.Template(t, rig.Proxied)
	for _, policy := range t.Description.ClockPolicies {
		clone := plain.Restore(under(policy))
		clone.CheckWallClockAs(t.Checker, policy.Name, clone.Restoring().Started)
		clone.Destroy()

		// Only a proxied guest has work waiting across the boundary. The proxy delays the host's reading, so
		// that guest's clock is judged in its first run alone.
		clone = proxied.Begin(under(policy))
		request := clone.Take(protocol.Repair)
		t.Must(harness.Equal(t.For("REP-1"), policy.Name+": runs of the workload before the repair", 0, clone.Look().Runs-proxied.Before.Runs))
		clone.Release(request)
		clone.AwaitReady()
		rig.CheckRunTime(t, policy.Name, clone.FirstRun(proxied.Before), clone.Restoring().Started)
		clone.Destroy()
	}
}

func sourceWallClock(t *harness.T) {
	template := rig.Template(t, rig.Plain)
	for i, policy := range t.Description.ClockPolicies {
		source := template.Source(under(policy))
		// A VMM whose clocks count the pause need not set a clock that was right before it.
		if restore := source.Restoring(); restore != nil {
			t.Must(source.CheckWallClockAs(t.For("CLK-6"), policy.Name+", before any snapshot", restore.Started))
		} else {
			rig.Ask(source, probe.SetWall, time.Now())
		}
		checkAfterLongCapture(policy.Name+", a slow snapshot", source)
		for n := 2; n <= 3 && i == 0; n++ {
			began := time.Now()
			t.Try(os.RemoveAll(source.Snapshot(rig.Capture{}).Path))
			source.CheckWallClockAs(t.Checker, fmt.Sprintf("%s, snapshot %d", policy.Name, n), began)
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
	first := rig.CheckRunTime(t, what, source.RunWorkload()[len(held.Seen)], began)
	t.Must(source.CheckWallClockAs(t.Checker, what, began) && first)
}
