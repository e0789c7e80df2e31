// Package scratch gives a run directories that no other run is using.
package scratch

import (
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"
)

const (
	prefix = "clonecheck-run-"
	// marker holds the name of its directory, so a copy that the user made under another name is not swept.
	marker = ".clonecheck-scratch"
)

// Lock holds a directory until the returned file is closed or the process ends, however it ends.
func Lock(dir string) (*os.File, error) {
	file, err := os.Open(dir)
	if err != nil {
		return nil, err
	}
	if err := unix.Flock(int(file.Fd()), unix.LOCK_EX|unix.LOCK_NB); err != nil {
		file.Close()
		if errors.Is(err, unix.EWOULDBLOCK) {
			err = errors.New("in use by another run")
		}
		return nil, err
	}
	return file, nil
}

// Dir is a run's temporary directory.
type Dir struct {
	Path string
	lock *os.File
}

// New removes the directories of this user's dead runs, and makes one for this run.
func New() (*Dir, error) {
	temp, err := filepath.Abs(os.TempDir())
	if err != nil {
		return nil, err
	}
	sweep(temp)
	d := &Dir{}
	if d.Path, err = os.MkdirTemp(temp, prefix); err == nil {
		// The lock comes first: a directory that is marked and not locked is a dead run's.
		if d.lock, err = Lock(d.Path); err == nil {
			err = os.WriteFile(filepath.Join(d.Path, marker), []byte(filepath.Base(d.Path)), 0o600)
		}
		if err != nil {
			d.Close()
		}
	}
	if err != nil {
		return nil, fmt.Errorf("no room for scratch files (set TMPDIR to a writable folder with free space): %w", err)
	}
	return d, nil
}

// Close removes the directory.
func (d *Dir) Close() error { return errors.Join(os.RemoveAll(d.Path), d.lock.Close()) }

func sweep(temp string) {
	entries, _ := os.ReadDir(temp) // MkdirTemp reports a folder that cannot be used.
	for _, entry := range entries {
		if !entry.IsDir() || !strings.HasPrefix(entry.Name(), prefix) {
			continue
		}
		path := filepath.Join(temp, entry.Name())
		info, err := entry.Info()
		if err != nil || int(info.Sys().(*syscall.Stat_t).Uid) != os.Geteuid() || !isMarked(path) {
			continue
		}
		if lock, err := Lock(path); err == nil {
			os.RemoveAll(path)
			lock.Close()
		}
	}
}

// isMarked does not wait for the writer of a FIFO.
func isMarked(dir string) bool {
	file, err := os.OpenFile(filepath.Join(dir, marker), os.O_RDONLY|unix.O_NONBLOCK|unix.O_NOFOLLOW, 0)
	if err != nil {
		return false
	}
	defer file.Close()
	text, _ := io.ReadAll(io.LimitReader(file, 512))
	return string(text) == filepath.Base(dir)
}
