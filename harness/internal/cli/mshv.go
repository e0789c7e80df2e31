package cli

import (
	"github.com/clonecheck/clonecheck/vmm/backend/mshv"
)

// mshvNote stands wherever the MSHV backend did not run. The results of a real run speak for themselves.
const mshvNote = "unit-tested against a model, never run on a hypervisor"

// probeMSHV marks the target as unavailable if this host cannot run it.
func (t *target) probeMSHV() {
	hypervisor, err := mshv.Open()
	if err != nil {
		t.unavailable, t.report.Note = err.Error()+". The MSHV backend is "+mshvNote, mshvNote
		return
	}
	hypervisor.Close()
}
