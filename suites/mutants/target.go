package mutants

import (
	"context"
	"errors"

	"github.com/clonecheck/clonecheck/harness/adapter"
)

// aroundRestore wraps each restore, above the whole lifecycle.
type aroundRestore struct {
	adapter.Target
	failed func(request adapter.RestoreRequest, failure *adapter.Error)
}

func (a aroundRestore) Restore(ctx context.Context, r adapter.RestoreRequest) (adapter.RestoreResult, error) {
	result, err := a.Target.Restore(ctx, r)
	if failure, ok := errors.AsType[*adapter.Error](err); ok {
		a.failed(r, failure)
	}
	return result, err
}

func onFailedRestore(failed func(adapter.RestoreRequest, *adapter.Error)) func(adapter.Target) adapter.Target {
	return func(inner adapter.Target) adapter.Target { return aroundRestore{inner, failed} }
}

// aroundSnapshot replaces each snapshot.
type aroundSnapshot struct {
	adapter.Target
	snapshot func(context.Context, adapter.Target, adapter.SnapshotRequest) error
}

func (a aroundSnapshot) Snapshot(ctx context.Context, r adapter.SnapshotRequest) error {
	return a.snapshot(ctx, a.Target, r)
}

func onSnapshot(snapshot func(context.Context, adapter.Target, adapter.SnapshotRequest) error) func(adapter.Target) adapter.Target {
	return func(inner adapter.Target) adapter.Target { return aroundSnapshot{inner, snapshot} }
}

type deafToCancel struct{ adapter.Target }

func (deafToCancel) Cancel(context.Context, adapter.Request) error { return nil }
