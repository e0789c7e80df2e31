package rig

import (
	"context"
	"os"
	"path/filepath"

	"github.com/clonecheck/clonecheck/harness"
	"github.com/clonecheck/clonecheck/harness/adapter"
)

// Capturing is a snapshot that is expected to fail. It goes into a directory of its own, where any trace
// of it shows.
type Capturing struct {
	*Operation
	Path string
}

// BeginCapture starts a snapshot of the VM, and returns without waiting for it.
func (vm *VM) BeginCapture(request adapter.Request) Capturing {
	parent := vm.T.NewPath("capture")
	vm.T.Try(os.Mkdir(parent, 0o700))
	return vm.BeginCaptureTo(request, filepath.Join(parent, "snapshot"))
}

// BeginCaptureTo is BeginCapture with a path. CheckNoSnapshot expects its parent directory to be empty.
func (vm *VM) BeginCaptureTo(request adapter.Request, path string) Capturing {
	vm.Disconnect()
	target := vm.T.Target
	return Capturing{Go(vm.T, func(ctx context.Context) error {
		return target.Snapshot(ctx, adapter.SnapshotRequest{Request: request, Path: path})
	}), path}
}

// CheckNoSnapshot checks that nothing of the snapshot is on disk.
func (c Capturing) CheckNoSnapshot(what string) {
	entries, _ := os.ReadDir(filepath.Dir(c.Path))
	harness.None(c.t.FromHost(), what+": files left", entries)
}

// CheckCaptureUndone checks that the capture failed, left nothing, and left the source running with its
// workload thawed.
func (vm *VM) CheckCaptureUndone(what string, capture Capturing, causes ...adapter.Cause) *adapter.Error {
	failure := capture.Wait()
	vm.CheckFailed(what, failure, causes...)
	capture.CheckNoSnapshot(what)
	vm.T.Must(harness.Equal(vm.T.FromAdapter(), what+": the source", adapter.Running, vm.Status().State))
	vm.T.Must(vm.CheckWorkingAs(vm.T.Checker, what))
	return failure
}
