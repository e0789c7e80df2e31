package rig

import (
	"sync/atomic"

	"github.com/clonecheck/clonecheck/guestagent/probe"
	"github.com/clonecheck/clonecheck/harness"
)

// hearing is what earlier cases showed of an adapter's clones. It spares each case the timeouts of a VMM whose clones never answer.
type hearing struct {
	// answered says that any clone has, and doubted that one was silent from its restore on.
	answered, doubted atomic.Bool
	// deaf is the evidence that even the simplest clone is silent, or empty.
	deaf string
}

func hearingOf(t *harness.T) *hearing { return harness.PerAdapter[hearing](t) }

// settleDoubt restores the simplest guest, since the silent clone may have died of its own case's state. It runs before
// a case has a guest, and so before any fault is injected.
func settleDoubt(t *harness.T) {
	h := hearingOf(t)
	if !h.doubted.Swap(false) || h.answered.Load() || h.deaf != "" {
		return
	}
	control, failure := Template(t, Guest{VPs: 1}).Attempt(RestoreRequest{SkipRepair: true})
	if failure == nil {
		if _, err := TryAsk(control, probe.Connections, None); err != nil && t.Context().Err() == nil {
			h.deaf = control.SignsOfLife()
		}
	}
	control.Destroy()
}

// needClones ends a case that is about to wait for a clone in vain.
func (h *hearing) needClones(t *harness.T) {
	if h.deaf != "" {
		t.For(Liveness).Risking(Death).Concerning(goesSilent).Failf("no clone has answered in this run, not even one with a single VP and no repair: %s", h.deaf)
	}
}
