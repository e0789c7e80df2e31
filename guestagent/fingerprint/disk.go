package fingerprint

import (
	"cmp"
	"errors"
	"io"
	"io/fs"
	"os"
	"path"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

// open leaves the access time alone, which only root and the owner may ask for.
func (t *taker) open(name string, flags int) (*os.File, error) {
	// A pipe may have taken a file's place since it was listed.
	flags |= os.O_RDONLY | unix.O_NONBLOCK | unix.O_NOCTTY
	file, err := os.OpenFile(t.root+name, flags|unix.O_NOATIME, 0)
	if errors.Is(err, unix.EPERM) {
		return os.OpenFile(t.root+name, flags, 0)
	}
	return file, err
}

// present drops the errors that say that nothing is there.
func present(err error) error {
	if errors.Is(err, fs.ErrNotExist) || errors.Is(err, unix.ENOTDIR) || errors.Is(err, unix.ELOOP) {
		return nil
	}
	return err
}

func (t *taker) overdue() error {
	if time.Now().After(t.deadline) {
		return errOverdue
	}
	return nil
}

// isFatal says whether an error ends a walk. After any other, the walk goes on and returns the first.
func isFatal(err error) bool { return errors.Is(err, errOverdue) || errors.Is(err, errOverflow) }

// eachEntry visits a folder in batches, since it may have millions of names.
func (t *taker) eachEntry(dir string, visit func(name string, mode fs.FileMode) error) (first error) {
	folder, err := t.open(dir, unix.O_DIRECTORY)
	if err != nil {
		return present(err)
	}
	defer folder.Close()
	for {
		entries, err := folder.ReadDir(1024)
		for _, entry := range entries {
			failure := t.overdue()
			if failure == nil {
				failure = visit(path.Join(dir, entry.Name()), entry.Type())
			}
			if isFatal(failure) {
				return failure
			}
			first = cmp.Or(first, failure)
		}
		if errors.Is(err, io.EOF) {
			return first
		} else if err != nil {
			return cmp.Or(first, present(err))
		}
	}
}

// glob visits the regular files that a pattern matches, and those beneath a folder that it matches, also behind links.
// filepath.Glob would change access times, and take a folder that it cannot read for an empty one.
func (t *taker) glob(dir string, parts []string, visit func(string) error) error {
	switch {
	case len(parts) == 0:
		return t.follow(dir, nil, visit)
	case !isGlob(parts[0]):
		return t.glob(path.Join(dir, parts[0]), parts[1:], visit)
	}
	return t.eachEntry(dir, func(name string, _ fs.FileMode) error {
		if matched, err := path.Match(parts[0], path.Base(name)); !matched {
			return err
		}
		return t.glob(name, parts[1:], visit)
	})
}

func isGlob(pattern string) bool { return strings.ContainsAny(pattern, `*?[\`) }

// follow takes the folders on the way as above, since a link may lead back to one.
func (t *taker) follow(name string, above []fs.FileInfo, visit func(string) error) error {
	info, err := os.Stat(t.root + name)
	switch {
	case err != nil:
		return present(err)
	case info.Mode().IsRegular():
		return visit(name)
	case len(above) > 0 && (name == "/proc" || name == "/sys"):
		// A read there may never end, or may take what it reads.
		return nil
	case !info.IsDir() || slices.ContainsFunc(above, func(a fs.FileInfo) bool { return os.SameFile(a, info) }):
		return nil
	}
	return t.eachEntry(name, func(entry string, _ fs.FileMode) error { return t.follow(entry, append(above, info), visit) })
}

// Head implements scan.Tree.
func (t *taker) Head(name string, limit int64) []byte {
	if info, err := os.Stat(t.root + name); err != nil || !info.Mode().IsRegular() {
		return nil
	}
	file, err := t.open(name, 0)
	if err != nil {
		return nil
	}
	defer file.Close()
	head, _ := io.ReadAll(io.LimitReader(file, limit)) // A key whose package is unknown counts as the user's own.
	return head
}

// untilDeadline is a reader that ends in errOverdue.
type untilDeadline struct {
	*taker
	file io.Reader
}

func (u untilDeadline) Read(p []byte) (int, error) {
	if err := u.overdue(); err != nil {
		return 0, err
	}
	return u.file.Read(p)
}
