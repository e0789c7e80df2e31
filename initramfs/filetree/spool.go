package filetree

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"os"
)

// Spool is a scratch file for contents that lie in no file of the host. Nodes need the file after Close.
type Spool struct {
	file        *os.File
	size, limit int64
	chunk, hole []byte
}

// NewSpool makes a file in dir that takes at most limit bytes.
func NewSpool(dir string, limit int64) (*Spool, error) {
	const chunkSize = 256 << 10
	file, err := os.CreateTemp(dir, "contents-")
	if err != nil {
		return nil, err
	}
	return &Spool{file: file, limit: limit, chunk: make([]byte, chunkSize), hole: make([]byte, chunkSize)}, nil
}

// Close closes the file.
func (s *Spool) Close() error { return s.file.Close() }

// store leaves holes for long runs of zeros, so that a sparse file stays one.
func (s *Spool) store(ctx context.Context, contents io.Reader, size int64) (Extent, error) {
	if size > s.limit-s.size {
		return Extent{}, tooLarge(s.limit)
	}
	stored := Extent{s.file.Name(), s.size, size}
	for end := s.size + size; s.size < end; {
		part := s.chunk[:min(end-s.size, int64(len(s.chunk)))]
		_, err := io.ReadFull(contents, part)
		if ctx.Err() != nil {
			return Extent{}, context.Cause(ctx)
		} else if err != nil {
			return Extent{}, notWhole(err)
		}
		// The last part is always written, which gives the file its length.
		if s.size+int64(len(part)) == end || !bytes.Equal(part, s.hole) {
			if _, err := s.file.WriteAt(part, s.size); err != nil {
				return Extent{}, fmt.Errorf("%w; point TMPDIR at a folder with free space", err)
			}
		}
		s.size += int64(len(part))
	}
	return stored, nil
}
