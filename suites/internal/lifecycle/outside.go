package lifecycle

import (
	"cmp"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/clonecheck/clonecheck/guestagent/probe"
	"github.com/clonecheck/clonecheck/harness"
	"github.com/clonecheck/clonecheck/harness/adapter"
	"github.com/clonecheck/clonecheck/harness/observer"
	"github.com/clonecheck/clonecheck/suites/rig"
)

// settle is how long something is given that should have happened already.
const settle = 250 * time.Millisecond

// mostHangs ends a sweep from outside, which would otherwise spend the case's time on time-outs.
const mostHangs = 3

// sampleKinds returns the calls to fail, in their order. Of too many it takes the last and then the first of each
// name, so that no kind of call is left out for a common one. Those two are usually for different VPs.
func sampleKinds(calls []observer.Call) []observer.Call {
	if len(calls) <= mostSwept {
		return calls
	}
	first, last := map[string]int{}, map[string]int{}
	for i, call := range calls {
		if _, seen := first[call.Name]; !seen {
			first[call.Name] = i
		}
		last[call.Name] = i
	}
	chosen := map[int]bool{}
	for _, at := range last {
		chosen[at] = true
	}
	// From the end, where the calls that start the VPs are.
	for i, call := range slices.Backward(calls) {
		if len(chosen) < mostSwept && first[call.Name] == i {
			chosen[i] = true
		}
	}
	var sample []observer.Call
	for i, call := range calls {
		if chosen[i] {
			sample = append(sample, call)
		}
	}
	return sample
}

func describeCall(call observer.Call) string {
	text := fmt.Sprint(call.Name, " number ", call.Nth)
	if call.VP != observer.NoVP {
		text += fmt.Sprint(" on VP ", call.VP)
	}
	return text
}

// sweepOutside fails calls in turn. Attempt says whether the call came, and whether the VMM then did right.
func sweepOutside(t *harness.T, calls []observer.Call, attempt func(what string, call observer.Call) (reached, right bool)) {
	sample, failed, hangs := sampleKinds(calls), 0, 0
	for i, call := range sample {
		began := time.Now()
		reached, right := attempt(describeCall(call), call)
		if !reached {
			continue
		}
		if failed++; !right && time.Since(began) > 2*patience(t) {
			hangs++
		}
		if hangs == mostHangs && i < len(sample)-1 {
			t.Unprovenf("that the calls after %s are handled: the VMM has hung for %d already", describeCall(call), hangs)
			break
		}
	}
	t.Notef("The observer failed %d of the operation's %d KVM calls, with %q.", failed, len(calls), observer.ErrInjected.Error())
	if failed == 0 {
		t.Unavailablef("none of the operation's %d KVM calls came again, so none could be failed", len(calls))
	}
}

// everyCall has the observer leave no call out.
var everyCall = observer.Host{Clocks: true}

// starting returns the calls that come before their VP has started.
func starting(record observer.Record) []observer.Call {
	return slices.DeleteFunc(slices.Clone(record.Calls), func(call observer.Call) bool { return call.Late })
}

// startJudge judges restores and resumes in which a call fails.
type startJudge struct {
	t *harness.T
	// named counts the failures whose cause the VMM named. Of the others, unnamed has what it said, and subjects the calls.
	named             int
	unnamed, subjects []string
}

// judge says whether the VMM did right. It may carry on after a call that only asks or configures, or that it repeats.
func (j *startJudge) judge(what string, call observer.Call, o *rig.Watched) bool {
	host := j.t.FromHost()
	lost := !o.Repeated && (call.Effect == observer.Loads || call.Effect == observer.Runs)
	// A VMM that has said that the VM runs may begin a VP with a run that exits at once. Its failure is a later one too.
	live := o.Live || o.Succeeded && call.Effect == observer.Runs
	var right bool
	switch {
	case live && (lost || o.Failure != nil):
		stopped := o.AllStop()
		if !stopped && o.Repeated && o.Failure == nil {
			return allWork(what, o.VM)
		}
		right = host.Check(what+": all VPs stop", stopped, "none in the guest", fmt.Sprint(o.Inside, " in the guest"))
	case o.Failure != nil:
		right = host.Check(what+": the VMM gives up", o.Ended() && len(o.Entered) == 0, "a failure, and no VP runs", o.Outcome())
	case lost:
		return host.Check(what+": the failure surfaces", false, "a failure, since the state was never loaded", o.Outcome())
	default:
		return allWork(what, o.VM)
	}
	// A VMM may log a VP's failure after the VPs have stopped.
	if right && rig.Eventually(j.t, j.t.Patience(settle), func() bool { return namesCall(o.Refresh(), call) }) {
		j.named++
	} else if right {
		j.unnamed = append(j.unnamed, fmt.Sprintf("%s: %.300q", what, o.Said()))
		j.subjects = append(j.subjects, call.Name+": the VMM names the cause")
	}
	return right
}

