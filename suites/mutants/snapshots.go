package mutants

import (
	"bytes"
	"context"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"sync"

	"github.com/cespare/xxhash/v2"

	"github.com/clonecheck/clonecheck/harness/adapter"
	"github.com/clonecheck/clonecheck/vmm"
	"github.com/clonecheck/clonecheck/vmm/snapshot"
)

// lockedSnapshots holds the path of each snapshot that a restore has locked.
var lockedSnapshots sync.Map

// lockingUntilStart takes a lock as a restore begins, and holds it until the restore fails or its vCPUs start.
func lockingUntilStart(lock func(*machine) (unlock func(), err error)) func(*machine) {
	return restoring(func(m *machine) {
		unlock := func() {}
		m.onPhase = func(_ context.Context, phase vmm.Phase, run func() error) error {
			if phase == vmm.PhaseValidate {
				release, err := lock(m)
				if err != nil {
					return err
				}
				unlock = sync.OnceFunc(release)
			}
			err := run()
			if err != nil || phase == vmm.PhaseStart {
				unlock()
			}
			return err
		}
	})
}

// sharedDraws holds, for each snapshot, the draw of a restore that is still in progress.
var sharedDraws sync.Map

// sharingDraw has restores that overlap use the draw of the first of them.
func sharingDraw(source func(*machine) *vmm.Source) func(*machine) {
	return restoring(func(m *machine) {
		m.wrapSource(source(m), func(drawn []byte, n int, err error) (int, error) {
			if err == nil && n == len(drawn) {
				first, _ := sharedDraws.LoadOrStore(m.Snapshot, bytes.Clone(drawn))
				copy(drawn, first.([]byte))
			}
			return n, err
		})
		m.afterEach(func(phase vmm.Phase, err error) {
			if err != nil || phase == vmm.PhaseCommit || phase == vmm.PhaseStart && m.Restore.SkipRepair {
				sharedDraws.Delete(m.Snapshot)
			}
		})
	})
}

// failingTogether cancels the other restores of a snapshot when one of them fails.
func failingTogether(a *target) {
	var inProgress sync.Map // from a VM's name to its snapshot
	a.restore = func(ctx context.Context, r adapter.RestoreRequest) (adapter.RestoreResult, error) {
		inProgress.Store(r.VM, r.Snapshot)
		result, err := a.Target.Restore(ctx, r)
		inProgress.Delete(r.VM)
		for name, from := range inProgress.Range {
			if err != nil && from == r.Snapshot {
				_ = a.Cancel(ctx, adapter.Request{VM: name.(string)})
			}
		}
		return result, err
	}
}

// trustMemory gets the restore past the checksum, by giving it a state with that of the memory as it is now.
func (m *machine) trustMemory() {
	file, err := os.Open(filepath.Join(m.Snapshot, "memory"))
	if err != nil {
		return
	}
	defer file.Close()
	hash := xxhash.New()
	var page, zeros [pageSize]byte
	for offset := uint64(0); ; offset += pageSize {
		if _, err := io.ReadFull(file, page[:]); err != nil {
			break
		}
		if page != zeros {
			_, _ = hash.Write(binary.LittleEndian.AppendUint64(nil, offset))
			_, _ = hash.Write(page[:])
		}
	}
	m.rewrite(func(s *snapshot.State) { s.Memory.Checksum = fmt.Sprintf("%016x", hash.Sum64()) })
}

// paddingMemory takes zeros for the rest of a memory file that is cut short, or for all of one that is missing.
func paddingMemory(missing bool) func(*machine) {
	return func(m *machine) {
		if m.Restore == nil || m.saved != nil {
			return
		}
		text, _ := os.ReadFile(filepath.Join(m.Snapshot, "state"))
		_, body, _ := bytes.Cut(text, []byte("\n"))
		var state snapshot.State
		path := filepath.Join(m.Snapshot, "memory")
		if _, err := os.Stat(path); (err != nil) != missing || json.Unmarshal(body, &state) != nil {
			return
		}
		if file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE, 0o600); err == nil {
			_ = errors.Join(file.Truncate(int64(state.Memory.Bytes)), file.Close())
			m.trustMemory()
		}
	}
}

func ignoringChecksum(m *machine) {
	if saved, err := snapshot.Open(m.Snapshot); err == nil {
		defer saved.Close()
		if saved.CheckMemory(context.Background()) != nil {
			m.trustMemory()
		}
	}
}

var snapshotMutants = []Mutant{
	{
		ID: "snapshot-locked", Title: "A restore holds an exclusive lock on its snapshot until its VPs start",
		Requirements: of("LIFE-6"), Aim: of("life/restores-at-once"),
		vm: lockingUntilStart(func(m *machine) (func(), error) {
			if _, locked := lockedSnapshots.LoadOrStore(m.Snapshot, true); locked {
				return nil, errors.New("the snapshot is in use")
			}
			return func() { lockedSnapshots.Delete(m.Snapshot) }, nil
		}),
	},
	{
		ID: "overlap-shares-id", Title: "Restores that overlap get one generation ID", Requirements: of("LIFE-6"), Aim: of("life/restores-at-once"),
		Also: of("GEN-1"),
		vm:   sharingDraw(func(m *machine) *vmm.Source { return &m.Options.Generations }),
	},
	{
		ID: "overlap-shares-seed", Title: "Restores that overlap get one seed", Requirements: of("LIFE-6"), Aim: of("life/restores-at-once"),
		Also: of("ENT-1"),
		vm:   sharingDraw(func(m *machine) *vmm.Source { return &m.Restore.Entropy }),
	},
	{
		ID: "failure-ends-siblings", Title: "A restore that fails takes the others of its snapshot with it",
		Requirements: of("LIFE-6"), Aim: of("life/one-restore-fails"),
		target: failingTogether,
	},
	{
		ID: "memory-size-unchecked", Title: "The size of the memory file is not checked", Requirements: of("LIFE-7"), Aim: of("life/damaged-snapshot"),
		vm: paddingMemory(false),
	},
	{
		ID: "memory-file-created", Title: "A memory file that is missing is created", Requirements: of("LIFE-7"), Aim: of("life/damaged-snapshot"),
		vm: paddingMemory(true),
	},
	{
		ID: "memory-unverified", Title: "The memory's checksum is not compared", Requirements: of("LIFE-7"), Aim: of("life/changed-snapshot"),
		vm: restoring(ignoringChecksum),
	},
}
