package snapshot

import (
	"context"
	"fmt"

	"github.com/clonecheck/clonecheck/vmm/internal/guestmem"
)

// CheckMemory fails if the memory file does not match the state's checksum. It reads the file only if that
// may have changed since this user last wrote or verified it.
func (s *Snapshot) CheckMemory(ctx context.Context) error {
	if now, ok := stampOf(s.MemoryFile); ok && recall(now, s.State.Memory) {
		return nil
	}
	return s.verify(ctx)
}

// VerifyMemory is CheckMemory, but always reads all of the file. So it also finds a disk's own damage.
func (s *Snapshot) VerifyMemory() error { return s.verify(context.Background()) }

// Verify reads all of the memory and of the disk.
func (s *Snapshot) Verify() error {
	if err := s.VerifyMemory(); err != nil {
		return err
	}
	return s.verifyDisk(context.Background())
}

func (s *Snapshot) verify(ctx context.Context) error {
	// The stamp is taken first: a change during the reading must void it.
	before, settled := settleShared(s.MemoryFile)
	memory, err := guestmem.MapFile(s.MemoryFile, s.State.Memory.Bytes)
	if err != nil {
		return err
	}
	defer memory.Close()
	_, checksum, err := scanPages(ctx, memory)
	if err != nil {
		return err
	}
	found := Memory{Bytes: s.State.Memory.Bytes, Checksum: checksum}
	if settled {
		// A wrong checksum is remembered too, so that it replaces an earlier verdict.
		remember(before, found)
	}
	if found != s.State.Memory {
		return fmt.Errorf("%s is corrupt: its checksum is %s, not %s", s.MemoryFile.Name(), checksum, s.State.Memory.Checksum)
	}
	return nil
}
