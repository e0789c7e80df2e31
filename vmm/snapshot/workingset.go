package snapshot

import (
	"encoding/binary"
	"fmt"
	"io"
	"os"
	"path/filepath"

	"github.com/cespare/xxhash/v2"

	"github.com/clonecheck/clonecheck/vmm/internal/guestmem"
	"github.com/clonecheck/clonecheck/vmm/internal/regular"
)

// Working sets are kept in the user's cache, like the memo, so a snapshot never changes. Each has one of a fixed number
// of files. A file holds a checksum, the number of written extents, and then each extent's first page and page count.
// The checksum covers the snapshot's own, so a file that is torn or taken by another snapshot matches nothing.
const (
	workingSetDir   = "working-sets"
	workingSetFiles = 1024
	// A larger set would slow a restore, and cost each clone memory that only the first may have needed.
	maxSetExtents, maxSetWritten = 1 << 13, 64 << 20
)

// WorkingSet returns the pages that an earlier clone with this many VPs used until it was ready.
func (s *State) WorkingSet(vps int) (guestmem.WorkingSet, bool) {
	key, path, err := s.workingSetFile(vps)
	if err != nil {
		return guestmem.WorkingSet{}, false
	}
	file, size, err := regular.Open(path)
	if err != nil {
		return guestmem.WorkingSet{}, false
	}
	defer file.Close()
	raw := make([]byte, min(size, 12+2*8*maxSetExtents))
	if _, err := io.ReadFull(file, raw); err != nil {
		return guestmem.WorkingSet{}, false
	}
	return decodeWorkingSet(raw, key, s.Memory.Bytes)
}

// KeepWorkingSet stores a set for WorkingSet.
func (s *State) KeepWorkingSet(vps int, set guestmem.WorkingSet) error {
	key, path, err := s.workingSetFile(vps)
	if err != nil {
		return err
	}
	if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
		return err
	}
	return os.WriteFile(path, encodeWorkingSet(set, key), 0o600)
}

func (s *State) workingSetFile(vps int) (key uint64, path string, err error) {
	key = xxhash.Sum64(fmt.Append(nil, s.Memory, vps))
	path, err = cachePath(filepath.Join(workingSetDir, fmt.Sprint(key%workingSetFiles)))
	return key, path, err
}

func encodeWorkingSet(set guestmem.WorkingSet, key uint64) []byte {
	var written uint64
	for _, extent := range set.Written {
		written += extent.Length
	}
	if written > maxSetWritten || max(len(set.Written), len(set.Mapped)) > maxSetExtents {
		// An empty set still spares later clones the recording.
		set = guestmem.WorkingSet{}
	}
	body := binary.LittleEndian.AppendUint32(nil, uint32(len(set.Written)))
	for _, extents := range [][]guestmem.Extent{set.Written, set.Mapped} {
		for _, extent := range extents {
			body = binary.LittleEndian.AppendUint32(body, uint32(extent.Offset/pageSize))
			body = binary.LittleEndian.AppendUint32(body, uint32(extent.Length/pageSize))
		}
	}
	return append(binary.LittleEndian.AppendUint64(nil, key^xxhash.Sum64(body)), body...)
}

func decodeWorkingSet(raw []byte, key, memoryBytes uint64) (guestmem.WorkingSet, bool) {
	if len(raw) < 12 || len(raw)%8 != 4 || binary.LittleEndian.Uint64(raw) != key^xxhash.Sum64(raw[8:]) {
		return guestmem.WorkingSet{}, false
	}
	extents := make([]guestmem.Extent, 0, len(raw)/8)
	for rest := raw[12:]; len(rest) > 0; rest = rest[8:] {
		extent := guestmem.Extent{
			Offset: uint64(binary.LittleEndian.Uint32(rest)) * pageSize, Length: uint64(binary.LittleEndian.Uint32(rest[4:])) * pageSize,
		}
		if extent.Offset+extent.Length > memoryBytes {
			return guestmem.WorkingSet{}, false
		}
		extents = append(extents, extent)
	}
	written := int(binary.LittleEndian.Uint32(raw[8:]))
	if written > len(extents) {
		return guestmem.WorkingSet{}, false
	}
	return guestmem.WorkingSet{Written: extents[:written], Mapped: extents[written:]}, true
}
