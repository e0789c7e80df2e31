package inject

import (
	"os"
	"path/filepath"
	"time"

	"github.com/clonecheck/clonecheck/guestagent/probe"
	"github.com/clonecheck/clonecheck/harness"
	"github.com/clonecheck/clonecheck/harness/adapter"
	"github.com/clonecheck/clonecheck/suites/rig"
)

// The harms of a capture that goes wrong.
var (
	SourceLost = harness.Critical("A capture leaves its source frozen, dead or with its memory changed.")
	FilesLeft  = harness.Note("A failed capture leaves files, which the caller must remove.")
)

const heartbeat = 15 * time.Millisecond

// WithHeartbeat has every online vCPU write to the console several times a second, and returns vm once that shows.
// From then on, a console that does not grow is evidence that no vCPU runs.
func WithHeartbeat(vm *rig.VM) *rig.VM {
	rig.Ask(vm, probe.StartHeartbeat, vm.T.Patience(heartbeat))
	written := len(vm.Console())
	if !rig.Eventually(vm.T, vm.T.Patience(3*time.Second), func() bool { return len(vm.Console()) > written }) {
		vm.T.Unprovenf("that VPs stop, other than on the adapter's word: the guest's kernel does not print to its console")
	}
	return vm
}

// staysQuiet says whether the console does not grow for the time of several heartbeats.
func staysQuiet(vm *rig.VM, beats int) bool {
	written := len(vm.Console())
	rig.Sleep(vm.T, vm.T.Patience(time.Duration(beats)*heartbeat))
	return len(vm.Console()) == written
}

// PauseQuietly pauses a guest that has a heartbeat, and returns the console's length once the VMM has written all.
func PauseQuietly(vm *rig.VM) int {
	vm.Pause()
	rig.Eventually(vm.T, rig.Teardown.In(vm.T.Platform), func() bool { return staysQuiet(vm, 1) })
	return len(vm.Console())
}

// checkNotResumed checks that no vCPU has run since PauseQuietly returned written, although a resume was tried.
func checkNotResumed(what string, vm *rig.VM, written int) {
	t, status := vm.T, vm.Status()
	harness.Equal(t.FromAdapter(), what+": the VM", adapter.Paused, status.State)
	if t.Description.Has(adapter.CountRuns) {
		harness.Equal(t.FromAdapter(), what+": VPs run", 0, status.VPRuns)
	}
	staysQuiet(vm, 2)
	t.Must(harness.Equal(t, what+": bytes that the guest wrote to its console", 0, len(vm.Console())-written))
}

// CheckStillPaused checks that a resume which failed after PauseQuietly started nothing, and that another one works.
func CheckStillPaused(what string, vm *rig.VM, written int) {
	t := vm.T
	checkNotResumed(what, vm, written)
	retry := rig.Failure(t, t.Target.Resume(t.Context(), vm.Request(0)))
	t.Must(t.FromAdapter().Check(what+", then a retry", retry == nil, "success", rig.Describe(retry)))
	t.Must(vm.CheckWorking(t.For(rig.Liveness), what+", then a retry"))
}

// checkHeartbeatStops checks that all vCPUs of a guest that has a heartbeat stop.
func checkHeartbeatStops(checker harness.Checker, what string, vm *rig.VM) {
	t := vm.T
	stopped := rig.Eventually(t, rig.Teardown.Timeout(t), func() bool { return staysQuiet(vm, 12) })
	t.Must(harness.Equal(checker, what+": the guest stops writing to its console", true, stopped))
}

// Leftovers lists what a failed capture has left at its Destination or beside it. If the adapter has cleaned up in
// the VMM's place, that is unproven.
func Leftovers(t *harness.T, path string) []os.DirEntry {
	if t.Description.HarnessTeardown && !t.Description.Has(adapter.BarePaths) {
		t.Unprovenf("that a failed capture leaves no file: the adapter makes and removes them, and not the VMM")
	}
	entries, _ := os.ReadDir(filepath.Dir(path))
	return entries
}

func checkNoSnapshot(t *harness.T, what, path string) {
	harness.None(t.Risking(FilesLeft).FromHost(), what+": files left", Leftovers(t, path))
}

// CheckCaptureUndone checks that the capture failed, left nothing, and left the source running with its
// workload thawed.
func CheckCaptureUndone(what string, source *rig.VM, capturing rig.Capturing, causes ...adapter.Cause) {
	t := source.T
	source.CheckFailed(what, capturing.Wait(), causes...)
	checkNoSnapshot(t, what, capturing.Path)
	t.Must(harness.Equal(t.FromAdapter(), what+": the source", adapter.Running, source.Status().State))
	t.Must(source.CheckWorking(t.Checker, what))
}
