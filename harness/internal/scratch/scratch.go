// Package scratch gives a run directories that no other run is using.
package scratch

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"syscall"

	"golang.org/x/sys/unix"
)

const prefix = "clonecheck-run-"

// ErrInUse means that another process holds a directory.
var ErrInUse = errors.New("in use by another run")

// Lock holds a directory until the returned file is closed or the process ends, however it ends.
func Lock(dir string) (*os.File, error) {
	file, err := os.Open(dir)
	if err != nil {
		return nil, err
	}
	if err := unix.Flock(int(file.Fd()), unix.LOCK_EX|unix.LOCK_NB); err != nil {
		file.Close()
		if errors.Is(err, unix.EWOULDBLOCK) {
			err = ErrInUse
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
	for {
		path, err := os.MkdirTemp(temp, prefix)
		if err != nil {
			return nil, fmt.Errorf("no room for scratch files (set TMPDIR to a writable folder with free space): %w", err)
		}
		lock, err := Lock(path)
		if err == nil {
			if _, err = os.Stat(path); err == nil {
				return &Dir{Path: path, lock: lock}, nil
			}
			lock.Close()
		}
		// Another run's sweep can take the directory between its making and its locking.
		if !errors.Is(err, ErrInUse) && !errors.Is(err, os.ErrNotExist) {
			return nil, err
		}
	}
}

func sweep(temp string) {
	paths, _ := filepath.Glob(filepath.Join(temp, prefix+"*"))
	for _, path := range paths {
		info, err := os.Lstat(path)
		if err != nil || !info.IsDir() || int(info.Sys().(*syscall.Stat_t).Uid) != os.Geteuid() {
			continue
		}
		if lock, err := Lock(path); err == nil {
			os.RemoveAll(path)
			lock.Close()
		}
	}
}

// Close removes the directory.
func (d *Dir) Close() error { return errors.Join(os.RemoveAll(d.Path), d.lock.Close()) }
