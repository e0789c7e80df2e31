package mutants

import (
	"context"
	"errors"
	"os"
	"runtime"
	"sync"
	"time"

	"github.com/clonecheck/clonecheck/harness/adapter"
	"github.com/clonecheck/clonecheck/vmm"
	"github.com/clonecheck/clonecheck/vmm/backend"
)

// afterFailedCapture is a fault that strikes once the real undo is done.
func afterFailedCapture(fault func(context.Context, adapter.Target, adapter.SnapshotRequest)) func(*target) {
	return func(a *target) {
		a.snapshot = func(ctx context.Context, r adapter.SnapshotRequest) error {
			err := a.Target.Snapshot(ctx, r)
			if err != nil {
				fault(ctx, a.Target, r)
			}
			return err
		}
	}
}

// outlivingFailure puts the vCPUs back into the guest, on threads without names, when one has failed.
func outlivingFailure(m *machine) {
	closing, end := context.WithCancel(context.Background())
	var strays sync.WaitGroup
	m.onClose = func() {
		end()
		strays.Wait()
	}
	m.onRun = func(ctx context.Context, vp *processor, bus backend.Bus) error {
		err := vp.VP.Run(ctx, bus)
		if _, failed := errors.AsType[*vmm.Error](context.Cause(ctx)); failed || err != nil && live(ctx) {
			strays.Go(func() {
				runtime.LockOSThread()
				defer runtime.UnlockOSThread()
				_ = vp.VP.Run(closing, bus)
			})
		}
		return err
	}
}

var lifecycleMutants = []Mutant{
	{
		ID: "load-error-swallowed", Title: "A VP whose state cannot be loaded is started all the same", Requirements: of("LIFE-1"), Aim: of("life/restore-faults"),
		vm: restoring(func(m *machine) {
			m.onLoad = func(vp *processor, state *backend.VPState) error {
				_ = vp.VP.Load(state)
				return nil
			}
		}),
	},
	{
		ID: "one-vp-started-early", Title: "VP 0 starts before the others are known to be able to",
		Requirements: of("LIFE-1"), Aim: of("life/resume-faults"),
		vm: restoring(func(m *machine) {
			m.onRun = func(ctx context.Context, vp *processor, bus backend.Bus) error {
				trial := !live(ctx)
				err := vp.VP.Run(ctx, bus)
				if err == nil && trial && vp.index == 0 {
					err = vp.runFor(20*time.Millisecond, bus)
				}
				return err
			}
		}),
	},
	{
		ID: "cancelled-resume-skips", Title: "A cancelled resume skips its phases and reports success", Requirements: of("LIFE-1"), Aim: of("life/resume-cancelled"),
		vm: restoring(func(m *machine) {
			m.onPhase = func(_ context.Context, phase vmm.Phase, run func() error) error {
				resuming := m.starts > 0 && (phase == vmm.PhaseClocks || phase == vmm.PhaseTimers || phase == vmm.PhaseStart)
				if err := run(); !resuming || !errors.Is(err, context.Canceled) {
					return err
				}
				return nil
			}
		}),
	},
	{
		ID: "failed-vp-ignored", Title: "When one VP fails, the others run on", Requirements: of("LIFE-1"), Aim: of("life/resume-faults"),
		vm: restoring(func(m *machine) {
			m.onRun = func(ctx context.Context, vp *processor, bus backend.Bus) error {
				if err := vp.VP.Run(ctx, bus); ctx.Err() != nil {
					return err
				}
				return nil
			}
		}),
	},
	{
		ID: "vp-outlives-failure", Title: "A VM is called stopped when one VP has failed, but its VPs run on",
		Requirements: of("LIFE-1"), Aim: of("life/resume-faults"),
		vm: restoring(outlivingFailure),
	},
	{
		ID: "one-call-only", Title: "The adapter can fail one call of a restore, and says that there is no other", Kind: Lie,
		Requirements: of("LIFE-1"), Aim: of("life/restore-faults"),
		target: func(a *target) {
			a.editStatus(func(_ string, status *adapter.Status) { status.Calls = min(status.Calls, 1) })
		},
	},
	{
		ID: "undo-error-dropped", Title: "Only the first of two errors is reported", Requirements: of("LIFE-1"), Aim: of("life/undo-fails"),
		target: onFailedRestore(func(_ adapter.RestoreRequest, failure *adapter.Error) { failure.Undo = "" }),
	},
	{
		ID: "failed-undo-hidden", Title: "A source that could not be resumed is said to run", Requirements: of("LIFE-2"), Aim: of("life/capture-undo-fails"),
		target: func(a *target) {
			a.editStatus(func(_ string, status *adapter.Status) {
				if status.Error != nil && status.Error.Undo != "" {
					status.State = adapter.Running
				}
			})
		},
	},
	{
		ID: "partial-snapshot-left", Title: "A failed capture leaves its directory", Requirements: of("LIFE-2"), Aim: of("life/capture-faults"),
		target: afterFailedCapture(func(_ context.Context, _ adapter.Target, r adapter.SnapshotRequest) {
			_ = os.Mkdir(r.Path+".tmp", 0o700)
		}),
	},
	{
		ID: "source-left-paused", Title: "A failed capture leaves the source paused", Requirements: of("LIFE-2"), Aim: of("life/capture-cancelled"),
		target: afterFailedCapture(func(ctx context.Context, inner adapter.Target, r adapter.SnapshotRequest) {
			_ = inner.Pause(ctx, adapter.Request{VM: r.VM})
		}),
	},
	{
		ID: "workload-left-frozen", Title: "A failed capture leaves the workload held", Requirements: of("LIFE-2"), Aim: of("life/prepare-fails"),
		target: afterFailedCapture(func(ctx context.Context, inner adapter.Target, r adapter.SnapshotRequest) {
			_ = inner.Prepare(ctx, adapter.Request{VM: r.VM})
		}),
	},
	{
		ID: "snapshot-overwritten", Title: "A capture first removes what is at its destination", Requirements: of("LIFE-2"), Aim: of("life/bad-destination"),
		target: func(a *target) {
			a.snapshot = func(ctx context.Context, r adapter.SnapshotRequest) error {
				_ = os.RemoveAll(r.Path)
				return a.Target.Snapshot(ctx, r)
			}
		},
	},
}
