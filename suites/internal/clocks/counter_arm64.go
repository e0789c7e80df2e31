package clocks

import (
	"github.com/clonecheck/clonecheck/harness"
	"github.com/clonecheck/clonecheck/harness/observer"
	"github.com/clonecheck/clonecheck/reports"
	"github.com/clonecheck/clonecheck/suites/rig"
)

// setFails has all that is left of CLK-4 on arm64, where KVM has one counter for a VM and so no offsets to compare.
func setFails(t *harness.T) {
	host := observer.Host{Clocks: true}
	if !t.CanObserve() {
		t.Observe(host) // It ends the case with the reason, before a guest has to boot.
	}
	template := rig.Template(t, rig.Plain)
	watcher, obstacle := template.TryObserve(host)
	if watcher == nil {
		t.Unsupportedf(reports.LacksControl, "%s", obstacle)
	}
	sets, late := watcher.Control.Clocks.Sets, 0
	for _, call := range sets {
		if call.Late {
			late++
		}
	}
	t.Must(t.FromHost().Risking(setLate).Check("writes of the counter before any VP runs", len(sets) > late, "some", len(sets)-late))
	harness.Equal(t.FromHost().Risking(setLate), "writes of the counter after a VP has run", 0, late)
	t.Weigh(unsetClock)
	watcher.Restore(template, observer.Faults{FailCounter: true}).CheckRefused("a counter that cannot be set")
}
