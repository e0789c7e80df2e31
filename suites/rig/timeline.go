package rig

import (
	"slices"

	"github.com/clonecheck/clonecheck/guestagent/protocol"
	"github.com/clonecheck/clonecheck/harness/adapter"
	"github.com/clonecheck/clonecheck/reports"
)

// recordTimeline keeps the phases of a case's first restore.
func (vm *VM) recordTimeline() {
	if len(vm.T.Evidence().Timeline) == 0 {
		vm.addTimeline(vm.Status().Phases)
	}
}

// recordSuspect keeps the phases of the first few clones that a failed check names.
func (vm *VM) recordSuspect() {
	const mostTimelines = 4
	t, recorded := vm.T, map[string]bool{}
	for _, span := range t.Evidence().Timeline {
		recorded[span.VM] = true
	}
	failed := slices.ContainsFunc(t.Evidence().Checks, func(check reports.Check) bool { return check.VM == vm.Name })
	if vm.Restoring == nil || !failed || recorded[vm.Name] || len(recorded) >= mostTimelines {
		return
	}
	if !vm.Restoring.EndsWithin(0) {
		return // A restore in progress still writes its result.
	}
	// The verdict stands whether or not the adapter still answers.
	if status, err := t.Target.Status(t.Context(), adapter.Request{VM: vm.Name}); err == nil {
		vm.addTimeline(status.Phases)
	}
}

func (vm *VM) addTimeline(phases []adapter.Phase) {
	evidence := vm.T.Evidence()
	add := func(name string, startUS, lengthUS int64) {
		evidence.Timeline = append(evidence.Timeline, reports.Span{
			VM: vm.Name, Name: name, StartMS: float64(max(startUS, 0)) / 1000, DurationMS: float64(max(lengthUS, 0)) / 1000,
		})
	}
	for _, phase := range phases[:min(len(phases), 32)] {
		add(phase.Name, phase.StartUS, phase.DurationUS)
		if phase.Name != string(protocol.Repair) {
			continue
		}
		// The guest gives lengths alone. Its steps end about when the phase does.
		steps := vm.Result.Steps[:min(len(vm.Result.Steps), 32)]
		at := phase.StartUS + phase.DurationUS
		for _, step := range steps {
			at -= step.Microseconds
		}
		for _, step := range steps {
			add("repair/"+string(step.Step), at, step.Microseconds)
			at += step.Microseconds
		}
	}
}
