package targets

import (
	"errors"
	"fmt"
	"os"
	"runtime"

	"github.com/clonecheck/clonecheck/harness/internal/version"
	"github.com/clonecheck/clonecheck/harness/internal/worker"
	"github.com/clonecheck/clonecheck/harness/lab"
	"github.com/clonecheck/clonecheck/harness/platform"
	"github.com/clonecheck/clonecheck/harness/target/intree"
	"github.com/clonecheck/clonecheck/initramfs/kernel"
	"github.com/clonecheck/clonecheck/internal/arch"
	"github.com/clonecheck/clonecheck/reports"
	"github.com/clonecheck/clonecheck/vmm"
	"github.com/clonecheck/clonecheck/vmm/backend"
	"github.com/clonecheck/clonecheck/vmm/backend/kvm"
	"github.com/clonecheck/clonecheck/vmm/backend/mshv"
)

// MSHVNote stands wherever the MSHV backend did not run. A report of a real run does not have it.
const MSHVNote = "unit-tested against a model, never run on a hypervisor"

// inTree is the configurations of this project's VMM.
var inTree = map[string]intree.Config{
	"kvm":       {Backend: "kvm", Open: kvm.Open},
	"kvm-ports": {Backend: "kvm", Open: kvm.Open, Model: vmm.ModelPorts},
	"mshv":      {Backend: "mshv", Open: mshv.Open},
}

var portsDrivers = []kernel.Driver{
	{Option: "X86_MPPARSE", Purpose: "a machine without ACPI"},
	{Option: "DEVPORT", Purpose: "reading the generation ID from I/O ports"},
}

var mshvDrivers = []kernel.Driver{{Option: "HYPERV_TIMER", Purpose: "a clock source on MSHV; CONFIG_HYPERV brings it"}}

func (c Choice) resolveInTree(config intree.Config) (*Target, error) {
	t := &Target{
		Report:  reports.Target{Name: "clonecheck", Version: version.String(), Backend: config.Backend, Note: config.Note},
		Adapter: []string{worker.Self, Role, c.Name}, InTree: true, program: "/proc/self/exe",
	}
	if arch.OrNative(c.Architecture) != arch.AMD64 {
		t.Unavailable = "the in-tree VMM is for x86-64 alone; use --target qemu, firecracker or cloud-hypervisor"
		return t, nil
	}
	if config.Model == vmm.ModelPorts {
		t.Drivers = portsDrivers
	}
	if config.Backend == "kvm" {
		t.placeOnKVM(c.Lab)
		return t, nil
	}
	t.Drivers = mshvDrivers
	if err := tryOpen(config.Open); err != nil {
		t.Unavailable, t.Report.Note = err.Error()+". The MSHV backend is "+MSHVNote, MSHVNote
	}
	return t, c.refuseLab()
}

// CheckBackend accepts the names that OpenBackend takes. Each is also the name of a target.
func CheckBackend(name string) error {
	if config, ok := inTree[name]; !ok || config.Backend != name {
		return fmt.Errorf("there is no backend %q; use kvm or mshv", name)
	}
	return nil
}

// OpenBackend opens a hypervisor by its name.
func OpenBackend(name string) (backend.Backend, error) {
	if err := CheckBackend(name); err != nil {
		return nil, err
	}
	return inTree[name].Open()
}

// ProbeKVM returns why this host's KVM cannot be used. That wraps backend.ErrAbsent if the lab can stand in.
func ProbeKVM() error { return lab.ProbeKVM(openKVM) }

// openKVM also has the backend probe the host, where that can run guests.
func openKVM() error {
	if runtime.GOARCH != arch.AMD64 {
		device, err := os.OpenFile("/dev/kvm", os.O_RDWR, 0)
		if err != nil {
			return err
		}
		return device.Close()
	}
	hypervisor, err := kvm.Open()
	if err != nil {
		return err
	}
	if platform.CPUVirtualizes() {
		_, err = hypervisor.Host()
	}
	return errors.Join(err, hypervisor.Close())
}

func tryOpen(open func() (backend.Backend, error)) error {
	hypervisor, err := open()
	if err != nil {
		return err
	}
	return hypervisor.Close()
}
