package mutants

import (
	"context"
	"sync"

	"github.com/clonecheck/clonecheck/harness/adapter"
	"github.com/clonecheck/clonecheck/vmm"
)

// infallibleTeardown makes no backend call when it undoes a restore, as a VMM that only closes descriptors.
type infallibleTeardown struct {
	adapter.Target
	// failedAt maps each VM whose restore was to keep failing to the number of its failed call.
	failedAt *sync.Map
}

func (i infallibleTeardown) Restore(ctx context.Context, r adapter.RestoreRequest) (adapter.RestoreResult, error) {
	if i.failedAt.Delete(r.VM); r.Controls.KeepFailing {
		r.Controls.KeepFailing = false
		i.failedAt.Store(r.VM, r.Controls.FailCall)
	}
	return i.Target.Restore(ctx, r)
}

func (i infallibleTeardown) Status(ctx context.Context, r adapter.Request) (adapter.Status, error) {
	status, err := i.Target.Status(ctx, r)
	if last, ok := i.failedAt.Load(r.VM); ok {
		status.Calls = min(status.Calls, last.(int))
	}
	return status, err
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

// upToThreeVPs declares the targets 1 to 3, and refuses any other.
type upToThreeVPs struct{ adapter.Target }

func (u upToThreeVPs) Describe(ctx context.Context) (adapter.Description, error) {
	d, err := u.Target.Describe(ctx)
	d.VPCounts = []int{1, 2, 3}
	return d, err
}

func (u upToThreeVPs) Restore(ctx context.Context, r adapter.RestoreRequest) (adapter.RestoreResult, error) {
	if r.VPs != nil && *r.VPs > 3 {
		r.VPs = new(0)
	}
	return u.Target.Restore(ctx, r)
}

// restoreTurn is held by the one restore that is loading.
var restoreTurn sync.Mutex

func restoringInTurn(m *machine) {
	unlock := sync.OnceFunc(restoreTurn.Unlock)
	m.onPhase = func(_ context.Context, phase vmm.Phase, run func() error) error {
		if phase == vmm.PhaseValidate {
			restoreTurn.Lock()
		}
		err := run()
		if err != nil || phase == vmm.PhaseStart {
			unlock()
		}
		return err
	}
}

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
		target: func(inner adapter.Target) adapter.Target { return upToThreeVPs{inner} },
	},
	{
		ID: "infallible-teardown", Title: "The undo of a restore makes no call that could fail", Kind: Conforming,
		Requirements: of("LIFE-1"), Aim: of("life/undo-fails"),
		target: func(inner adapter.Target) adapter.Target { return infallibleTeardown{inner, &sync.Map{}} },
	},
	{
		ID: "many-calls", Title: "A resume makes more than 600 backend calls", Kind: Conforming, Requirements: of("LIFE-1"), Aim: of("life/resume-faults"),
		vm: restoring(makingManyCalls),
	},
	{
		ID: "restores-in-turn", Title: "A restore waits until the VPs of the one before it have started", Kind: Conforming,
		Requirements: of("LIFE-6"), Aim: of("life/restores-at-once"),
		vm: restoring(restoringInTurn),
	},
}
