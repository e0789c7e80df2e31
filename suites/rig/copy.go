package rig

import (
	"errors"
	"os"

	"github.com/clonecheck/clonecheck/guestagent/probe"
	"github.com/clonecheck/clonecheck/internal/sparse"
	"github.com/clonecheck/clonecheck/reports"
)

// ReplaceByCopy moves a snapshot aside and puts a copy in its place, for a case to damage. A VMM that names its
// files by their whole paths thus reads the copy too. It returns the original's new path, after the positive
// control: the copy restores.
func (s *Snapshot) ReplaceByCopy() (original string) {
	t := s.t
	original = t.NewPath("original")
	t.Try(os.Rename(s.Path, original))
	t.Try(sparse.CopyTree(original, s.Path))
	clone, failure := s.Attempt(RestoreRequest{SkipRepair: true})
	if failure != nil {
		t.Try(errors.Join(os.RemoveAll(s.Path), os.Rename(original, s.Path)))
		s.Raw()
		t.Unsupportedf(reports.LacksControl, "the target does not restore an unchanged copy of a snapshot, so damage to one shows nothing: %v", failure)
	}
	Ask(clone, probe.Connections, None)
	t.Check("an unchanged copy: the restore works", true, "success", "success, and the guest answers")
	clone.Destroy()
	// The control of an empty console restores this path, so it must come before any damage.
	s.runMarks.shows(t)
	return original
}
