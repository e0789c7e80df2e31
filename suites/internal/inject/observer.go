package inject

import (
	"cmp"
	"fmt"
	"os"
	"reflect"
	"slices"
	"strings"
	"time"

	"github.com/clonecheck/clonecheck/guestagent/probe"
	"github.com/clonecheck/clonecheck/harness"
	"github.com/clonecheck/clonecheck/harness/adapter"
	"github.com/clonecheck/clonecheck/harness/observer"
	"github.com/clonecheck/clonecheck/reports"
	"github.com/clonecheck/clonecheck/suites/rig"
)

// outside injects faults into the VMM's KVM ioctls, with the observer. None of its checks has the adapter as its
// source, so their basis is "observed".
type outside struct {
	t        *harness.T
	snapshot *rig.Snapshot
	watcher  *rig.Watcher
	host     observer.Host
	baseline *rig.ResourceUsage
	// captures says that the baseline allows for captures.
	captures bool
	latest   *observed
	// gaveUp counts the failed calls that rightly ended a restore or a resume. Where the VMM did not name the cause,
	// unnamed has what it said, and subjects the call.
	gaveUp            int
	unnamed, subjects []string
}

// startObserver traces the clocks' ioctls only for a case that fails calls, since the delay can spoil their pairing.
func startObserver(s *rig.Snapshot, failsCalls bool) Injector {
	in := &outside{t: s.T, snapshot: s, host: observer.Host{Clocks: failsCalls}}
	var obstacle string
	if in.watcher, obstacle = s.TryObserve(in.host); in.watcher == nil {
		s.T.Unsupportedf(reports.LacksControl, "%s", obstacle)
	}
	if failsCalls {
		in.baseline = s.Baseline()
	}
	return in
}

func (in *outside) Clone() *rig.VM { return in.watcher.Clone(in.snapshot) }

func (in *outside) Source() *rig.VM {
	if !in.captures {
		in.captures, in.baseline = true, in.snapshot.CaptureBaseline()
	}
	if !in.t.Description.Has(adapter.CapturesClones) {
		return rig.Boot(in.t, in.snapshot.Guest)
	}
	return in.Clone()
}

func faultsFor(fault Fault) observer.Faults {
	call, _ := fault.call.(*observer.Call)
	return observer.Faults{Fail: call, KeepFailing: fault.Undo, SkewVP: fault.SkewVP}
}

// midway returns the middle one of an operation's calls with that effect. By then it has something to undo.
func (in *outside) midway(calls []observer.Call, effect observer.Effect) *observer.Call {
	calls = slices.DeleteFunc(slices.Clone(calls), func(call observer.Call) bool { return call.Effect != effect || call.Nth > 1 })
	if len(calls) == 0 {
		in.t.Unavailablef("the observer saw no call that %s state", effect)
	}
	return &calls[len(calls)/2]
}

func (in *outside) Restore(fault Fault) Trial {
	// A VMM may ask KVM about the host only once, so another host needs another process.
	if fault.Host.Clocks = in.host.Clocks; !reflect.DeepEqual(fault.Host, in.host) {
		in.host = fault.Host
		in.watcher.On(in.host)
	}
	if fault.Undo {
		fault.call = in.midway(beforeRunning(in.watcher.Control), observer.Loads)
	}
	return in.finish(restore, fault, in.watcher.Restore(in.snapshot, faultsFor(fault)))
}

func (in *outside) Resume(vm *rig.VM, fault Fault) Trial {
	vm.Pause()
	watched := in.watcher.Resume(vm, faultsFor(fault))
	if fault.call == (countCalls{}) && !watched.Reached() {
		// Once every vCPU has worked, the record has all the calls that start them.
		rig.Ask(vm, probe.Work, 1)
		watched.Refresh()
	}
	return in.finish(resume, fault, watched)
}

func (in *outside) Capture(vm *rig.VM, fault Fault) Trial {
	t := in.t
	if fault.Undo {
		control := in.Capture(vm, Fault{call: countCalls{}})
		t.Try(os.RemoveAll(control.Path))
		fault.call = in.midway(in.latest.watched.Calls, observer.Saves)
	}
	path := Destination(t)
	trial := in.finish(capture, fault, in.watcher.Do(faultsFor(fault), func() (*rig.VM, error) { return vm, CaptureTo(vm, path) }))
	trial.Path = path
	return trial
}

// CheckNothingLeft has nothing to judge if the adapter has exited: the harness has then killed all that it left.
func (in *outside) CheckNothingLeft(what string, ended *rig.VM) {
	if !in.latest.watched.AdapterExited {
		in.baseline.CheckNothingLeft(what, ended)
	}
}

func (in *outside) VPs() []int { return slices.Sorted(slices.Values(in.watcher.Control.Entered)) }

func (in *outside) CanHide(msr uint32) bool { return slices.Contains(in.watcher.Control.MSRs, msr) }

func (*outside) Traces() bool { return true }

