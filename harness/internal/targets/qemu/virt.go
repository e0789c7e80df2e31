package qemu

import (
	"runtime"
	"slices"

	"github.com/clonecheck/clonecheck/harness/adapter"
	"github.com/clonecheck/clonecheck/harness/internal/targets/external"
	"github.com/clonecheck/clonecheck/internal/arch"
)

// onARM64 is for the adapter's process, which runs beside the VMM.
const onARM64 = runtime.GOARCH == arch.ARM64

// virt is the machine on arm64. It has one UART, so the agent and the probe get virtio consoles.
var virt = []string{
	"-machine", "virt,gic-version=max", "-serial", "chardev:console",
	"-device", "virtio-serial-pci,max_ports=3", "-device", "virtconsole,chardev=agent", "-device", "virtconsole,chardev=probe",
}

// describeVirt says how that differs from q35. It has no generation ID, and cont sets the counter back.
func describeVirt(d *adapter.Description) {
	d.Capabilities = slices.DeleteFunc(slices.Clone(d.Capabilities), func(c adapter.Capability) bool { return c == adapter.GenerationID })
	d.GenerationDevice, d.VirtioConsoles, d.Cmdline = "none", true, external.PL011Console
}

// virtCPU is the host's CPU. QEMU has no named model that KVM takes on arm64.
func virtCPU(backend string) []string {
	if backend == "kvm" {
		return []string{"-cpu", "host"}
	}
	return []string{"-cpu", "max,pauth-impdef=on,sve256=on"}
}
