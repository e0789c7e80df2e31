package snapshot

import (
	"bytes"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"

	"github.com/clonecheck/clonecheck/vmm/internal/regular"
)

// headerForm is the state file's first line. The JSON follows it.
const (
	headerStart = "clonecheck-snapshot "
	headerForm  = headerStart + "%d sha256:%s\n"
)

// Snapshot is an open snapshot whose state has been verified.
type Snapshot struct {
	State State
	// MemoryFile is open for reading and has the size that State gives.
	MemoryFile *os.File
	// disk is nil unless State has one.
	disk *os.File
}

// Open reads the snapshot in dir. It verifies the state's checksum and the sizes of the other files. CheckMemory
// and Verify verify their content.
func Open(dir string) (*Snapshot, error) {
	snapshot, err := open(dir)
	if err != nil {
		return nil, fmt.Errorf("snapshot %s: %w", dir, err)
	}
	return snapshot, nil
}

func open(dir string) (*Snapshot, error) {
	file, size, err := regular.Open(filepath.Join(dir, stateFile))
	if err != nil {
		return nil, fmt.Errorf("not a snapshot: %w", err)
	}
	defer file.Close()
	if size > maxStateBytes {
		return nil, fmt.Errorf("its state has %d bytes, over the limit of %d", size, maxStateBytes)
	}
	raw := make([]byte, size)
	if _, err := io.ReadFull(file, raw); err != nil {
		return nil, err
	}
	state, err := decode(raw)
	if err != nil {
		return nil, err
	}
	memory, size, err := regular.Open(filepath.Join(dir, memoryFile))
	if err != nil {
		return nil, err
	}
	if uint64(size) != state.Memory.Bytes {
		memory.Close()
		return nil, fmt.Errorf("its memory is truncated or padded: %d bytes in place of %d", size, state.Memory.Bytes)
	}
	keepAccessTime(memory)
	s := &Snapshot{State: *state, MemoryFile: memory}
	if err := s.openDisk(dir); err != nil {
		s.Close()
		return nil, err
	}
	return s, nil
}

func decode(raw []byte) (*State, error) {
	header, body, _ := bytes.Cut(raw, []byte("\n"))
	var format int
	var checksum string
	fields, _ := fmt.Sscanf(string(header)+"\n", headerForm, &format, &checksum)
	switch {
	case fields >= 1 && format > Format:
		return nil, fmt.Errorf("it has format %d, newer than this release's %d: upgrade clonecheck", format, Format)
	case fields < 2 || format < 1:
		return nil, errors.New("its state is corrupt: the first line is not a snapshot header")
	case checksum != digest(body):
		return nil, errors.New("its state is corrupt: the checksum does not match")
	}
	if err := checkSize(body); err != nil {
		return nil, err
	}
	var state State
	if err := json.Unmarshal(body, &state); err != nil {
		return nil, fmt.Errorf("its state is corrupt: %w", err)
	}
	if err := state.validate(); err != nil {
		return nil, fmt.Errorf("its state is invalid: %w", err)
	}
	return &state, nil
}

func encode(state *State) ([]byte, error) {
	body, err := json.Marshal(state)
	if err != nil {
		return nil, err
	}
	return append(fmt.Appendf(nil, headerForm, state.format(), digest(body)), body...), checkSize(body)
}

func checkSize(body []byte) error {
	if values := bytes.Count(body, []byte(",")); values > maxStateValues {
		return fmt.Errorf("its state has %d values, over the limit of %d", values, maxStateValues)
	}
	return nil
}

func digest(body []byte) string { return fmt.Sprintf("%x", sha256.Sum256(body)) }

// Close closes the files. Clones that map the memory are not affected.
func (s *Snapshot) Close() error { return closeFiles(s.MemoryFile, s.disk) }

func closeFiles(memory, disk *os.File) error {
	if disk == nil {
		return memory.Close()
	}
	return errors.Join(memory.Close(), disk.Close())
}

// SaveAs writes State, as it now is, as a new snapshot that shares this one's other files. Dir must be on
// the same file system.
func (s *Snapshot) SaveAs(dir string) error {
	return publish(filepath.Clean(dir), &s.State, func(partial string) error {
		if s.disk != nil {
			if err := os.Link(s.disk.Name(), filepath.Join(partial, DiskFile)); err != nil {
				return err
			}
		}
		return os.Link(s.MemoryFile.Name(), filepath.Join(partial, memoryFile))
	})
}