// observed is the Judge of an operation that the observer has watched.
type observed struct {
	Result
	*outside
	operation operation
	watched   *rig.Watched
	call      *observer.Call
}

func (in *outside) finish(operation operation, fault Fault, watched *rig.Watched) Trial {
	o := &observed{outside: in, operation: operation, watched: watched, call: faultsFor(fault).Fail}
	in.latest = o
	o.Result = Result{VM: watched.VM, Failure: watched.Failure, Hit: watched.Skewed, ReadBack: watched.ReadBack}
	if fault.call != nil {
		if o.Hit = watched.Reached(); !o.Hit {
			in.watcher.End() // Otherwise a later operation could make the call.
		}
	}
	if call := o.call; call != nil {
		o.Call = fmt.Sprint(call.Title(), " number ", call.Nth)
		if call.VP != observer.NoVP {
			o.Call += fmt.Sprint(" on VP ", call.VP)
		}
	}
	return Trial{&o.Result, o}
}

func (o *observed) CheckRefused(what string, reason Reason) {
	o.watched.CheckRefused(what, reason.Words...)
	o.VM.Destroy()
}

func (o *observed) CheckRestored(what string) *rig.VM {
	t, what := o.t, what+": the restore works"
	if o.Failure != nil {
		t.Must(t.FromHost().Check(what, false, "success", o.watched.Outcome()))
	}
	_, err := rig.TryAsk(o.VM, probe.Connections, rig.None)
	t.Must(t.Check(what, err == nil, "a guest that answers", cmp.Or[any](err, "a guest that answers")))
	return o.VM
}

// graceTimeout is how long to wait, on idle hardware, for something that should have happened already.
const graceTimeout = 250 * time.Millisecond

