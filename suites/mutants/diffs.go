package mutants

import (
	"bytes"
	"context"
	"os"
	"path/filepath"
	"slices"
	"sync/atomic"

	"github.com/clonecheck/clonecheck/guestagent/probe"
	"github.com/clonecheck/clonecheck/harness/adapter"
	"github.com/clonecheck/clonecheck/vmm"
)

// The in-tree VMM has no diff snapshots. These mutants claim them, and save the memory that a diff would give once it is
// merged: a page that it lacks is as in its parent.

// diffRequest is the capture in progress.
type diffRequest struct {
	parent string
	// afterFailure says that the capture before it failed.
	afterFailure bool
}

var currentDiff atomic.Pointer[diffRequest]

func takingDiffs(a *target) {
	claiming(adapter.DiffSnapshots)(a)
	var failed atomic.Bool
	a.snapshot = func(ctx context.Context, r adapter.SnapshotRequest) error {
		currentDiff.Store(&diffRequest{r.Machine.Parent, failed.Load()})
		err := a.Target.Snapshot(ctx, r)
		failed.Store(err != nil)
		return err
	}
}

// diffPage is a page that has changed since a diff's parent.
type diffPage struct {
	diffRequest
	// high says that it lies above 4 GiB.
	high      bool
	now, then []byte
}

// diffLacking leaves the pages that lacks picks out of each diff.
func diffLacking(lacks func(diffPage) bool) func(*machine) {
	return func(m *machine) {
		var high []byte
		m.onMapMemory = func(address uint64, memory []byte) []byte {
			if address > 0 {
				high = memory
			}
			return memory
		}
		m.onPhase = func(_ context.Context, phase vmm.Phase, run func() error) error {
			request := currentDiff.Load()
			if phase != vmm.PhaseCapture || request.parent == "" {
				return run()
			}
			parent, err := os.Open(filepath.Join(request.parent, "memory"))
			if err != nil {
				return err
			}
			defer parent.Close()
			// Of a large guest, only the high memory is searched.
			memory, offset := m.low, 0
			if high != nil {
				memory, offset = high, len(m.low)
			}
			old := make([]byte, 1<<20)
			for block := range slices.Chunk(memory, len(old)) {
				if _, err := parent.ReadAt(old[:len(block)], int64(offset)); err != nil {
					return err
				}
				for at := 0; at < len(block); at += pageSize {
					page := diffPage{*request, high != nil, block[at:][:pageSize], old[at:][:pageSize]}
					if !bytes.Equal(page.now, page.then) && lacks(page) {
						defer copy(page.now, slices.Clone(page.now))
						copy(page.now, page.then)
					}
				}
				offset += len(block)
			}
			return run()
		}
	}
}

var diffMutants = []Mutant{
	{
		ID: "diff-misses-rewrites", Title: "A page that was saved once is not tracked again",
		Requirements: of("MEM-2"), Aim: of("mem/diff-chain", "mem/diff-disk"),
		target: takingDiffs, vm: diffLacking(func(p diffPage) bool { return isStamped(p.now) }),
	},
	{
		ID: "diff-skips-zeros", Title: "A diff has a hole for a page that was cleared",
		Requirements: of("MEM-2"), Aim: of("mem/diff-chain"),
		target: takingDiffs, vm: diffLacking(func(p diffPage) bool { return isStamped(p.then) && !isStamped(p.now) }),
	},
	{
		ID: "diff-misses-high-memory", Title: "A diff loses pages above 4 GiB",
		Requirements: of("MEM-2"), Aim: of("mem/diff-high-memory"),
		target: takingDiffs, vm: diffLacking(func(p diffPage) bool { return p.high && isStamped(p.now) }),
	},
	{
		ID: "diff-misses-vsock", Title: "A diff lacks the pages that the vsock device wrote",
		Requirements: of("MEM-2"), Aim: of("mem/diff-vsock"),
		target: takingDiffs, vm: diffLacking(func(p diffPage) bool { return bytes.Count(p.now, []byte(probe.UnreadMagic)) > 1 }),
	},
	{
		ID: "failed-diff-clears-log", Title: "A diff that fails forgets which pages were dirty",
		Requirements: of("MEM-2"), Aim: of("mem/diff-after-failure"),
		target: takingDiffs, vm: diffLacking(func(p diffPage) bool { return p.afterFailure && isStamped(p.now) }),
	},
	{
		ID: "whole-diffs", Title: "Each diff has all of the memory", Kind: Conforming,
		Requirements: of("MEM-2"), Aim: of("mem/diff-chain", "mem/diff-vsock", "mem/diff-disk", "mem/diff-after-failure"),
		target: takingDiffs,
	},
}
