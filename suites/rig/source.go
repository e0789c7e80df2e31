package rig

import (
	"github.com/clonecheck/clonecheck/harness"
	"github.com/clonecheck/clonecheck/harness/adapter"
)

// CapturesClones says whether the target can make a second generation. If not, it notes that the case has none.
func CapturesClones(t *harness.T) bool {
	can := t.Description.Has(adapter.CapturesClones)
	if !can {
		t.Notef("The target cannot capture a clone, so only the first generation is judged.")
	}
	return can
}

// Source returns a guest like the snapshot's, for a case to capture. That is a clone if the target can capture one,
// which is quicker than a boot.
func (s *Snapshot) Source(request RestoreRequest) *VM {
	if !s.t.Description.Has(adapter.CapturesClones) {
		return Boot(s.t, s.Guest)
	}
	return s.Restore(request)
}
