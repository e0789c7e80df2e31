package rig

import (
	"time"

	"github.com/clonecheck/clonecheck/guestagent/probe"
	"github.com/clonecheck/clonecheck/harness"
	"github.com/clonecheck/clonecheck/harness/adapter"
)

const heartbeat = 15 * time.Millisecond

// StartHeartbeat has every online VP write to the console several times a second, and returns once that shows.
// From then on, a console that does not grow is evidence that no VP runs.
func (vm *VM) StartHeartbeat() {
	Ask(vm, probe.StartHeartbeat, vm.T.Patience(heartbeat))
	written := len(vm.Console())
	if !Eventually(vm.T, vm.T.Patience(3*time.Second), func() bool { return len(vm.Console()) > written }) {
		vm.T.Unprovenf("that VPs stop, other than on the adapter's word: the guest's kernel does not print to its console")
	}
}

// staysQuiet says whether the console does not grow for the time of several heartbeats.
func (vm *VM) staysQuiet(beats int) bool {
	written := len(vm.Console())
	Sleep(vm.T, vm.T.Patience(time.Duration(beats)*heartbeat))
	return len(vm.Console()) == written
}

// PauseQuietly pauses a guest that has a heartbeat, and returns the console's length once the VMM has written all.
func (vm *VM) PauseQuietly() int {
	vm.Pause()
	Eventually(vm.T, Teardown.In(vm.T.Platform), func() bool { return vm.staysQuiet(1) })
	return len(vm.Console())
}

// CheckNotResumed checks that no VP has run since PauseQuietly returned written, although a resume was tried.
func (vm *VM) CheckNotResumed(what string, written int) {
	t, status := vm.T, vm.Status()
	harness.Equal(t.FromAdapter(), what+": the VM", adapter.Paused, status.State)
	if t.Description.Has(adapter.CountRuns) {
		harness.Equal(t.FromAdapter(), what+": VPs run", 0, status.VPRuns)
	}
	vm.staysQuiet(2)
	t.Must(harness.Equal(t, what+": bytes that the guest wrote to its console", 0, len(vm.Console())-written))
}

// CheckHeartbeatStops checks that all VPs of a guest that has a heartbeat stop.
func (vm *VM) CheckHeartbeatStops(checker harness.Checker, what string) {
	t := vm.T
	stopped := Eventually(t, Teardown.Timeout(t), func() bool { return vm.staysQuiet(12) })
	t.Must(harness.Equal(checker, what+": the guest stops writing to its console", true, stopped))
}
