package devices

import (
	"github.com/clonecheck/clonecheck/harness/adapter"
	"github.com/clonecheck/clonecheck/suites/rig"
)

// crossing is what a case does around one boundary. Only after is required.
type crossing struct {
	// paused gets the VM at the boundary.
	paused func()
	// restoring gets a clone whose restore has only just begun.
	restoring func(clone *rig.VM)
	// after judges a VM that has crossed: the one that was prepared, or a clone of it.
	after func(vm *rig.VM, when string)
}

// cross takes a guest across a pause, a snapshot and a restore, and then its clone across another unless it was a clone
// itself. Just before each boundary, prepare puts the device into the state that the case is about. It returns the last clone.
func cross(vm *rig.VM, requirement string, prepare func(*rig.VM) crossing) *rig.VM {
	t, before := vm.T, vm.Before()
	vm.Stake(requirement, rig.Death)
	reach := func() crossing {
		c := prepare(vm)
		vm.Disconnect()
		vm.Pause()
		if c.paused != nil {
			c.paused()
		}
		return c
	}
	c := reach()
	vm.Resume()
	c.after(vm, "after a pause")

	for first := true; ; first = false {
		c, ofClone := reach(), vm.From != nil
		survives := first && t.Description.Has(adapter.SourceSurvives)
		// The handshake would give the device time to settle.
		snapshot := vm.Snapshot(rig.Capture{Unprepared: true, Last: !survives, Before: &before})
		if survives {
			c.after(vm, "after a snapshot")
			vm.Destroy()
		}
		if vm = snapshot.Begin(adapter.RestoreRequest{}); c.restoring != nil {
			c.restoring(vm)
		}
		vm.AwaitReady()
		if ofClone {
			c.after(vm, "after a second restore")
			return vm
		}
		if c.after(vm, "after a restore"); !rig.CapturesClones(t) {
			return vm
		}
	}
}
