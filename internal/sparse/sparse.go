// Package sparse reads and copies files without filling their holes.
package sparse

import (
	"bytes"
	"context"
	"errors"
	"io"
	"io/fs"
	"math"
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
	return Ranges(file, 0, math.MaxInt64, func(at, size int64) error {
		for end := at + size; at < end; {
			n, err := file.ReadAt(buffer[:min(end-at, int64(len(buffer)))], at)
			if err == nil {
				err = visit(at, buffer[:n])
			}
			if err != nil {
				return err
			}
			at += int64(n)
		}
		return nil
	})
}

// Ranges visits the parts of a file between two offsets that are no holes.
func Ranges(file *os.File, from, to int64, visit func(offset, size int64) error) error {
	for from < to {
		start, err := file.Seek(from, unix.SEEK_DATA)
		if errors.Is(err, unix.ENXIO) || start >= to {
			return nil
		}
		end, holeErr := file.Seek(start, unix.SEEK_HOLE)
		if err = errors.Join(err, holeErr); err == nil {
			err = visit(start, min(end, to)-start)
		}
		if err != nil {
			return err
		}
		from = end
	}
	return nil
}

// Save writes a stream to a new private file, with holes for long runs of zeros.
func Save(ctx context.Context, path string, stream io.Reader) error {
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	_, err = WriteAt(ctx, file, 0, stream, make([]byte, ChunkSize))
	return errors.Join(err, file.Close())
}

// ChunkSize is the length of the buffer of WriteAt, and so of the shortest hole.
const ChunkSize = 256 << 10

var hole [ChunkSize]byte

// WriteAt appends a stream to a file that ends at offset, and returns the number of bytes.
func WriteAt(ctx context.Context, file *os.File, offset int64, stream io.Reader, chunk []byte) (written int64, _ error) {
	for endsInHole := false; ctx.Err() == nil; {
		n, readErr := Fill(stream, chunk)
		if n > 0 {
			if endsInHole = bytes.Equal(chunk[:n], hole[:n]); !endsInHole {
				if _, err := file.WriteAt(chunk[:n], offset+written); err != nil {
					return written, err
				}
			}
		}
		switch written += int64(n); {
		case readErr == nil:
		case !errors.Is(readErr, io.EOF):
			return written, readErr
		case endsInHole:
			return written, file.Truncate(offset + written)
		default:
			return written, nil
		}
	}
	return written, context.Cause(ctx)
}

// Fill is io.ReadFull, except that it ends with io.EOF, and io.ErrUnexpectedEOF is always the reader's own.
func Fill(r io.Reader, p []byte) (n int, err error) {
	for n < len(p) && err == nil {
		var more int
		more, err = r.Read(p[n:])
		n += more
	}
	return n, err
}
