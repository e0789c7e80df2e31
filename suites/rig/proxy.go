package rig

import (
	"cmp"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"strings"
	"syscall"
	"time"

	"github.com/clonecheck/clonecheck/guestagent/probe"
	"github.com/clonecheck/clonecheck/guestagent/protocol"
	"github.com/clonecheck/clonecheck/harness/adapter"
)

// TryTake takes the next frame that the handshake proxy holds. It returns nil if none came, or if the clone is gone.
func (vm *VM) TryTake(patience time.Duration) *probe.Frame {
	frame, _ := vm.take(patience)
	return frame
}

func (vm *VM) take(patience time.Duration) (*probe.Frame, error) {
	return askEarly(vm, patience+vm.T.Patience(15*time.Second), probe.ProxyTake, probe.Taking{Timeout: patience, Token: rand.Text()})
}

// askEarly asks a clone that may not have run yet. The operation must be safe to repeat, because a connection
// that is opened so early may be ended along with the source's.
func askEarly[Argument, Result any](vm *VM, patience time.Duration, op probe.Op[Argument, Result], argument Argument) (Result, error) {
	early := vm.probe == nil && !vm.restore.EndsWithin(0)
	result, err := TryAskFor(vm, patience, op, argument)
	if early && (errors.Is(err, io.EOF) || errors.Is(err, syscall.ECONNRESET) || errors.Is(err, syscall.EPIPE)) {
		return TryAskFor(vm, patience, op, argument)
	}
	return result, err
}

// Take takes the next frame, which must be of the given type. Another type, or a restore that succeeds without
// the frame, fails REP-1. If nothing comes for any other reason, LIFE-5 fails.
func (vm *VM) Take(want protocol.Type) probe.Frame {
	t := vm.T
	frame, err := vm.take(t.Patience(10 * time.Second))
	if frame != nil {
		if got := frame.Message().Type; got != want {
			t.Must(t.For(handshakeOrder).Check("the next message of the handshake", false, want, got))
		}
		return *frame
	}
	lost := fmt.Sprintf("%s: no %q passed the handshake proxy", vm.Name, want)
	if err := cmp.Or(vm.undelivered, err); err != nil {
		lost += fmt.Sprintf(" (%v)", err)
	}
	if !vm.restore.EndsWithin(t.Patience(250 * time.Millisecond)) {
		vm.Silentf("%s, and the restore goes on", lost)
	}
	switch failure := vm.restore.Wait(); {
	case failure == nil && err == nil:
		t.For(handshakeOrder).Failf("%s, but the restore succeeded", lost)
	case failure != nil && failure.Cause == adapter.CauseDeadline && vm.restore.Took() >= vm.deadline && vm.deadline > 0:
		// A slow guest and a silent one look the same here, so a restore without a deadline tells them apart.
		vm.from.Clone().Destroy()
		t.Brokenf("%s before the case's own deadline of %v, although a restore without one works", lost, vm.deadline)
	}
	vm.Silentf("%s, and the restore ended with %s", lost, Describe(vm.restore.Wait()))
	return probe.Frame{}
}

// Deliver passes a frame to the host or the agent. The frame may end the clone, so a failure is not reported.
func (vm *VM) Deliver(frame probe.Frame) { _, vm.undelivered = TryAsk(vm, probe.ProxyDeliver, frame) }

// Release passes frames on, and lets the rest of the handshake through.
func (vm *VM) Release(frames ...probe.Frame) { _, _ = TryAsk(vm, probe.ProxyRelease, frames) }

// letRepair lets the handshake of a proxied clone run by itself.
func (vm *VM) letRepair() {
	if vm.Guest.Proxied {
		_, vm.undelivered = askEarly(vm, vm.T.Patience(25*time.Second), probe.ProxyPass, None)
		vm.Disconnect() // So early a connection may still be ended.
	}
}

// Repair hands the agent a request, and returns its acknowledgement, which the host has not seen yet.
func (vm *VM) Repair(request probe.Frame) probe.Frame {
	vm.Deliver(request)
	return vm.Take(protocol.Repaired)
}

// Edited returns a frame with a changed message.
func Edited(frame probe.Frame, edit func(*protocol.Message)) probe.Frame {
	message := frame.Message()
	edit(&message)
	frame.Payload, _ = json.Marshal(message) // A Message always encodes.
	return frame
}

// CheckHeld checks that the workload of a clone has not run since the boundary, although it has work.
func (vm *VM) CheckHeld(when string, before Before) bool {
	runs := Ask(vm, probe.RunWorkload, vm.T.Patience(50*time.Millisecond))
	const form = "frozen: %t, runs since the boundary: %d"
	observed := fmt.Sprintf(form, vm.Look().Frozen, len(runs.Seen)-before.Runs)
	expected := fmt.Sprintf(form, true, 0)
	return vm.T.Check(when+": the workload is held", observed == expected, expected, observed)
}

// CheckWorkloadNeverRan checks that the console of a proxied clone, which has ended, has no mark of its workload.
func (vm *VM) CheckWorkloadNeverRan(what string) {
	ran := strings.Contains(vm.Console(), probe.WorkloadMark)
	vm.T.Check(what+": the workload never ran", !ran, "no mark on the console", map[bool]string{false: "none", true: "its mark"}[ran])
}

// FirstRun returns the first thing that the workload of a proxied clone did after the boundary.
func (vm *VM) FirstRun(before Before) probe.Observation {
	runs := vm.RunWorkload()
	if len(runs) <= before.Runs {
		vm.Silentf("the workload of %s has forgotten runs from before the boundary", vm.Name)
	}
	return runs[before.Runs]
}

// BeginTraced starts a restore of a proxied guest and returns the host's request, with the trace emptied.
func (s *Snapshot) BeginTraced(request RestoreRequest) (*VM, probe.Frame) {
	vm := s.Begin(request)
	frame := vm.Take(protocol.Repair)
	Ask(vm, probe.TakeTrace, None)
	return vm, frame
}
