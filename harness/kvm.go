package harness

import (
	"slices"

	"github.com/prometheus/procfs"

	"github.com/clonecheck/clonecheck/harness/adapter"
	"github.com/clonecheck/clonecheck/harness/platform"
)

// unusableKVM says why an adapter that uses KVM can boot no guest, or returns nothing. The adapter cannot tell
// a software KVM from a real one, and its guest would just stay silent.
func unusableKVM(description adapter.Description, descriptors []string, cpuVirtualizes bool) string {
	usesKVM := description.Backend == "kvm" || slices.Contains(descriptors, "/dev/kvm")
	if !usesKVM || cpuVirtualizes {
		return ""
	}
	return "the adapter uses /dev/kvm, and this host's CPU has neither VMX nor SVM behind it; enable (nested) " +
		"virtualisation, or run the adapter on the emulated host with --lab always"
}

// checkKVM returns unusableKVM's answer for a running adapter on this host.
func (t *targetProcess) checkKVM(description adapter.Description) string {
	var descriptors []string
	if process, err := procfs.NewProc(t.pid); err == nil {
		descriptors, _ = process.FileDescriptorTargets() // Another user's process shows none.
	}
	return unusableKVM(description, descriptors, platform.CPUVirtualizes())
}
