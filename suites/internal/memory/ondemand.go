package memory

import (
	"cmp"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/prometheus/procfs"
	"golang.org/x/sys/unix"

	"github.com/clonecheck/clonecheck/guestagent/probe"
	"github.com/clonecheck/clonecheck/harness"
	"github.com/clonecheck/clonecheck/harness/adapter"
	"github.com/clonecheck/clonecheck/internal/sparse"
	"github.com/clonecheck/clonecheck/suites/internal/resources"
	"github.com/clonecheck/clonecheck/suites/rig"
)

const patternKey = 1

// residentMiB is all the memory that the target's processes have mapped in.
func residentMiB(t *harness.T) int {
	var bytes uint64
	for _, process := range resources.Family(t) {
		if status, err := process.NewStatus(); err == nil {
			bytes += status.VmRSS + status.HugetlbPages
		}
	}
	return int(bytes >> 20)
}

func loadedOnDemand(t *harness.T) {
	source := rig.Boot(t, rig.Guest{VPs: 1})
	patternMiB := rig.Ask(source, probe.FillMemory, probe.Fill{Key: patternKey}).Pages >> 8
	// No handshake and no question delays the second capture, since a VMM may be loading pages in the background.
	first := source.Snapshot(rig.Capture{Unprepared: true, Last: true})
	var second *rig.Snapshot
	if t.Description.Has(adapter.CapturesClones) {
		idle := residentMiB(t)
		untouched := first.Clone()
		untouched.Pause()
		loaded := residentMiB(t) - idle
		second = untouched.Snapshot(rig.Capture{Unprepared: true, Last: true, Before: &first.Before})
		t.Notef("The pattern fills %d MiB. When its capture was asked for, the clone and its VMM had %d MiB in all.", patternMiB, loaded)
		if loaded > patternMiB*7/8 {
			t.Unprovenf("a capture of a clone that has not loaded its memory: the clone may have had all of it by then")
		}
	} else {
		t.Unprovenf("a capture of a clone that has not loaded its memory: the target cannot capture a clone")
	}

	read := asking(30*time.Second, probe.CheckMemory, probe.Stamps{Rest: patternKey})
	clone, found := inspect(first, read)
	t.Must(harness.Equal(t, "a clone", allRight, found))
	if clone.Destroy(); second != nil {
		t.Try(os.RemoveAll(first.Path))
		_, found = inspect(second, read)
		harness.Equal(t, "a clone of a clone that had not touched its memory", allRight, found)
	}
}

func pageServerFails(t *harness.T) {
	source := rig.Boot(t, rig.Guest{VPs: 1})
	lap := rig.Ask(source, probe.FillMemory, probe.Fill{Key: patternKey}).Pages / probe.WatchStride
	before := source.Before()
	rig.Ask(source, probe.WatchMemory, probe.Watch{Key: patternKey, Interval: t.Patience(10 * time.Millisecond)})
	snapshot := source.Snapshot(rig.Capture{Unprepared: true, Last: true, Before: &before})

	clone := watchingClone(snapshot)
	if pid := clone.Status().PageServerPID; pid != 0 {
		if pid == t.TargetPID || !slices.ContainsFunc(resources.Family(t), func(p procfs.Proc) bool { return p.PID == pid }) {
			t.Brokenf("the page server's process %d is not one that the adapter started", pid)
		}
		t.Try(unix.Kill(pid, unix.SIGKILL))
		checkStarved(clone, "a page server that is killed", lap)
		clone = watchingClone(snapshot)
	}
	// This also reaches a page server inside the VMM.
	largest := resources.LargestFile(t, snapshot.Path)
	if largest == "" {
		t.Unprovenf("a page server that cannot read: the target keeps nothing of a snapshot in its folder")
		return
	}
	// A VMM that ends a starved clone may let it run for a moment first, and one clone often does not show that.
	const tries = 8
	whole := t.NewPath("memory")
	t.Try(sparse.CopyTree(largest, whole))
	for try := 1; ; try++ {
		t.Try(os.Truncate(largest, 0))
		if ended := checkStarved(clone, "a page server that cannot read", lap); !ended || try == tries {
			return
		}
		t.Try(sparse.CopyTree(whole, largest))
		clone = watchingClone(snapshot)
	}
}

func readings(vm *rig.VM) int { return strings.Count(vm.Console(), probe.RightPage) }

// watchingClone returns a clone that has loaded all that probe.WatchMemory needs, but for the pattern.
func watchingClone(s *rig.Snapshot) *rig.VM {
	t, clone := s.T, s.Clone()
	if !rig.Eventually(t, t.Patience(15*time.Second), func() bool { return readings(clone) >= 3 || signOfWrongPage(clone) != "" }) {
		clone.Silentf("%s does not read its memory", clone.Name)
	}
	t.Must(checkNoWrongPage(t.Checker, clone, "before any failure"))
	return clone
}

func signOfWrongPage(vm *rig.VM) string {
	console := vm.Console()
	if strings.Contains(console, probe.WrongPage) {
		return "the guest has read a wrong page"
	}
	return crash().FindString(console)
}

func checkNoWrongPage(checker harness.Checker, vm *rig.VM, what string) bool {
	sign := signOfWrongPage(vm)
	return checker.Check(what+": wrong pages", sign == "", "none", cmp.Or(sign, "none"))
}

// checkStarved lets a clone whose page server has failed read on until it waits or ends, and then destroys it.
// It says whether the clone ended with no sign of a wrong page.
func checkStarved(clone *rig.VM, what string, lap int) (ended bool) {
	t := clone.T
	start := readings(clone)
	seen := start
	for signOfWrongPage(clone) == "" && seen < start+lap && clone.Status().State != adapter.Stopped &&
		rig.Eventually(t, t.Patience(time.Second), func() bool { return readings(clone) > seen || signOfWrongPage(clone) != "" }) {
		seen = readings(clone)
	}
	state := clone.Status().State
	t.Notef("With %s, the clone read %d more pages, and was then %s.", what, seen-start, state)

	began := time.Now()
	failure := rig.Failure(t, t.Target.Destroy(t.Context(), adapter.Request{VM: clone.Name}))
	took := time.Since(began)
	held := checkNoWrongPage(t.Risking(harness.Critical("When its page server fails, a clone runs on with memory that is not its own.")), clone, what)
	if held && seen >= start+lap {
		t.Unprovenf("%s: the clone never needed a page that it had not loaded", what)
	}
	stuck := t.Risking(harness.Minor("A clone whose page server has failed cannot be ended, and keeps its memory."))
	if failure != nil {
		stuck.FromAdapter().Failf("with %s, destroying the clone failed: %v", what, failure)
	}
	stuck.FromHost().Within(what+": the time to destroy the clone", rig.Teardown, took, began)
	return held && failure == nil && state == adapter.Stopped
}
