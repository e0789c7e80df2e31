package vmm

import (
	"context"
	"errors"

	"github.com/clonecheck/clonecheck/vmm/backend"
)

// populate maps the pages that an earlier clone used, so that this one does not leave the guest for each of them.
func (r *restore) populate(ctx context.Context) {
	set, known := r.saved.State.WorkingSet(r.clone.Order.VPs)
	r.populated = known
	mapForGuest := func(uint64, uint64) error { return errors.ErrUnsupported }
	if partition, ok := r.partition.(backend.Prefaulter); ok {
		mapForGuest = partition.Prefault
	}
	r.memory.Populate(ctx, set, mapForGuest)
}

// recordWorkingSet notes what a ready clone has used. Reading the page map of a large guest takes a while, so the
// restore does not wait for it.
func (r *restore) recordWorkingSet() {
	if r.populated || r.config.SkipRepair {
		return
	}
	m, state, vps := r.Machine, &r.saved.State, r.clone.Order.VPs
	m.recording.Go(func() {
		if set, err := m.memory.WorkingSet(m.life); err == nil {
			// Without a cache, each restore is as slow as the first.
			_ = state.KeepWorkingSet(vps, set)
		}
	})
}
