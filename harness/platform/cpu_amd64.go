package platform

import (
	"os"
	"slices"
	"strings"

	"github.com/clonecheck/clonecheck/internal/lazy"
	"github.com/clonecheck/clonecheck/reports"
)

var virtualizationFlag = lazy.Regexp(`(?m)^flags\s*:.* (vmx|svm)\b`)

// CPUVirtualizes reports whether this host's CPU has VMX or SVM. Without either, a /dev/kvm is a software one, such as
// PVM. It accepts every ioctl, but runs only guest kernels that are built for it.
func CPUVirtualizes() bool {
	cpus, err := os.ReadFile("/proc/cpuinfo")
	return err != nil || virtualizationFlag().Match(cpus)
}

// withCPU adds what /proc/cpuinfo shows. Only a clear hypervisor bit (CPUID 1, ECX bit 31) is proof of bare metal,
// and only if the firmware is not that of Bochs, which never sets the bit.
func (p Platform) withCPU(firmware string) Platform {
	switch {
	case p.Emulator != "":
		if !slices.Contains(p.Flags, "xsave") {
			return p.With(HidesXSAVE)
		}
	case strings.Contains(p.CPU, "QEMU TCG"):
		return p.ForBackend(TCG)
	case len(p.Flags) > 0 && !slices.Contains(p.Flags, "hypervisor"):
		if strings.Contains(firmware, "Bochs") {
			return p.OnBochs()
		}
		p.Environment = reports.BareMetal
	}
	return p
}
