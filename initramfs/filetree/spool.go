package filetree

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"

	"github.com/clonecheck/clonecheck/internal/sparse"
)

// Spool is a scratch file for contents that lie in no file of the host. Nodes need the file after Close.
type Spool struct {
	file        *os.File
	size, limit int64
	chunk       []byte
}

// NewSpool makes a file in dir that takes at most limit bytes.
func NewSpool(dir string, limit int64) (*Spool, error) {
	file, err := os.CreateTemp(dir, "contents-")
	if err != nil {
		return nil, err
	}
	return &Spool{file: file, limit: limit, chunk: make([]byte, sparse.ChunkSize)}, nil
}

// Close closes the file.
func (s *Spool) Close() error { return s.file.Close() }

// store leaves holes for long runs of zeros, so that a sparse file stays one.
func (s *Spool) store(ctx context.Context, contents io.Reader, size int64) (Extent, error) {
	if size > s.limit-s.size {
		return Extent{}, tooLarge(s.limit)
	}
	stored := Extent{s.file.Name(), s.size, size}
	_, err := sparse.WriteAt(ctx, s.file, s.size, contents, s.chunk)
	switch failed, isOfFile := errors.AsType[*fs.PathError](err); {
	case ctx.Err() != nil:
		return Extent{}, context.Cause(ctx)
	case isOfFile && failed.Path == s.file.Name():
		return Extent{}, fmt.Errorf("%w; point TMPDIR at a folder with free space", err)
	case err != nil:
		return Extent{}, notWhole(err)
	}
	s.size += size
	return stored, nil
}
