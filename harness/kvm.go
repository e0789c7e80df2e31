package harness

import (
	"slices"

	"github.com/prometheus/procfs"

	"github.com/clonecheck/clonecheck/harness/adapter"
	"github.com/clonecheck/clonecheck/harness/internal/hostinfo"
)

// unusableKVM says why an adapter that uses KVM can boot no guest on a host with these CPU flags, or returns
// nothing. Without VMX or SVM, a /dev/kvm opens and takes every call, but runs only kernels that are made for
// it. The adapter cannot tell, and its guest would just stay silent.
func unusableKVM(description adapter.Description, descriptors, flags []string) string {
	usesKVM := description.Backend == "kvm" || slices.Contains(descriptors, "/dev/kvm")
	if !usesKVM || len(flags) == 0 || slices.Contains(flags, "vmx") || slices.Contains(flags, "svm") {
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
	return unusableKVM(description, descriptors, hostinfo.Read().Flags)
}
