package rig

import (
	"context"
	"reflect"
	"time"

	"github.com/clonecheck/clonecheck/guestagent/probe"
	"github.com/clonecheck/clonecheck/harness"
	"github.com/clonecheck/clonecheck/harness/adapter"
	"github.com/clonecheck/clonecheck/reports"
)

// Before is what the probe read in a source shortly before the boundary.
type Before struct {
	probe.View
	// Workload is the workload's last run.
	Workload probe.Observation
	// WorkloadSeed is the seed that had been left for the workload.
	WorkloadSeed []byte
}

// Before reads the guest, having the workload run once more.
func (vm *VM) Before() Before {
	runs := vm.RunWorkload()
	return Before{View: vm.Look(), Workload: runs[len(runs)-1], WorkloadSeed: Ask(vm, probe.ReadSeed, None)}
}

// Capture holds the options of VM.Snapshot. The zero value prepares the guest and lets the source carry on.
type Capture struct {
	// Unprepared leaves the handshake out. Its clones are restored without repair.
	Unprepared bool
	// Last destroys the source at the boundary.
	Last bool
	// Before, if set, stands in for a reading that the guest is now too busy or too paused to give.
	Before *Before
	// Connected leaves the connection to the probe open across the boundary.
	Connected bool
	// RunMarks has the guest write to its console across the boundary, so that CheckNoVPRan can observe a clone
	// that runs. The guest must not be paused.
	RunMarks bool
	// Path is the directory to create. Empty means one that is removed after the case.
	Path string
	// Timeout replaces the usual time, which suits a small guest.
	Timeout time.Duration
}

// Snapshot is a snapshot, with what is known of its source.
type Snapshot struct {
	Path   string
	Guest  Guest
	Before Before

	t          *harness.T
	unprepared bool
	runMarks   *runMarks
}

// Snapshot captures the VM.
func (vm *VM) Snapshot(capture Capture) *Snapshot {
	t := vm.T
	if vm.from != nil && !t.Description.Has(adapter.CapturesClones) {
		t.Unsupportedf(reports.LacksFeature, "the target disclaims %q", adapter.CapturesClones)
	}
	s := &Snapshot{Path: capture.Path, Guest: vm.Guest, t: t, unprepared: capture.Unprepared || !t.Description.Has(adapter.Repair)}
	if s.Path == "" {
		s.Path = t.NewPath("snapshot")
	}
	if capture.Before != nil {
		s.Before = *capture.Before
	} else {
		s.Before = vm.Before()
	}
	if capture.RunMarks {
		Ask(vm, probe.StartRunMarks, None)
		s.runMarks = &runMarks{original: *s}
	}
	if !capture.Connected {
		vm.Disconnect()
	}
	vm.must(Liveness, "capturing", t.Target.Snapshot(t.Context(), adapter.SnapshotRequest{
		Request: vm.Request(capture.Timeout), Path: s.Path, SkipPrepare: s.unprepared, StayPaused: capture.Last,
	}))
	if capture.Last {
		vm.Destroy()
	}
	return s
}

// For returns a snapshot that was prepared in another case or on another host, for use in t.
func (s *Snapshot) For(t *harness.T) *Snapshot {
	return &Snapshot{Path: s.Path, Guest: s.Guest, Before: s.Before, t: t, unprepared: s.unprepared || !t.Description.Has(adapter.Repair)}
}

// Altered returns a copy that the adapter has changed. The case must need adapter.AlterSnapshot.
func (s *Snapshot) Altered(alterations ...adapter.Alteration) *Snapshot {
	altered := *s
	altered.Path = s.t.NewPath("altered")
	s.t.Try(s.t.Target.Alter(s.t.Context(), adapter.AlterRequest{Snapshot: s.Path, Path: altered.Path, Alterations: alterations}))
	return &altered
}

// Operation is a call to the target that runs while the case goes on.
type Operation struct {
	Started time.Time
	// Ended is set once the call has returned.
	Ended time.Time

	t    *harness.T
	done chan struct{}
	err  error
}

// Go starts call on a goroutine of its own. The call must not use t.
func Go(t *harness.T, call func(context.Context) error) *Operation {
	op := &Operation{Started: time.Now(), t: t, done: make(chan struct{})}
	ctx := t.Context()
	go func() {
		defer close(op.done)
		op.err = call(ctx)
		op.Ended = time.Now()
	}()
	return op
}

// EndsWithin waits for at most patience, and says whether the operation has ended.
func (op *Operation) EndsWithin(patience time.Duration) bool {
	select {
	case <-op.done:
	case <-time.After(patience):
	}
	select {
	case <-op.done:
		return true
	default:
		return false
	}
}

