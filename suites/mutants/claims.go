package mutants

import (
	"context"
	"slices"

	"github.com/clonecheck/clonecheck/harness/adapter"
)

// reclaiming changes what a target says of itself and of its VMs. Either function may be nil.
type reclaiming struct {
	adapter.Target
	describe func(*adapter.Description)
	status   func(*adapter.Status)
}

func (r reclaiming) Describe(ctx context.Context) (adapter.Description, error) {
	d, err := r.Target.Describe(ctx)
	if r.describe != nil {
		r.describe(&d)
	}
	return d, err
}

func (r reclaiming) Status(ctx context.Context, request adapter.Request) (adapter.Status, error) {
	status, err := r.Target.Status(ctx, request)
	if r.status != nil {
		r.status(&status)
	}
	return status, err
}

// withoutRunCount is an adapter that does not count runs, and so always shows none.
func withoutRunCount(inner adapter.Target) adapter.Target {
	return reclaiming{inner, func(d *adapter.Description) {
		d.Capabilities = slices.DeleteFunc(d.Capabilities, func(c adapter.Capability) bool { return c == adapter.CountRuns })
	}, func(status *adapter.Status) { status.VPRuns = 0 }}
}

// withOneCall is an adapter that can fail only the first call of an operation, and says that there is no other.
func withOneCall(inner adapter.Target) adapter.Target {
	return reclaiming{Target: inner, status: func(status *adapter.Status) { status.Calls = min(status.Calls, 1) }}
}
