package mutants

import (
	"context"
	"errors"

	"github.com/clonecheck/clonecheck/harness/adapter"
)

// target is an adapter with some calls replaced, above the whole lifecycle. The embedded Target is the real one.
type target struct {
	adapter.Target
	restore                 func(context.Context, adapter.RestoreRequest) (adapter.RestoreResult, error)
	snapshot                func(context.Context, adapter.SnapshotRequest) error
	alter                   func(context.Context, adapter.AlterRequest) error
	resume, cancel, destroy func(context.Context, adapter.Request) error
	status                  func(context.Context, adapter.Request) (adapter.Status, error)
	// describe edits the real description.
	describe func(*adapter.Description)
}

func wrapTarget(t adapter.Target) *target {
	return &target{t, t.Restore, t.Snapshot, t.Alter, t.Resume, t.Cancel, t.Destroy, t.Status, func(*adapter.Description) {}}
}

func (a *target) Snapshot(ctx context.Context, r adapter.SnapshotRequest) error {
	return a.snapshot(ctx, r)
}
func (a *target) Alter(ctx context.Context, r adapter.AlterRequest) error { return a.alter(ctx, r) }
func (a *target) Resume(ctx context.Context, r adapter.Request) error     { return a.resume(ctx, r) }
func (a *target) Cancel(ctx context.Context, r adapter.Request) error     { return a.cancel(ctx, r) }
func (a *target) Destroy(ctx context.Context, r adapter.Request) error    { return a.destroy(ctx, r) }

func (a *target) Restore(ctx context.Context, r adapter.RestoreRequest) (adapter.RestoreResult, error) {
	return a.restore(ctx, r)
}

func (a *target) Status(ctx context.Context, r adapter.Request) (adapter.Status, error) {
	return a.status(ctx, r)
}

func (a *target) Describe(ctx context.Context) (adapter.Description, error) {
	d, err := a.Target.Describe(ctx)
	a.describe(&d)
	return d, err
}

// editRestore changes each restore's request on its way to the VMM.
func (a *target) editRestore(edit func(context.Context, *adapter.RestoreRequest)) {
	a.restore = func(ctx context.Context, r adapter.RestoreRequest) (adapter.RestoreResult, error) {
		edit(ctx, &r)
		return a.Target.Restore(ctx, r)
	}
}

// editStatus changes what the adapter says of each VM.
func (a *target) editStatus(edit func(vm string, status *adapter.Status)) {
	a.status = func(ctx context.Context, r adapter.Request) (adapter.Status, error) {
		status, err := a.Target.Status(ctx, r)
		edit(r.VM, &status)
		return status, err
	}
}

func onFailedRestore(failed func(adapter.RestoreRequest, *adapter.Error)) func(*target) {
	return func(a *target) {
		a.restore = func(ctx context.Context, r adapter.RestoreRequest) (adapter.RestoreResult, error) {
			result, err := a.Target.Restore(ctx, r)
			if failure, ok := errors.AsType[*adapter.Error](err); ok {
				failed(r, failure)
			}
			return result, err
		}
	}
}