// Wait returns the operation's failure, or nil.
func (op *Operation) Wait() *adapter.Error {
	<-op.done
	return Failure(op.t, op.err)
}

// Took is the length of an operation that has ended.
func (op *Operation) Took() time.Duration { return op.Ended.Sub(op.Started) }

// CheckEnds checks that the operation ends within a bound of from, and ends the case if it does not.
func (op *Operation) CheckEnds(what string, bound harness.Bound, from time.Time) {
	// An operation that has been given twice the bound has missed it, however busy the host is.
	ended := op.EndsWithin(time.Until(from.Add(2 * bound.Timeout(op.t))))
	took := time.Since(from)
	if ended {
		took = op.Ended.Sub(from)
	}
	op.t.Must(op.t.FromHost().Within(what, bound, took, from))
}

// Begin starts a restore. The request's VM, directory and snapshot are filled in.
func (s *Snapshot) Begin(request adapter.RestoreRequest) *VM {
	vm := newVM(s.t, "clone", s.Guest)
	vm.from, vm.crossed, vm.deadline = s, true, time.Duration(request.TimeoutMS)*time.Millisecond
	request.VM, request.Dir, request.Snapshot = vm.Name, vm.Dir, s.Path
	request.SkipRepair = request.SkipRepair || s.unprepared
	vm.Guest.Proxied = s.Guest.Proxied && !request.SkipRepair
	lost, lose := context.WithCancel(context.Background())
	s.t.Cleanup(lose)
	vm.lost = lost
	target := s.t.Target
	vm.restore = Go(s.t, func(ctx context.Context) (err error) {
		if vm.Result, err = target.Restore(ctx, request); err != nil {
			lose()
		}
		return err
	})
	return vm
}

// Restoring returns the operation that makes or made a clone. It is nil for a VM that was booted.
func (vm *VM) Restoring() *Operation { return vm.restore }

// Attempt runs a restore to its end, and returns the clone and the failure, which is nil after a success.
func (s *Snapshot) Attempt(request adapter.RestoreRequest) (*VM, *adapter.Error) {
	vm := s.Begin(request)
	vm.letRepair()
	return vm, vm.restore.Wait()
}

// Restore makes a clone. If that fails, LIFE-5 fails and the case ends.
func (s *Snapshot) Restore(request adapter.RestoreRequest) *VM {
	vm := s.Begin(request)
	vm.letRepair()
	vm.AwaitReady()
	return vm
}

// Clone is Restore with an empty request.
func (s *Snapshot) Clone() *VM { return s.Restore(adapter.RestoreRequest{}) }

// Raw is Restore without the repair handshake.
func (s *Snapshot) Raw() *VM { return s.Restore(adapter.RestoreRequest{SkipRepair: true}) }

// AwaitReady waits for a restore that Begin started. If it fails, LIFE-5 fails and the case ends.
func (vm *VM) AwaitReady() {
	if failure := vm.restore.Wait(); failure != nil {
		vm.explainHang(failure)
		vm.T.For(Liveness).FromAdapter().Failf("restoring %s failed: %v", vm.Name, failure)
	}
	vm.recordTimeline()
}

// CheckRestores checks a restore that the case's requirement promises to work, and returns the clone. A refusal
// fails that requirement, unless the request is out of the ordinary and a bare restore fails too. That fails LIFE-5,
// as does an ordinary restore that loses touch with its guest, and a clone whose workload does not run.
func (s *Snapshot) CheckRestores(what string, request adapter.RestoreRequest) *VM {
	return s.CheckRestoresAs(s.t.Checker, what, request)
}

// CheckRestoresAs is CheckRestores for the requirement of checker, such as NothingLeft for the restore that
// follows a failed one.
func (s *Snapshot) CheckRestoresAs(checker harness.Checker, what string, request adapter.RestoreRequest) *VM {
	what += ": the restore works"
	vm, failure := s.Attempt(request)
	if failure != nil {
		vm.explainHang(failure)
		if !reflect.ValueOf(request).IsZero() {
			s.Raw().Destroy()
		} else if failure.Cause == adapter.CauseGuest && !failure.Refused {
			checker = checker.For(Liveness)
		}
		s.t.Must(checker.FromAdapter().Check(what, false, "success", failure))
	}
	vm.recordTimeline()
	vm.RunWorkload()
	checker.Check(what, true, "success", "success, and the workload runs")
	return vm
}

// Describe returns the text of a failure, or "success" for nil.
func Describe(failure *adapter.Error) string {
	if failure == nil {
		return "success"
	}
	return failure.Error()
}
