package rig

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"github.com/clonecheck/clonecheck/guestagent/probe"
	"github.com/clonecheck/clonecheck/reports"
)

// ReplaceByCopy moves a snapshot aside and puts a copy in its place, for a case to damage. A VMM that names its
// files by their whole paths thus reads the copy too. It returns the original's new path, after the positive
// control: the copy restores.
func (s *Snapshot) ReplaceByCopy() (original string) {
	t := s.t
	original = t.NewPath("original")
	t.Try(os.Rename(s.Path, original))
	t.Try(CopyTree(original, s.Path))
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

// CopyTree copies a file, or a folder with all that it holds, over whatever is at to. Holes stay holes.
func CopyTree(from, to string) error {
	return filepath.WalkDir(from, func(path string, entry fs.DirEntry, err error) error {
		copied := to + strings.TrimPrefix(path, from)
		switch {
		case err != nil:
			return err
		case entry.IsDir():
			return os.MkdirAll(copied, 0o700)
		case entry.Type().IsRegular():
			return copySparse(path, copied)
		default:
			// Without AT_SYMLINK_FOLLOW, this makes another name for a link or a socket itself.
			return os.Link(path, copied)
		}
	})
}

func copySparse(from, to string) (err error) {
	source, err := os.Open(from)
	if err != nil {
		return err
	}
	defer source.Close()
	info, err := source.Stat()
	if err != nil {
		return err
	}
	copied, err := os.OpenFile(to, os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o600)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, copied.Close()) }()
	return errors.Join(copied.Truncate(info.Size()), walkData(source, func(offset int64, data []byte) error {
		_, err := copied.WriteAt(data, offset)
		return err
	}))
}
