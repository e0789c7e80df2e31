package lab

import (
	"context"
	"encoding/binary"
	"encoding/json"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"github.com/clonecheck/clonecheck/internal/sparse"
)

// entry announces one file, folder or link of a copy. The first is called "."; a result ends them.
type entry struct {
	Path   []byte // bytes, because JSON would mangle a name that is not UTF-8
	Mode   fs.FileMode
	Size   int64
	Target []byte
}

// CopyIn copies a file or folder to labPath, keeping holes, permissions and the links in a folder.
// It makes labPath's parents, replaces files and merges folders. Sockets and devices are left out.
func (l *Lab) CopyIn(ctx context.Context, hostPath, labPath string) error {
	err := l.call(ctx, request{Op: opCopyIn, Path: labPath}, func(s *stream) error {
		if err := sendTree(s, hostPath); err != nil {
			return err
		}
		s.sendResult(nil)
		return s.result()
	})
	if err != nil {
		return fmt.Errorf("copy %s into the lab: %w", hostPath, err)
	}
	return nil
}

// CopyOut is CopyIn the other way. Nothing is written outside hostPath, no file is left half
// written, and a failed write on the host can be told by errors.Is, such as with syscall.ENOSPC.
// It replaces no file but one at hostPath itself: a folder that holds one of its names is fs.ErrExist.
func (l *Lab) CopyOut(ctx context.Context, labPath, hostPath string) error {
	err := l.call(ctx, request{Op: opCopyOut, Path: labPath}, func(s *stream) error {
		return receiveTree(s, hostPath, false)
	})
	if err != nil {
		return fmt.Errorf("copy %s out of the lab: %w", labPath, err)
	}
	return nil
}

func serveCopyIn(s *stream, path string) {
	s.sendResult(receiveTree(s, path, true))
	// After a failure the host is still sending, and reads the result only when it has finished.
	_, _ = io.Copy(io.Discard, s.conn)
}

func serveCopyOut(s *stream, path string) {
	go func() {
		// The host sends nothing more, so this returns when it gives up.
		_, _, _ = s.receive()
		s.interrupt()
	}()
	s.sendResult(sendTree(s, path))
}

func sendTree(s *stream, top string) error {
	top, err := filepath.EvalSymlinks(top)
	if err != nil {
		return err
	}
	return filepath.Walk(top, func(path string, info fs.FileInfo, err error) error {
		if err != nil {
			return err
		}
		relative, err := filepath.Rel(top, path)
		if err != nil {
			return err
		}
		e := entry{Path: []byte(relative), Mode: info.Mode(), Size: info.Size()}
		switch info.Mode().Type() {
		case 0:
			return sendFile(s, path, e)
		case fs.ModeDir:
			return s.sendJSON(frameEntry, e)
		case fs.ModeSymlink:
			target, err := os.Readlink(path)
			if err != nil {
				return err
			}
			e.Target = []byte(target)
			return s.sendJSON(frameEntry, e)
		}
		if path == top {
			return fmt.Errorf("%s is neither a file nor a folder", top)
		}
		return nil
	})
}

// sendFile sends only the ranges that hold data.
func sendFile(s *stream, path string, e entry) error {
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	defer file.Close()
	if err := s.sendJSON(frameEntry, e); err != nil || e.Size == 0 {
		return err
	}
	return sparse.Walk(file, func(offset int64, data []byte) error {
		// A file that grows meanwhile is cut at the size that was announced.
		for chunk := range slices.Chunk(data[:min(int64(len(data)), max(e.Size-offset, 0))], chunkSize) {
			if err := s.send(frameData, append(binary.BigEndian.AppendUint64(nil, uint64(offset)), chunk...)); err != nil {
				return err
			}
			offset += int64(len(chunk))
		}
		return nil
	})
}

func receiveTree(s *stream, destination string, merge bool) error {
	r := &receiver{destination: filepath.Clean(destination), merge: merge}
	defer r.close()
	for {
		kind, payload, err := s.receive()
		if err != nil {
			return err
		}
		switch kind {
		case frameEntry:
			var e entry
			if err = json.Unmarshal(payload, &e); err == nil {
				err = r.begin(e)
			}
		case frameData:
			err = r.write(payload)
		default:
			if _, err := decodeResult(kind, payload); err != nil {
				return err
			}
			return r.finish()
		}
		if err != nil {
			return err
		}
	}
}
