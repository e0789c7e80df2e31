package generation

import (
	"fmt"
	"time"

	"github.com/clonecheck/clonecheck/guestagent/probe"
	"github.com/clonecheck/clonecheck/harness"
	"github.com/clonecheck/clonecheck/harness/adapter"
	"github.com/clonecheck/clonecheck/reports"
	"github.com/clonecheck/clonecheck/suites/rig"
)

// requireVMClock ends the case unless the guest has a page.
func requireVMClock(t *harness.T, view probe.View) {
	if view.VMClockError != "" {
		t.Unavailablef("the guest's kernel does not let the probe read the device: %s", view.VMClockError)
	}
	t.Must(harness.Equal(t, "the guest has a VMClock page of version 1", true, view.VMClock.Known))
}

func vmclockChanges(t *harness.T) {
	check := func(what string, snapshot *rig.Snapshot, clone *rig.VM) {
		old, now := snapshot.Before.VMClock, clone.Look().VMClock
		if old.HasGeneration {
			t.Check(what+": the generation counter", now.Generation != old.Generation, fmt.Sprint("not ", old.Generation), now.Generation)
		}
		t.Check(what+": the disruption marker", now.Marker != old.Marker, fmt.Sprint("not ", old.Marker), now.Marker)
		// A reader that the boundary stopped between two fields has only the sequence count to go by.
		torn := t.Risking(harness.Minor("A program that reads the page at the boundary gets half of each version, or waits for ever."))
		torn.Check(what+": the sequence count", now.Sequence%2 == 0 && now.Sequence != old.Sequence, fmt.Sprint("even, and not ", old.Sequence), now.Sequence)
	}
	template := rig.Template(t, rig.Plain)
	requireVMClock(t, template.Before.View)
	// The counter is a later and optional part of the device. A page that disclaims it misleads no program.
	markerOnly := harness.Note("Programs learn of a restore only from the disruption marker, which a live migration changes too.")
	if !harness.Equal(t.Risking(markerOnly), "the page says that it has a generation counter", true, template.Before.VMClock.HasGeneration) {
		t.Unprovenf("that a program can tell a restore from other disruptions: the VMClock has no generation counter")
	}
	clone := template.Clone()
	check("a clone", template, clone)
	if rig.CapturesClones(t) {
		second := clone.Snapshot(rig.Capture{Last: true})
		check("a clone of a clone", second, second.Raw())
	}
}

func vmclockFirst(t *harness.T) {
	template := rig.Template(t, rig.Plain)
	requireVMClock(t, template.Before.View)
	clone, before := cloneCounting(template, probe.CountVMClock)
	// A page that is written late has been written once it differs. One that never does is the other case's.
	rig.Eventually(t, t.Patience(time.Second), func() bool { return clone.Look().VMClock != before.VMClock })
	records := stopCounting(clone)
	checkAllShow(t, "another VMClock page", records, probe.VMClockDigest(clone.Look().VMClock))
}

func vmclockStays(t *harness.T) {
	template := rig.Template(t, rig.Plain)
	requireVMClock(t, template.Before.View)
	if !template.Before.VMClock.HasGeneration {
		t.Unsupportedf(reports.LacksFeature, "the target's VMClock has no generation counter")
	}
	vm := template.Source(rig.RestoreRequest{})
	// The disruption marker may change, since a pause can disturb the guest's counter.
	before := vm.Look().VMClock.Generation
	check := func(what string) {
		rig.Sleep(t, t.Patience(quietPeriod))
		t.Must(harness.Equal(t, "the generation counter "+what, before, vm.Look().VMClock.Generation))
	}
	vm.Pause()
	vm.Resume()
	check("after a pause")
	if t.Description.Has(adapter.SourceSurvives) {
		vm.Snapshot(rig.Capture{})
		check("in a source that carries on")
	}
}
