package platform

import (
	"encoding/json"
	"os"
	"runtime"
	"slices"
	"strings"
	"sync"

	"github.com/prometheus/procfs"
	"golang.org/x/sys/unix"

	"github.com/clonecheck/clonecheck/reports"
)

// File exists only in a lab's initramfs. It holds the Platform that the lab's emulator declares, as JSON, and so
// hands it to the worker and to every other process there.
const File = "/.clonecheck/lab"

// Local returns the platform of this process. It claims bare metal only where it can see that there is no hypervisor.
var Local = sync.OnceValue(func() Platform {
	p := Platform{Host: reports.Host{Environment: reports.Virtualized, Slowdown: 1, Bounds: HardwareBounds}}
	declared, err := os.ReadFile(File)
	if err == nil {
		err = json.Unmarshal(declared, &p)
	}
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
	switch {
	case err == nil:
	case strings.Contains(p.CPU, "QEMU TCG"):
		p = p.OnTCG()
	case len(p.Flags) > 0 && !slices.Contains(p.Flags, "hypervisor"):
		p.Environment = reports.BareMetal
	}
	return p
})
