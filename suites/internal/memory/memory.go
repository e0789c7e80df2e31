// Package memory has the cases for memory that is loaded on demand, and for diff snapshots.
package memory

import (
	"fmt"
	"time"

	"github.com/clonecheck/clonecheck/guestagent/probe"
	"github.com/clonecheck/clonecheck/harness"
	"github.com/clonecheck/clonecheck/harness/adapter"
	"github.com/clonecheck/clonecheck/internal/lazy"
	"github.com/clonecheck/clonecheck/suites/rig"
)

const (
	onDemand = "MEM-1"
	diffs    = "MEM-2"
)

// Cases lists the group's cases.
var Cases = []harness.Case{
	{
		ID: "mem/on-demand", Title: "A clone that loads its memory on demand has all of it, and so has a clone of it that never touched it",
		Requirements: []string{onDemand}, Needs: []adapter.Capability{adapter.OnDemandMemory}, Run: loadedOnDemand,
	},
	{
		ID: "mem/page-server-fails", Title: "A clone whose page server fails never reads a wrong page, and can be destroyed",
		Requirements: []string{onDemand}, Needs: []adapter.Capability{adapter.OnDemandMemory}, Run: pageServerFails,
	},
	{
		ID: "mem/diff-chain", Title: "Each link of a chain of diffs has its source's memory, also where a clone carries the chain on",
		Requirements: []string{diffs}, Needs: chains, Run: diffChain,
	},
	{
		ID: "mem/diff-high-memory", Title: "A diff has the pages above 4 GiB",
		Requirements: []string{diffs}, Needs: chains, Long: true, Run: diffHighMemory,
	},
	{
		ID: "mem/diff-vsock", Title: "A diff has the pages that only the vsock device wrote",
		Requirements: []string{diffs}, Needs: append([]adapter.Capability{adapter.CapturesClones}, chains...), Run: diffVsock,
	},
	{
		ID: "mem/diff-disk", Title: "A diff has the pages that only the disk wrote",
		Requirements: []string{diffs}, Needs: append([]adapter.Capability{adapter.HasDisk}, chains...), Run: diffDisk,
	},
	{
		ID: "mem/diff-after-failure", Title: "A diff that follows a failed one has the pages of both",
		Requirements: []string{diffs}, Needs: chains, Run: diffAfterFailure,
	},
}

var chains = []adapter.Capability{adapter.DiffSnapshots, adapter.SourceSurvives}

// crash matches what Linux, its virtio rings and Go print when they meet memory that makes no sense.
var crash = lazy.Regexp(`(Oops:|general protection fault|segfault at|invalid opcode|Attempted to kill init|is not a head!|fatal error:|SIGSEGV|SIGILL).{0,100}`)

// reading asks a guest how many of its pages are wrong.
type reading func(*rig.VM) (int, error)

// smallRead is the time on hardware that a guest is given to read a few megabytes.
const smallRead = 4 * time.Second

func asking[Argument any](timeout time.Duration, op probe.Op[Argument, int], argument Argument) reading {
	return func(vm *rig.VM) (int, error) {
		// A guest that says it has crashed need not be waited for.
		var err error
		crashed := false
		rig.Eventually(vm.T, vm.T.Patience(time.Second), func() bool {
			_, err = rig.TryAskFor(vm, vm.T.Patience(200*time.Millisecond), probe.Connections, rig.None)
			crashed = err != nil && (crash().MatchString(vm.Console()) || vm.Status().State == adapter.Stopped)
			return err == nil || crashed
		})
		if crashed {
			return 0, err
		}
		return rig.TryAskRunning(vm, vm.T.Patience(timeout), op, argument)
	}
}

func stamps(want probe.Stamps) reading { return asking(smallRead, probe.CheckMemory, want) }

const allRight = "0 wrong pages"

// inspect restores a snapshot, and says what the clone's memory is like. Lost pages may as well crash a guest, so
// that is an answer too.
func inspect(s *rig.Snapshot, read reading) (clone *rig.VM, found string) {
	clone, failure := s.Attempt(rig.RestoreRequest{})
	if failure != nil {
		return clone, fmt.Sprintf("the restore failed: %v", failure)
	}
	wrong, err := read(clone)
	if err != nil {
		found = fmt.Sprintf("no answer: %v", err)
		if stopped := clone.Status().Error; stopped != nil {
			found += fmt.Sprintf("; %v", stopped)
		}
		return clone, found + "; " + clone.DescribeConsole()
	}
	return clone, fmt.Sprintf("%d wrong pages", wrong)
}
