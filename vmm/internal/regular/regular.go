// Package regular opens the files that a user names, which may be anything.
package regular

import (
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
