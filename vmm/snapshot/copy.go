package snapshot

import (
	"context"
	"fmt"

	"github.com/clonecheck/clonecheck/vmm/internal/guestmem"
)

// CopyTo writes the snapshot as the new directory dir, on any file system, as safely as a capture would.
// A file that does not match its checksum is not copied.
func (s *Snapshot) CopyTo(ctx context.Context, dir string) error {
	memory, err := guestmem.MapFile(s.MemoryFile, s.State.Memory.Bytes)
	if err != nil {
		return err
	}
	defer memory.Close()
	draft, err := NewDraft(dir)
	if err != nil {
		return err
	}
	defer draft.Close()
	if err := draft.WriteMemory(ctx, memory); err != nil {
		return err
	}
	if draft.info != s.State.Memory {
		return fmt.Errorf("%s is corrupt: it does not match its checksum", s.MemoryFile.Name())
	}
	if s.disk != nil {
		err := draft.WriteDisk(ctx, s.disk)
		if err := s.judgeDisk(draft.diskInfo, err); err != nil {
			return err
		}
	}
	return draft.Publish(&s.State)
}