// sampleKinds returns the calls to fail, in their order. Of too many it takes the last and then the first of each
// title, so that no kind of call is left out for a common one. Those two are usually for different vCPUs.
func sampleKinds(calls []observer.Call) []observer.Call {
	if len(calls) <= mostSwept {
		return calls
	}
	first, last := map[string]int{}, map[string]int{}
	for i, call := range calls {
		if _, seen := first[call.Title()]; !seen {
			first[call.Title()] = i
		}
		last[call.Title()] = i
	}
	chosen := map[int]bool{}
	for _, at := range last {
		chosen[at] = true
	}
	// From the end, where the calls that start the vCPUs are.
	for i, call := range slices.Backward(calls) {
		if len(chosen) < mostSwept && first[call.Title()] == i {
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

// beforeRunning returns the calls that come before the first KVM_RUN of their vCPU has entered the guest.
func beforeRunning(record observer.Record) []observer.Call {
	return slices.DeleteFunc(slices.Clone(record.Calls), func(call observer.Call) bool { return call.Late })
}

// allCalls returns the calls of an operation without a fault, of which a sweep fails a sample.
func (o *observed) allCalls() []observer.Call {
	switch o.operation {
	case restore:
		// Only the first restore of the adapter's process has the calls that a VMM makes once.
		return beforeRunning(o.watcher.Control)
	case resume:
		return beforeRunning(o.watched.Record)
	}
	// A KVM_RUN that fails stops the VM, which LIFE-1 judges.
	return slices.DeleteFunc(slices.Clone(o.watched.Calls), func(call observer.Call) bool { return call.Effect == observer.Runs })
}

func (o *observed) calls() (calls []any) {
	for _, call := range sampleKinds(o.allCalls()) {
		calls = append(calls, &call)
	}
	return calls
}

// checkSweep makes one check of all the causes, since a VMM tends to lose those of many calls in one place.
func (o *observed) checkSweep(hits int) {
	t, calls := o.t, len(o.allCalls())
	t.Notef("The observer failed %d of the operation's %d KVM calls, with %q.", hits, calls, observer.ErrInjected.Error())
	if hits == 0 {
		t.Unavailablef("none of the operation's %d KVM calls came again, so none could be failed", calls)
	}
	if o.gaveUp > 0 {
		t.Risking(rig.Wording).FromHost().Concerning(o.subjects...).Check(fmt.Sprintf("failures, of %d, whose cause the VMM does not name", o.gaveUp), len(o.unnamed) == 0, "none",
			cmp.Or(strings.Join(o.unnamed, "; "), "none"))
	}
}

func (o *observed) CheckHandled() (running bool) {
	t, w := o.t, o.watched
	if o.operation == capture {
		o.watcher.End()
		o.mishandled = !o.checkCapture()
		running = !o.mishandled
	} else {
		o.mishandled = !o.checkStart()
		o.watcher.End()
		// A sound VM serves for the next resume too, since a new one costs more than all the rest.
		running = o.operation == resume && !o.mishandled && !w.Live && o.call.Effect != observer.Runs && !w.AdapterExited &&
			(w.Failure == nil || t.Target.Resume(t.Context(), o.VM.Request(0)) == nil)
	}
	if !running {
		o.VM.Destroy()
	}
	return running
}

// checkStart checks a restore or a resume. The VMM may carry on after a call that only asks or configures, or that it repeats.
func (o *observed) checkStart() (passed bool) {
	t, w, what := o.t, o.watched, o.Call
	lost := !w.Repeated && (o.call.Effect == observer.Loads || o.call.Effect == observer.Runs)
	// After a VMM has said that the VM runs, it may begin a vCPU with a KVM_RUN under immediate_exit. That is a live call too.
	live := w.Live || w.Succeeded && o.call.Effect == observer.Runs
	switch {
	case live && (lost || w.Failure != nil):
		stopped := o.allStop()
		if !stopped && w.Repeated && w.Failure == nil {
			return o.checkAllWork()
		}
		passed = t.FromHost().Check(what+": all VPs stop", stopped, "none in the guest", fmt.Sprint(w.Inside, " in the guest"))
	case w.Failure != nil:
		passed = t.FromHost().Check(what+": the VMM gives up", w.Ended() && len(w.Entered) == 0, "a failure, and no VP runs", w.Outcome())
	case lost && w.Adjusts:
		t.Risking(harness.Note("The VPs keep the TSCs that they were loaded with, which are only not made equal.")).
			FromHost().Check(what+": the failure of an adjustment surfaces", false, "a failure", w.Outcome())
		return o.checkAllWork()
	case lost:
		return t.FromHost().Check(what+": the failure surfaces", false, "a failure, since the state was never loaded", w.Outcome())
	default:
		return o.checkAllWork()
	}
	if !passed {
		return false
	}
	o.gaveUp++
	// A VMM may log a vCPU's failure after the vCPUs have stopped.
	if !rig.Eventually(t, t.Patience(graceTimeout), func() bool { return w.Refresh().Names(namesOf(*o.call)...) }) {
		o.unnamed = append(o.unnamed, fmt.Sprintf("%s: %.300q", what, w.Said()))
		o.subjects = append(o.subjects, o.call.Name+": the VMM names the cause")
	}
	return true
}

// allStop waits until no vCPU is in KVM_RUN, and none enters it again.
func (o *observed) allStop() bool {
	t, w := o.t, o.watched
	return rig.Eventually(t, rig.Teardown.Timeout(t), func() bool {
		before := w.Refresh().Record
		rig.Sleep(t, t.Patience(25*time.Millisecond))
		return before.Inside == 0 && w.Refresh().Inside == 0 && w.Entries == before.Entries
	})
}

// checkAllWork checks a VM that has carried on after a failed call.
func (o *observed) checkAllWork() bool {
	worked, err := rig.TryAskFor(o.VM, o.t.Patience(hangTimeout), probe.Work, 1)
	vps := o.VM.Guest.VPs
	return o.t.Check(o.Call+": the VMM carries on, and VPs that run work", err == nil && len(worked) == vps, vps, cmp.Or[any](err, len(worked)))
}

// vagueWords are those in a call's name that do not tell it from others.
var vagueWords = strings.Fields("KVM GET SET CREATE CHECK ENABLE HAS X86 USER STATE ADDR VM MP RUN")

// namesOf returns the words that name a failed call: its errno, or what it is about. The number alone could be anything.
func namesOf(call observer.Call) []string {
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
	words = append(words, strings.Fields(call.Part)...)
	return append(words, observer.ErrInjected.Error(), "EUCLEAN", call.Name, cmp.Or(call.Subject, call.Name))
}

// checkCapture checks that a capture fails if state was lost, leaves no file if it fails, and leaves its source running.
func (o *observed) checkCapture() (passed bool) {
	t, w, what := o.t, o.watched, o.Call
	if w.Ended() {
		checkNoSnapshot(t, what, o.Path)
	}
	switch {
	case w.Failure == nil && !w.Repeated && o.call.Effect == observer.Saves:
		return t.FromHost().Check(what+": the capture fails", false, "a failure, since the state was never saved", "success")
	case w.Failure == nil:
	case !t.FromHost().Check(what+": the capture ends", w.Ended(), "a failure", harness.Clip(w.Failure, 400)):
		return false
	case w.AdapterExited || o.VM.Status().State != adapter.Running:
		// The guest must be silent too, so that this does not rest on the adapter's word.
		if _, err := rig.TryAskFor(o.VM, t.Patience(graceTimeout), probe.Connections, rig.None); err != nil {
			return t.Check(what+": the source runs on", false, "a guest that answers", fmt.Sprintf("none; the VMM said %.400q", w.Said()))
		}
	}
	return o.VM.CheckWorking(t.Checker, what)
}

func (o *observed) CheckUndoFailed(what string) {
	t, w := o.t, o.watched
	if !o.Hit {
		t.Unavailablef("the call to fail did not come again")
	}
	t.Must(t.FromHost().Check(what+": the VMM gives up", o.allStop() && w.Ended(), "a failure, and no VP runs on", w.Outcome()))
	if o.operation == capture {
		checkNoSnapshot(t, what, o.Path)
		t.Unprovenf("that both errors are reported: from outside, the undo's calls cannot be told from the capture's")
	}
	o.watcher.End()
}
