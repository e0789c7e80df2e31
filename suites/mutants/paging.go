package mutants

import (
	"context"
	"crypto/rand"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/clonecheck/clonecheck/harness/adapter"
	"github.com/clonecheck/clonecheck/internal/sparse"
)

// The in-tree VMM maps a snapshot's memory, which the kernel then loads on demand. These mutants claim that it has a
// page server. That serves a copy of the file, so that they decide what follows when the snapshot's own is cut short.

func claiming(capability adapter.Capability) func(*target) {
	return func(a *target) {
		a.describe = func(d *adapter.Description) { d.Capabilities = append(d.Capabilities, capability) }
	}
}

// pagedClone is a clone's snapshot, and the copy that it runs on.
type pagedClone struct{ original, served string }

// servingPages calls failed, at a request for a clone's status or its end, if its snapshot has lost its memory.
func servingPages(failed func(ctx context.Context, inner adapter.Target, r adapter.Request, memory string, ending bool)) func(*target) {
	return func(a *target) {
		claiming(adapter.OnDemandMemory)(a)
		var clones sync.Map
		a.editRestore(func(_ context.Context, r *adapter.RestoreRequest) {
			// The case that fails a page server has no handshake, and the others need no copy.
			if clone := (pagedClone{r.Snapshot, r.Snapshot + "." + rand.Text()}); r.SkipRepair && sparse.CopyTree(clone.original, clone.served) == nil {
				clones.Store(r.VM, clone)
				r.Snapshot = clone.served
			}
		})
		look := func(ctx context.Context, r adapter.Request, ending bool) {
			if stored, ok := clones.Load(r.VM); ok {
				clone := stored.(pagedClone)
				if info, err := os.Stat(filepath.Join(clone.original, "memory")); err == nil && info.Size() == 0 {
					failed(ctx, a.Target, r, filepath.Join(clone.served, "memory"), ending)
				}
			}
		}
		a.status = func(ctx context.Context, r adapter.Request) (adapter.Status, error) {
			look(ctx, r, false)
			return a.Target.Status(ctx, r)
		}
		a.destroy = func(ctx context.Context, r adapter.Request) error {
			look(ctx, r, true)
			clones.Delete(r.VM)
			return a.Target.Destroy(ctx, r)
		}
	}
}

func waitForPages(ctx context.Context, inner adapter.Target, r adapter.Request, _ string, _ bool) {
	_ = inner.Pause(ctx, r) // The clone may be paused already.
}

// serveZeros punches out the stamped pages, which the clone has not written and so still shares with the file.
func serveZeros(_ context.Context, _ adapter.Target, _ adapter.Request, memory string, _ bool) {
	file, err := os.OpenFile(memory, os.O_RDWR, 0)
	if err != nil {
		return
	}
	defer file.Close()
	_ = sparse.Walk(file, func(offset int64, data []byte) error { // The mutant then survives, which the self-test reports.
		for page := range slices.Chunk(data, pageSize) {
			if isStamped(page) {
				_ = unix.Fallocate(int(file.Fd()), unix.FALLOC_FL_PUNCH_HOLE|unix.FALLOC_FL_KEEP_SIZE, offset, pageSize)
			}
			offset += pageSize
		}
		return nil
	})
}

var pagingMutants = []Mutant{
	{
		ID: "lazy-clone-saved-empty", Title: "The capture of a clone omits pages that it has not loaded yet",
		Requirements: of("MEM-1"), Aim: of("mem/on-demand"), Also: of("LIFE-3"),
		target: claiming(adapter.OnDemandMemory), vm: restoring(omittingUntouchedPages),
	},
	{
		ID: "zeros-without-page-server", Title: "When its page server fails, a clone reads zeros",
		Requirements: of("MEM-1"), Aim: of("mem/page-server-fails"),
		target: servingPages(serveZeros),
	},
	{
		ID: "stuck-without-page-server", Title: "A clone that waits for a page takes long to destroy",
		Requirements: of("MEM-1"), Aim: of("mem/page-server-fails"),
		target: servingPages(func(ctx context.Context, inner adapter.Target, r adapter.Request, memory string, ending bool) {
			if waitForPages(ctx, inner, r, memory, ending); ending {
				time.Sleep(12 * time.Second)
			}
		}),
	},
	{
		ID: "waits-for-page-server", Title: "When its page server fails, a clone waits", Kind: Conforming,
		Requirements: of("MEM-1"), Aim: of("mem/on-demand", "mem/page-server-fails"),
		target: servingPages(waitForPages),
	},
}
