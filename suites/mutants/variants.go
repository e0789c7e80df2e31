package mutants

import (
	"context"
	"sync"

	"github.com/clonecheck/clonecheck/harness/adapter"
)

// infallibleTeardown makes no backend call when it undoes a restore, as a VMM that only closes descriptors.
func infallibleTeardown(a *target) {
	var failedAt sync.Map // from a VM whose restore was to keep failing to the number of its failed call
	a.editRestore(func(_ context.Context, r *adapter.RestoreRequest) {
		if failedAt.Delete(r.VM); r.Controls.KeepFailing {
			r.Controls.KeepFailing = false
			failedAt.Store(r.VM, r.Controls.FailCall)
		}
	})
	a.editStatus(func(vm string, status *adapter.Status) {
		if last, ok := failedAt.Load(vm); ok {
			status.Calls = min(status.Calls, last.(int))
		}
	})
}

// makingManyCalls stands for a VMM that sets each register with a call of its own.
func makingManyCalls(m *machine) {
	m.onArmTimer = func(vp *processor, deadline uint64) error {
		for range 300 {
			if _, err := vp.VP.TSCBase(); err != nil {
				return err
			}
		}
		return vp.VP.ArmTimer(deadline)
	}
}

// restoreTurn is held by the one restore that is loading.
var restoreTurn sync.Mutex

// timeAndLifecycleVariants keep the clock and lifecycle requirements in other ways than the in-tree VMM.
var timeAndLifecycleVariants = []Mutant{
	{
		ID: "negative-pause-clamped", Title: "A snapshot from the future is restored as if no time had passed", Kind: Conforming,
		Requirements: of("CLK-2"), Aim: of("clk/negative-pause"),
		vm: restoring(func(m *machine) { m.clampPause() }),
	},
	{
		ID: "up-to-three-vps", Title: "Only the VP targets 1 to 3 are valid", Kind: Conforming,
		Requirements: of("CLK-3", "LIFE-3"), Aim: of("clk/across-vps", "life/clone-of-clone"),
		target: onlyTargets(1, 2, 3),
	},
	{
		ID: "infallible-teardown", Title: "The undo of a restore makes no call that could fail", Kind: Conforming,
		Requirements: of("LIFE-1"), Aim: of("life/undo-fails"),
		target: infallibleTeardown,
	},
	{
		ID: "many-calls", Title: "A resume makes more than 600 backend calls", Kind: Conforming, Requirements: of("LIFE-1"), Aim: of("life/resume-faults"),
		vm: restoring(makingManyCalls),
	},
	{
		ID: "restores-in-turn", Title: "A restore waits until the VPs of the one before it have started", Kind: Conforming,
		Requirements: of("LIFE-6"), Aim: of("life/restores-at-once"),
		vm: lockingUntilStart(func(*machine) (func(), error) {
			restoreTurn.Lock()
			return restoreTurn.Unlock, nil
		}),
	},
}
