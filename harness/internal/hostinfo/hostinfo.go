// Package hostinfo describes the machine that this process runs on.
package hostinfo

import (
	"slices"
	"strings"
	"sync"

	"github.com/prometheus/procfs"
	"golang.org/x/sys/unix"

	"github.com/clonecheck/clonecheck/harness/lab"
	"github.com/clonecheck/clonecheck/reports"
)

// Info is the host, with its CPU's flags as in /proc/cpuinfo.
type Info struct {
	reports.Host
	Flags []string
}

// Read probes the host once. It claims bare metal only where it could see that there is no hypervisor.
var Read = sync.OnceValue(func() Info {
	info := Info{Host: reports.Host{CPU: "unknown", Environment: reports.Virtualized}}
	var name unix.Utsname
	if unix.Uname(&name) == nil {
		info.Kernel = unix.ByteSliceToString(name.Release[:])
	}
	if proc, err := procfs.NewDefaultFS(); err == nil {
		if cpus, err := proc.CPUInfo(); err == nil && len(cpus) > 0 {
			info.CPU, info.Vendor, info.Flags = cpus[0].ModelName, cpus[0].VendorID, cpus[0].Flags
		}
	}
	switch {
	case lab.Inside() || strings.Contains(info.CPU, "QEMU TCG"):
		info.Environment = reports.Emulated
	case len(info.Flags) > 0 && !slices.Contains(info.Flags, "hypervisor"):
		info.Environment = reports.BareMetal
	}
	return info
})
