package platform

import (
	"encoding/json"
	"os"
	"runtime"
	"slices"
	"sync"

	"github.com/prometheus/procfs"
	"golang.org/x/sys/unix"

	"github.com/clonecheck/clonecheck/reports"
)

// File exists only in a lab's initramfs. It holds the Platform that the lab's emulator declares, as JSON, and so
// hands it to the worker and to every other process there.
const File = "/.clonecheck/lab"

// Declared returns the content of File. Without one, the host is taken for hardware, perhaps under a hypervisor.
// Unlike Local it needs no /proc.
func Declared() (p Platform) {
	if text, err := os.ReadFile(File); err == nil && json.Unmarshal(text, &p) == nil {
		return p
	}
	return Platform{Host: reports.Host{Environment: reports.Virtualized, Slowdown: 1, Bounds: HardwareBounds}}
}

// PostsInterrupts reports whether this host's KVM lets the CPU deliver a guest's interrupts, with APICv or AVIC.
func PostsInterrupts() bool {
	return slices.ContainsFunc([]string{"kvm_intel/parameters/enable_apicv", "kvm_amd/parameters/avic"}, func(name string) bool {
		value, _ := os.ReadFile("/sys/module/" + name) // It is absent with the other vendor's module.
		return string(value) == "Y\n"
	})
}

// Local returns the platform of this process.
var Local = sync.OnceValue(func() Platform {
	p := Declared()
	p.Architecture, p.CPU = runtime.GOARCH, "unknown"
	var name unix.Utsname
	if unix.Uname(&name) == nil {
		p.Kernel = unix.ByteSliceToString(name.Release[:])
	}
	if proc, err := procfs.NewDefaultFS(); err == nil {
		if cpus, err := proc.CPUInfo(); err == nil && len(cpus) > 0 {
			p.CPU, p.Vendor, p.Flags = cpus[0].ModelName, cpus[0].VendorID, cpus[0].Flags
		}
	}
	// Bochs's own BIOS names it in the first of these, and SeaBIOS in the second.
	bios, _ := os.ReadFile("/sys/class/dmi/id/bios_vendor")
	system, _ := os.ReadFile("/sys/class/dmi/id/sys_vendor")
	return p.withCPU(string(bios) + string(system))
})
