// Package regular opens the files that a user names, which may be anything.
package regular

import (
	"errors"
	"fmt"
	"os"

	"golang.org/x/sys/unix"
)

// Open returns a regular file and its size. It does not block, as a plain open of a FIFO would.
func Open(path string) (*os.File, int64, error) {
	file, err := os.OpenFile(path, os.O_RDONLY|unix.O_NONBLOCK, 0)
	if err != nil {
		return nil, 0, err
	}
	info, err := file.Stat()
	if err == nil && !info.Mode().IsRegular() {
		err = fmt.Errorf("%s is not a regular file", path)
	}
	if err != nil {
		_ = file.Close()
		return nil, 0, err
	}
	return file, info.Size(), nil
}

// CreateUnnamed returns a private file on dir's file system, which goes with its last descriptor.
func CreateUnnamed(dir string) (*os.File, error) {
	file, err := os.OpenFile(dir, os.O_RDWR|unix.O_TMPFILE, 0o600)
	if errors.Is(err, unix.EOPNOTSUPP) {
		if file, err = os.CreateTemp(dir, ".clonecheck-unnamed-"); err == nil {
			err = os.Remove(file.Name())
		}
	}
	return file, err
}
