// Package proxy drives the handshake proxy of a guest with rig.Guest.Proxied. A case takes each frame that the proxy
// holds, and delivers, edits or drops it.
package proxy

import (
	"cmp"
	"crypto/rand"
	"encoding/json"
	"fmt"
	"strings"
	"time"

	"github.com/clonecheck/clonecheck/guestagent/probe"
	"github.com/clonecheck/clonecheck/guestagent/protocol"
	"github.com/clonecheck/clonecheck/harness/adapter"
	"github.com/clonecheck/clonecheck/suites/rig"
)

// handshakeOrder is the requirement that the repair runs in order, with the workload frozen.
const handshakeOrder = "REP-1"

// TryTake takes the next frame that the handshake proxy holds. It returns nil if none came, or if the clone is gone.
func TryTake(vm *rig.VM, timeout time.Duration) *probe.Frame {
	frame, _ := take(vm, timeout)
	return frame
}

func take(vm *rig.VM, timeout time.Duration) (*probe.Frame, error) {
	return rig.AskEarly(vm, timeout+vm.T.Patience(15*time.Second), probe.ProxyTake, probe.Taking{Timeout: timeout, Token: rand.Text()})
}

// Take takes the next frame, which must be of the given type. Another type, or a restore that succeeds without
// the frame, fails REP-1. If nothing comes for any other reason, LIFE-5 fails.
func Take(vm *rig.VM, want protocol.Type) probe.Frame {
	t := vm.T
	frame, err := take(vm, t.Patience(10*time.Second))
	if frame != nil {
		if got := frame.Message().Type; got != want {
			t.Must(t.For(handshakeOrder).Check("the next message of the handshake", false, want, got))
		}
		return *frame
	}
	lost := fmt.Sprintf("%s: no %q passed the handshake proxy", vm.Name, want)
	if err := cmp.Or(vm.Undelivered, err); err != nil {
		lost += fmt.Sprintf(" (%v)", err)
	}
	if !vm.Restoring.EndsWithin(t.Patience(250 * time.Millisecond)) {
		vm.Silentf("%s, and the restore goes on", lost)
	}
	switch failure := vm.Restoring.Wait(); {
	case failure == nil && err == nil:
		t.For(handshakeOrder).Failf("%s, but the restore succeeded", lost)
	case failure != nil && failure.Cause == adapter.CauseDeadline && vm.Restoring.Took >= vm.Timeout && vm.Timeout > 0:
		// A slow guest and a silent one look the same here, so a restore without a deadline tells them apart.
		vm.From.Clone().Destroy()
		t.Brokenf("%s before the case's own deadline of %v, although a restore without one works", lost, vm.Timeout)
	}
	vm.Silentf("%s, and the restore ended with %s", lost, rig.Describe(vm.Restoring.Wait()))
	return probe.Frame{}
}

// Deliver passes a frame to the host or the agent. The frame may end the clone, so a failure is not reported.
func Deliver(vm *rig.VM, frame probe.Frame) {
	_, vm.Undelivered = rig.TryAsk(vm, probe.ProxyDeliver, frame)
}

// Release passes frames on, and lets the rest of the handshake through.
func Release(vm *rig.VM, frames ...probe.Frame) { _, _ = rig.TryAsk(vm, probe.ProxyRelease, frames) }

// Repair hands the agent a request, and returns its acknowledgement, which the host has not seen yet.
func Repair(vm *rig.VM, request probe.Frame) probe.Frame {
	Deliver(vm, request)
	return Take(vm, protocol.Repaired)
}

// Edited returns a frame with a changed message.
func Edited(frame probe.Frame, edit func(*protocol.Message)) probe.Frame {
	message := frame.Message()
	edit(&message)
	frame.Payload, _ = json.Marshal(message) // A Message always encodes.
	return frame
}

// CheckHeld checks that the workload of a clone has not run since the boundary, although it has work.
func CheckHeld(vm *rig.VM, when string, before rig.Before) bool {
	runs := rig.Ask(vm, probe.RunWorkload, vm.T.Patience(50*time.Millisecond))
	const form = "frozen: %t, runs since the boundary: %d"
	observed := fmt.Sprintf(form, vm.Look().Frozen, len(runs.Seen)-before.Runs)
	expected := fmt.Sprintf(form, true, 0)
	return vm.T.Check(when+": the workload is held", observed == expected, expected, observed)
}

// CheckWorkloadNeverRan checks that the console of a proxied clone, which has ended, has no mark of its workload.
func CheckWorkloadNeverRan(vm *rig.VM, what string) {
	ran := strings.Contains(vm.Console(), probe.WorkloadMark)
	vm.T.Check(what+": the workload never ran", !ran, "no mark on the console", map[bool]string{false: "none", true: "its mark"}[ran])
}

// FirstRun returns the first thing that the workload of a proxied clone did after the boundary.
func FirstRun(vm *rig.VM, before rig.Before) probe.Observation {
	runs := vm.RunWorkload()
	if len(runs) <= before.Runs {
		vm.Silentf("the workload of %s has forgotten runs from before the boundary", vm.Name)
	}
	return runs[before.Runs]
}

// Begin starts a restore of a proxied guest and returns the host's request, with the trace emptied.
func Begin(s *rig.Snapshot, request rig.RestoreRequest) (*rig.VM, probe.Frame) {
	vm := s.Begin(request)
	frame := Take(vm, protocol.Repair)
	rig.Ask(vm, probe.TakeTrace, rig.None)
	return vm, frame
}

// RequireHeld ends the case if the workload is thawed before the event that the case is about. That breaks REP-1,
// and whatever the workload did next would show nothing more.
func RequireHeld(vm *rig.VM, when string) {
	rig.During(vm.T, handshakeOrder, func() { vm.T.Must(CheckHeld(vm, when, vm.From.Before)) })
}

// Restore is rig's Restore for a case that judges the first run of a proxied guest's workload. It first makes sure
// that this run comes after the repair.
func Restore(s *rig.Snapshot, request rig.RestoreRequest) *rig.VM {
	vm, order := Begin(s, request)
	ack := Repair(vm, order)
	RequireHeld(vm, "before the acknowledgement")
	Release(vm, ack)
	vm.AwaitReady()
	return vm
}
