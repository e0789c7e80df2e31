// Package sparse reads and copies files without filling their holes.
package sparse

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"
)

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
			return copyFile(path, copied)
		default:
			// Without AT_SYMLINK_FOLLOW, this makes another name for a link or a socket itself.
			return os.Link(path, copied)
		}
	})
}

func copyFile(from, to string) error {
	source, err := os.Open(from)
	if err != nil {
		return err
	}
	defer source.Close()
	return Overlay(to, source)
}

// Walk visits all of a file but its holes, a megabyte at a time.
func Walk(file *os.File, visit func(offset int64, data []byte) error) error {
	buffer := make([]byte, 1<<20)
	for at := int64(0); ; {
		start, err := file.Seek(at, unix.SEEK_DATA)
		if errors.Is(err, unix.ENXIO) {
			return nil
		}
		end, holeErr := file.Seek(start, unix.SEEK_HOLE)
		if err := errors.Join(err, holeErr); err != nil {
			return err
		}
		for at = start; at < end; {
			n, err := file.ReadAt(buffer[:min(end-at, int64(len(buffer)))], at)
			if err == nil {
				err = visit(at, buffer[:n])
			}
			if err != nil {
				return err
			}
			at += int64(n)
		}
	}
}
