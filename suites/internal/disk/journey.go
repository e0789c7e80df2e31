package disk

import (
	"math"

	"github.com/clonecheck/clonecheck/guestagent/probe"
	"github.com/clonecheck/clonecheck/harness"
	"github.com/clonecheck/clonecheck/harness/adapter"
	"github.com/clonecheck/clonecheck/suites/rig"
)

// journey takes a guest that never stops writing through a pause, a snapshot and a snapshot of its clone.
type journey struct {
	guest  rig.Guest
	cached bool
	// pause, if set, pauses the guest at a chosen moment, for each of those boundaries.
	pause func(vm *rig.VM, who string)
}

func (j journey) run(t *harness.T) {
	source := boot(t, j.guest, j.cached)
	before := source.Before()
	rig.Ask(source, probe.StartDisk, probe.DiskLoad{Rounds: math.MaxInt, Cached: j.cached})
	source.Stake(agrees, rig.Death)
	if j.pause != nil {
		j.pause(source, "the source")
	} else {
		source.Pause()
	}
	source.Resume()
	goOn(source, "the source after a pause")

	clone := j.fork(source, before, "the source", "the clone")
	if t.Description.Has(adapter.CapturesClones) {
		stop(j.fork(clone, before, "the clone", "the clone's clone"), "the clone's clone at its end")
	} else {
		t.Notef("The target cannot capture a clone, so only the first generation is judged.")
		stop(clone, "the clone at its end")
	}
}

// fork captures a parent, which writes on if it can, so that its later blocks could turn up in the child.
func (j journey) fork(parent *rig.VM, before rig.Before, parentName, childName string) *rig.VM {
	survives := parent.T.Description.Has(adapter.SourceSurvives)
	if j.pause != nil {
		j.pause(parent, parentName)
	}
	snapshot := parent.Snapshot(rig.Capture{Before: &before, Unprepared: j.pause != nil, Last: !survives})
	if survives {
		goOn(parent, parentName+" after its snapshot")
		stop(parent, parentName+" at its end")
	}
	child := snapshot.Clone()
	parent.Destroy()
	goOn(child, childName)
	return child
}