// vagueWords are those in a call's name that do not tell it from others.
var vagueWords = strings.Fields("KVM GET SET CREATE CHECK ENABLE HAS X86 USER STATE ADDR VM MP RUN")

// namesCall looks for the error, or for what the call is about. The error's number alone could be anything.
func namesCall(o *rig.Watched, call observer.Call) bool {
	words := slices.DeleteFunc(strings.Split(call.Name, "_"), func(word string) bool { return slices.Contains(vagueWords, word) })
	for _, form := range []string{"error %d", "errno %d", "code: %d", "(%d)"} {
		words = append(words, fmt.Sprintf(form, int(observer.ErrInjected)))
	}
	if call.Name == "KVM_SET_GSI_ROUTING" {
		words = append(words, "route")
	}
	if call.Name == "KVM_CHECK_EXTENSION" {
		// A VMM takes the failure for a missing capability.
		words = append(words, "capab", "KVM_CAP", "support", "require")
	}
	return o.Names(append(words, observer.ErrInjected.Error(), "EUCLEAN", call.Name, cmp.Or(call.Subject, call.Name))...)
}

// checkNamed is one check for the whole sweep, since a VMM tends to lose the cause of many calls in one place.
func (j *startJudge) checkNamed() {
	if failures := j.named + len(j.unnamed); failures > 0 {
		j.t.FromHost().Concerning(j.subjects...).Check(fmt.Sprintf("failures, of %d, whose cause the VMM does not name", failures), len(j.unnamed) == 0, "none",
			cmp.Or(strings.Join(j.unnamed, "; "), "none"))
	}
}

// allWork checks a VM that has carried on after a failed call.
func allWork(what string, vm *rig.VM) bool {
	worked, err := rig.TryAskFor(vm, 2*patience(vm.T), probe.Work, 1)
	return vm.T.Check(what+": the VMM carries on, and VPs that run work", err == nil && len(worked) == pair.VPs, pair.VPs, rig.CountOrError(len(worked), err))
}

func restoreFaultsOutside(t *harness.T) {
	t.About(backendFailures)
	template, _ := pairTemplate(t)
	w := template.ObserveOn(everyCall)
	baseline, judge := template.Baseline(), startJudge{t: t}
	sweepOutside(t, starting(w.Control), func(what string, call observer.Call) (reached, right bool) {
		o := w.Restore(template, observer.Faults{Fail: &call})
		if !o.Reached() {
			w.End()
			o.VM.Destroy()
			return false, true
		}
		right = judge.judge(what, call, o)
		o.VM.Destroy()
		if !o.AdapterExited() {
			baseline.CheckNothingLeft(what, o.VM)
		}
		return true, right
	})
	judge.checkNamed()
	rig.During(t, rig.NothingLeft, func() { w.Restore(template, observer.Faults{}).CheckRestored("after the sweep") })
}

func resumeFaultsOutside(t *harness.T) {
	template, _ := pairTemplate(t)
	w := template.ObserveOn(everyCall)
	vm := w.Clone(template)
	vm.Pause()
	control, judge := w.Resume(vm, observer.Faults{}), startJudge{t: t}
	control.Reached()
	rig.Ask(vm, probe.Work, 1)
	sweepOutside(t, starting(control.Refresh().Record), func(what string, call observer.Call) (reached, right bool) {
		vm.Pause()
		o := w.Resume(vm, observer.Faults{Fail: &call})
		if !o.Reached() {
			w.End()
			return false, true
		}
		right = judge.judge(what, call, o)
		// A VM that is sound serves for the next call too, since a new one costs more than all the rest.
		w.End()
		if !right || o.Live || call.Effect == observer.Runs || o.AdapterExited() || o.Failure != nil && t.Target.Resume(t.Context(), vm.Request(0)) != nil {
			vm.Destroy()
			vm = w.Clone(template)
		}
		return true, right
	})
	judge.checkNamed()
}

// watchCapture captures a VM. It returns the folder that is to hold the snapshot alone.
func watchCapture(w *rig.Watcher, source *rig.VM, faults observer.Faults) (*rig.Watched, string) {
	t := source.T
	parent := t.NewPath("capture")
	t.Try(os.Mkdir(parent, 0o700))
	source.Disconnect()
	request := adapter.SnapshotRequest{Request: source.Request(0), Path: filepath.Join(parent, "snapshot"), SkipPrepare: !t.Description.Has(adapter.Repair)}
	return w.Do(faults, func() (*rig.VM, error) { return source, t.Target.Snapshot(t.Context(), request) }), parent
}

