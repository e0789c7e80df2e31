package rig

import (
	"context"
	"reflect"
	"time"

	"github.com/clonecheck/clonecheck/guestagent/probe"
	"github.com/clonecheck/clonecheck/harness"
	"github.com/clonecheck/clonecheck/harness/adapter"
)

// Begin starts a restore. The request's VM, directory and snapshot are filled in.
func (s *Snapshot) Begin(request adapter.RestoreRequest) *VM {
	hearing := hearingOf(s.T)
	hearing.needClones(s.T)
	vm := newVM(s.T, "clone", s.Guest)
	vm.hearing = hearing
	vm.From, vm.stake, vm.Timeout = s, s.stake, time.Duration(request.TimeoutMS)*time.Millisecond
	vm.ordinary = reflect.ValueOf(request).IsZero()
	request.VM, request.Dir, request.Snapshot = vm.Name, vm.Dir, s.Path
	request.Machine.Devices = vm.attachDevices()
	request.Machine.Parent = s.parent
	request.SkipRepair = request.SkipRepair || s.unprepared
	vm.Guest.Proxied = s.Guest.Proxied && !request.SkipRepair
	lost, lose := context.WithCancel(context.Background())
	s.T.Cleanup(lose)
	vm.lost = lost
	target := s.T.Target
	vm.Restoring = Go(s.T, func(ctx context.Context) (err error) {
		// Controls and the proxy can hold a restore up.
		if vm.ordinary && !s.Guest.Proxied && vm.silence > 0 {
			ctx = harness.HangsAfter(ctx, vm.silence)
		}
		if vm.Result, err = target.Restore(ctx, request); err != nil {
			lose()
		}
		return err
	})
	return vm
}

// Attempt runs a restore to its end, and returns the clone and the failure, which is nil after a success.
func (s *Snapshot) Attempt(request adapter.RestoreRequest) (*VM, *adapter.Error) {
	vm := s.Begin(request)
	vm.letRepair()
	return vm, vm.Restoring.Wait()
}

// Restore makes a clone. If that fails, the case ends as VM.Blame says.
func (s *Snapshot) Restore(request adapter.RestoreRequest) *VM {
	vm, _ := s.Attempt(request)
	vm.AwaitReady()
	return vm
}

// Clone is Restore with an empty request.
func (s *Snapshot) Clone() *VM { return s.Restore(adapter.RestoreRequest{}) }

// Raw is Restore without the repair handshake.
func (s *Snapshot) Raw() *VM { return s.Restore(adapter.RestoreRequest{SkipRepair: true}) }

// AwaitReady waits for a restore that Begin started. If it fails, the case ends as Blame says.
func (vm *VM) AwaitReady() {
	if failure := vm.Restoring.Wait(); failure != nil {
		vm.explainHang(failure)
		vm.Blame().FromAdapter().Failf("restoring %s failed: %v", vm.Name, failure)
	}
	vm.recordTimeline()
}

// CheckRestored waits for a restore that the case's requirement promises to work, and returns vm. A refusal
// fails that requirement, unless the request is out of the ordinary and a bare restore gives no live guest either. That fails LIFE-5,
// as does an ordinary restore that loses touch with its guest, and a clone whose workload does not run.
func (vm *VM) CheckRestored(what string) *VM {
	checker, what := vm.T.Checker, what+": the restore works"
	vm.letRepair()
	if failure := vm.Restoring.Wait(); failure != nil {
		vm.explainHang(failure)
		if !vm.ordinary {
			control := vm.From.Raw()
			control.Look()
			control.Destroy()
		} else if failure.Cause == adapter.CauseGuest && !failure.Refused {
			checker = vm.Blame()
		}
		vm.T.Must(checker.FromAdapter().Check(what, false, "success", failure))
	}
	vm.recordTimeline()
	vm.RunWorkload()
	checker.Check(what, true, "success", "success, and the workload runs")
	return vm
}

// letRepair lets the handshake of a proxied clone run by itself.
func (vm *VM) letRepair() {
	if vm.Guest.Proxied && !vm.passed {
		vm.passed = true
		_, vm.Undelivered = AskEarly(vm, vm.T.Patience(25*time.Second), probe.ProxyPass, None)
		vm.Disconnect() // So early a connection may still be ended.
	}
}
