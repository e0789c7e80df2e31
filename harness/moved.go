package harness

import "path/filepath"

// HasSecondHost says whether this run can do the cases that have a Case.Moved.
func (t *T) HasSecondHost() bool { return t.session.HasSecondHost }

// TransferDir returns an unused path, the same on both hosts, for the folder that a case takes to the second one.
func (t *T) TransferDir() string { return t.session.TransferDir() }

// TransferDir is T.TransferDir. The caller removes what an earlier case has left there.
func (s *Session) TransferDir() string { return filepath.Join(s.Dir, "transfer") }
