package snapshot

import (
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/clonecheck/clonecheck/internal/lazy"
)

// partialPrefix starts the name of a snapshot that is being published. Its writer holds a lock on it.
const partialPrefix = ".clonecheck-partial-"

var partialName = lazy.Regexp("^" + regexp.QuoteMeta(partialPrefix) + "[0-9]+$")

// newPartial makes a hidden directory in parent, and returns it open and locked.
func newPartial(parent string) (*os.File, error) {
	for {
		path, err := os.MkdirTemp(parent, partialPrefix)
		if err != nil {
			return nil, err
		}
		dir, err := lockPartial(path)
		// Another writer's sweep can take the directory between its making and its locking.
		if errors.Is(err, fs.ErrNotExist) || errors.Is(err, unix.EWOULDBLOCK) {
			continue
		}
		if err != nil {
			os.Remove(path)
		}
		return dir, err
	}
}

func lockPartial(path string) (*os.File, error) {
	dir, err := os.OpenFile(path, os.O_RDONLY|unix.O_DIRECTORY|unix.O_NOFOLLOW, 0)
	if err != nil {
		return nil, err
	}
	if err = os.NewSyscallError("flock", unix.Flock(int(dir.Fd()), unix.LOCK_EX|unix.LOCK_NB)); err == nil {
		_, err = os.Lstat(path)
	}
	if err != nil {
		dir.Close()
		return nil, err
	}
	return dir, nil
}

// removePartial goes by name first. os.RemoveAll opens directories, and a failed open may be the reason for the removal.
func removePartial(dir string) {
	for _, path := range []string{filepath.Join(dir, memoryFile), filepath.Join(dir, DiskFile), filepath.Join(dir, stateFile), dir} {
		os.Remove(path)
	}
	os.RemoveAll(dir)
}

// sweepPartials removes what killed writers left in parent, as far as it can.
func sweepPartials(parent string) {
	entries, _ := os.ReadDir(parent)
	for _, entry := range entries {
		if !partialName().MatchString(entry.Name()) {
			continue
		}
		if dir, err := lockPartial(filepath.Join(parent, entry.Name())); err == nil {
			if isLeftover(dir) {
				removePartial(dir.Name())
			}
			dir.Close()
		}
	}
}

// isLeftover says whether dir holds nothing but what a writer puts there: memory, a disk, and the start of a state.
func isLeftover(dir *os.File) bool {
	entries, err := dir.ReadDir(0)
	for _, entry := range entries {
		ours := entry.Type().IsRegular() &&
			(entry.Name() == memoryFile || entry.Name() == DiskFile || entry.Name() == stateFile && startsAsState(filepath.Join(dir.Name(), stateFile)))
		if !ours {
			return false
		}
	}
	return err == nil
}

func startsAsState(path string) bool {
	file, err := os.Open(path)
	if err != nil {
		return false
	}
	defer file.Close()
	start, err := io.ReadAll(io.LimitReader(file, int64(len(headerStart))))
	return err == nil && strings.HasPrefix(headerStart, string(start))
}