func checkEmpty(t *harness.T, what, dir string) bool {
	if t.Description.HarnessTeardown {
		t.ProvidedByHarness()
	}
	entries, _ := os.ReadDir(dir)
	return harness.None(t.FromHost(), what+": files left", entries)
}

// runningSource returns a guest to capture, whose VPs have all started.
func runningSource(t *harness.T, w *rig.Watcher, template *rig.Snapshot) *rig.VM {
	if !t.Description.Has(adapter.CapturesClones) {
		return rig.Boot(t, pair)
	}
	return w.Clone(template)
}

func captureFaultsOutside(t *harness.T) {
	template, _ := pairTemplate(t)
	w := template.ObserveOn(everyCall)
	source := runningSource(t, w, template)
	control, dir := watchCapture(w, source, observer.Faults{})
	control.Reached()
	t.Try(os.RemoveAll(dir))
	// A run that fails stops the VM, which LIFE-1 judges.
	calls := slices.DeleteFunc(control.Calls, func(call observer.Call) bool { return call.Effect == observer.Runs })
	sweepOutside(t, calls, func(what string, call observer.Call) (reached, right bool) {
		o, dir := watchCapture(w, source, observer.Faults{Fail: &call})
		defer os.RemoveAll(dir)
		if w.End(); !o.Reached() {
			return false, true
		}
		right = checkCaptureSurvived(what, call, o, dir)
		if !right {
			source.Destroy()
			source = runningSource(t, w, template)
		}
		return true, right
	})
}

func checkCaptureSurvived(what string, call observer.Call, o *rig.Watched, dir string) bool {
	t := o.VM.T
	host := t.FromHost()
	switch {
	case o.Failure == nil && !o.Repeated && call.Effect == observer.Saves:
		return host.Check(what+": the capture fails", false, "a failure, since the state was never saved", "success")
	case o.Failure == nil:
	case !host.Check(what+": the capture ends", o.Ended(), "a failure", fmt.Sprintf("%.400s", o.Failure)) || !checkEmpty(t, what, dir):
		return false
	case o.AdapterExited() || o.VM.Status().State != adapter.Running:
		// The guest must be silent too, so that this does not rest on the adapter's word.
		if _, err := rig.TryAskFor(o.VM, t.Patience(settle), probe.Connections, rig.None); err != nil {
			return t.Check(what+": the source runs on", false, "a guest that answers", fmt.Sprintf("none; the VMM said %.400q", o.Said()))
		}
	}
	return o.VM.CheckWorkingAs(t.Checker, what)
}

// undoFailsOutside fails a call in the middle of each operation, and every call after it.
func undoFailsOutside(t *harness.T) {
	template, _ := pairTemplate(t)
	t.About(backendFailures)
	w := template.ObserveOn(everyCall)
	baseline := template.Baseline()
	middle := func(calls []observer.Call, effect observer.Effect) *observer.Call {
		calls = slices.DeleteFunc(calls, func(call observer.Call) bool { return call.Effect != effect || call.Nth > 1 })
		if len(calls) == 0 {
			t.Unavailablef("the observer saw no call that %s state", effect)
		}
		return &calls[len(calls)/2]
	}
	mustReach := func(o *rig.Watched) {
		if !o.Reached() {
			t.Unavailablef("the call to fail did not come again")
		}
	}

	o := w.Restore(template, observer.Faults{Fail: middle(starting(w.Control), observer.Loads), KeepFailing: true})
	mustReach(o)
	t.Must(t.FromHost().Check("a restore: the VMM gives up", o.AllStop() && o.Ended(), "a failure, and no VP runs on", o.Outcome()))
	w.End()
	if o.VM.Destroy(); !o.AdapterExited() {
		baseline.CheckNothingLeft("a restore", o.VM)
	}

	if !canUndoCaptures(t) {
		return
	}
	source := runningSource(t, w, template)
	control, dir := watchCapture(w, source, observer.Faults{})
	control.Reached()
	t.Try(os.RemoveAll(dir))
	o, dir = watchCapture(w, source, observer.Faults{Fail: middle(control.Calls, observer.Saves), KeepFailing: true})
	mustReach(o)
	t.Must(t.FromHost().Check("a capture: the VMM gives up", o.AllStop() && o.Ended(), "a failure, and no VP runs on", o.Outcome()))
	checkEmpty(t, "a capture", dir)
	w.End()
	t.Unprovenf("that both errors are reported: from outside, the undo's calls cannot be told from the capture's")
}
