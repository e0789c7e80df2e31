// Package sysgenid supplies the counter of restores that AWS-LC maps and watches. Linux never got a driver for it,
// and a plain file serves as well.
package sysgenid

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io/fs"
	"os"

	"golang.org/x/sys/unix"
)

// Path is where libraries look for the counter.
const Path = "/dev/sysgenid"

// Create leaves a counter that exists alone, and does without one on a read-only /dev.
func Create(path string) error {
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o644)
	if errors.Is(err, fs.ErrExist) || errors.Is(err, unix.EROFS) {
		return nil
	}
	if err != nil {
		return err
	}
	// The agent's umask must not hide it from other users.
	return errors.Join(file.Chmod(0o644), file.Truncate(4), file.Close())
}

// Advance adds one in place, where mappings see it. The device of a patched kernel counts by itself.
func Advance(path string) error {
	if info, err := os.Stat(path); errors.Is(err, fs.ErrNotExist) || err == nil && !info.Mode().IsRegular() {
		return nil
	}
	file, err := os.OpenFile(path, os.O_RDWR, 0)
	if err != nil {
		return err
	}
	var count uint32
	if err := binary.Read(file, binary.NativeEndian, &count); err != nil {
		return errors.Join(fmt.Errorf("reading %s: %w", path, err), file.Close())
	}
	_, err = file.WriteAt(binary.NativeEndian.AppendUint32(nil, count+1), 0)
	return errors.Join(err, file.Close())
}
