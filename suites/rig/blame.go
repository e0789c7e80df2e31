package rig

import (
	"github.com/clonecheck/clonecheck/guestagent/probe"
	"github.com/clonecheck/clonecheck/harness"
)

// Death is the usual harm of a guest that does not live through a boundary.
var Death = harness.Critical("The guest hangs or crashes, or cannot be restored.")

// stake is the requirement that a guest's death breaks.
type stake struct {
	requirement string
	harm        harness.Harm
}

// lineage is what a snapshot passes on to its clones.
type lineage struct {
	stake *stake
	// restores counts those between the source and its boot.
	restores int
	// ofLiveClone says that the snapshot's source was a clone, and had answered.
	ofLiveClone bool
}

func (vm *VM) restores() int {
	if vm.From == nil {
		return 0
	}
	return vm.From.restores + 1
}

// Stake says that the guest is now in the state that the case is about, such as a timer that is due or a request in
// flight. If it then dies, or a clone of it does, the requirement fails, where the case would have been blocked.
func (vm *VM) Stake(requirement string, harm harness.Harm) { vm.stake = &stake{requirement, harm} }

// Staked returns a copy of the snapshot whose clones have a stake, as after VM.Stake. A template keeps none of its own.
func (s *Snapshot) Staked(requirement string, harm harness.Harm) *Snapshot {
	staked := *s
	staked.stake = &stake{requirement, harm}
	return &staked
}

// Blame returns the checker to charge with the guest's death or silence. That is the stake's, if there is one, and
// LIFE-3 for a clone of a clone that lived. Otherwise it is LIFE-5.
//
// Before a stake is charged, an idle guest crosses the same kind of boundary. If that one dies too, the case's state
// is not the cause: its death is charged, and the case ends there.
func (vm *VM) Blame() harness.Checker {
	defer vm.T.Examine(vm.Name)
	switch {
	case vm.stake != nil:
		vm.runControl()
		return vm.T.For(vm.stake.requirement).Risking(vm.stake.harm)
	case vm.From != nil && vm.From.ofLiveClone && !vm.requested:
		return vm.T.For(SecondGeneration).Risking(Death)
	}
	return vm.T.For(Liveness).Risking(Death)
}

func (vm *VM) runControl() {
	t, idle := vm.T, vm.Guest
	// A device that kills its guest even when idle still breaks the requirement about that device.
	idle.Devices, idle.Rate = nil, 0
	control := Template(t, idle).Clone()
	if vm.From != nil && vm.From.ofLiveClone {
		before := control.Before()
		control.Idle()
		control = control.Snapshot(Capture{Unprepared: vm.From.unprepared, Last: true, Before: &before}).Clone()
	}
	if vm.requested {
		control.Look()
		control.Idle()
		control.Pause()
		control.Resume()
	}
	Ask(control, probe.Work, 1)
	control.Destroy()
	t.Notef("Control: an idle guest lives through what %s did not.", vm.Name)
}
