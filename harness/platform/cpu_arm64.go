package platform

import (
	"os"
	"regexp"
	"strings"
)

// CPUVirtualizes is true, since only x86 has a software KVM.
func CPUVirtualizes() bool { return true }

// withCPU adds what /proc/cpuinfo shows, which has MIDR_EL1's fields in place of a name. It shows no hypervisor, so
// this never claims bare metal.
func (p Platform) withCPU(string) Platform {
	cpus, _ := os.ReadFile("/proc/cpuinfo")
	field := func(name string) string {
		if found := regexp.MustCompile(`(?m)^` + name + `\s*: (.*)`).FindSubmatch(cpus); found != nil {
			return string(found[1])
		}
		return "unknown"
	}
	p.Vendor, p.Flags = field("CPU implementer"), strings.Fields(field("Features"))
	p.CPU = "arm64 implementer " + p.Vendor + " part " + field("CPU part")
	return p
}
