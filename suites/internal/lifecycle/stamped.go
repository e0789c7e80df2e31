package lifecycle

import (
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/clonecheck/clonecheck/guestagent/probe"
	"github.com/clonecheck/clonecheck/harness"
	"github.com/clonecheck/clonecheck/harness/adapter"
	"github.com/clonecheck/clonecheck/suites/internal/inject"
	"github.com/clonecheck/clonecheck/suites/internal/resources"
	"github.com/clonecheck/clonecheck/suites/rig"
)

var (
	brokenSnapshot = harness.Critical("A capture reports success, and its clones crash or have lost data.")
	earlierLost    = harness.Critical("A capture that fails destroys the snapshot that was at its destination.")
)

// stamped is a guest with a known pattern in its memory, by which its snapshots are judged.
type stamped struct {
	*rig.VM
	template *rig.Snapshot
	stamps   probe.Stamps
	// controlled says that runControl has passed.
	controlled bool
}

const (
	stampedPages = 2048
	// dirtiedPages lets the pattern last for the longest sweep.
	dirtiedPages = 16
)

// stamp fills a guest that is like the template's.
func stamp(template *rig.Snapshot, vm *rig.VM) *stamped {
	s := &stamped{VM: vm, template: template, stamps: probe.Stamps{Rest: 1, Head: 2}}
	rig.Ask(vm, probe.FillMemory, probe.Fill{Key: s.stamps.Rest, Pages: stampedPages})
	return s
}

func stampedSource(template *rig.Snapshot) *stamped {
	return stamp(template, template.Source(rig.RestoreRequest{}))
}

// dirty changes pages that it never changes again, so a VMM that forgets one write gets no second chance.
func (s *stamped) dirty() {
	rig.Ask(s.VM, probe.FillMemory, probe.Fill{Key: s.stamps.Head, From: s.stamps.Pages, Pages: dirtiedPages})
	s.stamps.Pages += dirtiedPages
}

// snapshotAt is what a capture has made at path.
func (s *stamped) snapshotAt(path string) *rig.Snapshot {
	return (&rig.Snapshot{Path: path, Guest: s.Guest}).For(s.T)
}

// flawOf says what is wrong with a guest that should have the stamps. It is empty if nothing is.
func flawOf(vm *rig.VM, want probe.Stamps) string {
	timeout := vm.T.Patience(6 * time.Second)
	wrong, err := rig.TryAskRunning(vm, timeout, probe.CheckMemory, want)
	if wrong > 0 {
		return fmt.Sprintf("%d of its %d stamped pages differ", wrong, stampedPages)
	}
	if err == nil {
		_, err = rig.TryAskRunning(vm, timeout, probe.Work, 1)
	}
	if errors.Is(err, probe.ErrFailed) {
		return fmt.Sprintf("the guest's probe has lost its state (%v)", err)
	}
	if err != nil {
		return fmt.Sprintf("the guest does not answer (%v), and the VM is %s", err, vm.Status().State)
	}
	return ""
}

// tryClone restores the snapshot at path, and returns what is wrong with the clone, and whether it was refused.
func (s *stamped) tryClone(path string) (flaw string, refused bool) {
	clone, failure := s.snapshotAt(path).Attempt(rig.RestoreRequest{SkipRepair: true})
	defer clone.Destroy()
	if failure != nil {
		return "the restore fails: " + harness.Clip(failure, 400), failure.Refused
	}
	return flawOf(clone, s.stamps), false
}

func checkFlawless(checker harness.Checker, what, flaw string) bool {
	const flawless = "a guest that runs, with all its memory"
	if flaw == "" {
		return checker.Check(what, true, flawless, flawless)
	}
	return checker.Check(what, false, flawless, flaw)
}

// checkWhole checks the snapshot that has just been made at path.
func (s *stamped) checkWhole(what, path string) bool {
	flaw, _ := s.tryClone(path)
	if flaw != "" {
		s.runControl()
	}
	return checkFlawless(s.T.Risking(brokenSnapshot), what+": a clone", flaw)
}

// runControl ends the case if a capture with nothing out of the ordinary is no better, which breaks another requirement.
func (s *stamped) runControl() {
	if s.controlled {
		return
	}
	s.controlled = true
	defer s.T.Examine(s.T.Examine(""))
	t, control := s.T, stampedSource(s.template)
	control.dirty()
	path := control.Snapshot(rig.Capture{Last: true}).Path
	if flaw, _ := control.tryClone(path); flaw != "" {
		requirement := rig.Liveness
		if control.From != nil {
			requirement = rig.SecondGeneration
		}
		t.Must(checkFlawless(t.For(requirement), "an ordinary capture: a clone", flaw))
	}
	t.Try(os.RemoveAll(path))
}

// checkUnharmed checks that a guest has lived through a capture with all its memory.
func (s *stamped) checkUnharmed(what string) bool {
	checker := s.T.Risking(inject.SourceLost)
	return checkFlawless(checker, what+": the source", flawOf(s.VM, s.stamps)) && s.CheckWorking(checker, what)
}

// checkRetry captures the guest at a free path after a failure, and checks what that has made.
func (s *stamped) checkRetry(what, path string) bool {
	t, what := s.T, what+", then a retry"
	s.dirty()
	failure := rig.Failure(t, inject.CaptureTo(s.VM, path))
	if failure != nil {
		s.runControl()
	}
	checker := t.Risking(harness.Major("After one capture has failed, the guest cannot be captured any more.")).FromAdapter()
	return checker.Check(what, failure == nil, "success", rig.Describe(failure)) && s.checkWhole(what, path)
}

// contents has a digest of each file that a VMM has made.
type contents map[string]string

func contentsOf(t *harness.T, root string) contents {
	files := contents{}
	if _, err := os.Lstat(root); err == nil {
		resources.WalkFiles(t, root, func(path string, size int64) {
			if filepath.Base(path) != adapter.OwnFile {
				files[path] = fmt.Sprint(size, " ", digestTree(t, path))
			}
		})
	}
	return files
}

// checkKept checks that each file beneath root is as it was.
func (before contents) checkKept(t *harness.T, what, root string) bool {
	var changed []string
	now := contentsOf(t, root)
	for _, path := range slices.Sorted(maps.Keys(before)) {
		if now[path] != before[path] {
			changed = append(changed, filepath.Base(path))
		}
	}
	return harness.None(t.Risking(earlierLost).FromHost(), what+": earlier files that have changed", changed)
}
