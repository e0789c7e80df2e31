// Package kvm is the backend for Linux's KVM. It needs Linux 5.16 or later on the host.
package kvm

import (
	"errors"
	"fmt"
	"runtime"
	"strings"
	"sync"

	"golang.org/x/sync/errgroup"
	"golang.org/x/sys/unix"

	"github.com/clonecheck/clonecheck/vmm/backend"
	"github.com/clonecheck/clonecheck/vmm/backend/kvm/internal/abi"
)

const name = "kvm"

// newerLinux ends each message about a kernel that is too old.
const newerLinux = "use Linux 5.16 or later (on Ubuntu 22.04: apt-get install linux-generic-hwe-22.04, and reboot)"

// ErrAbsent is the backend.ErrAbsent of a host without /dev/kvm.
var ErrAbsent = fmt.Errorf("%w", backend.ErrAbsent)

var errClosed = errors.New("kvm: already closed")

// hypervisor is an open /dev/kvm.
type hypervisor struct {
	capabilities capabilities
	runSize      int

	// mu guards the descriptor against Close.
	mu     sync.RWMutex
	system abi.File

	// probing guards offer, which the first probe that succeeds fills in, and discarding.
	probing    sync.Mutex
	offer      *offer
	discarding errgroup.Group
}

// Open opens /dev/kvm and checks that it has all that the backend needs.
func Open() (backend.Backend, error) {
	if runtime.GOARCH != "amd64" {
		return nil, errors.New("the KVM backend runs on x86-64 only, and this is " + runtime.GOARCH)
	}
	return open("/dev/kvm", abi.Linux{})
}

func open(path string, kernel abi.Kernel) (backend.Backend, error) {
	fd, err := unix.Open(path, unix.O_RDWR|unix.O_CLOEXEC, 0)
	switch {
	case errors.Is(err, unix.ENOENT):
		return nil, fmt.Errorf("%w: %s does not exist; enable virtualisation in the firmware and load kvm_intel or kvm_amd", ErrAbsent, path)
	case errors.Is(err, unix.EACCES), errors.Is(err, unix.EPERM):
		return nil, fmt.Errorf("open %s: %w; join the group that owns it (sudo usermod -aG kvm $USER) and log in again, "+
			"or give the container the device (--device /dev/kvm); a CI job cannot log in again, so there run `sudo chmod 666 /dev/kvm`", path, err)
	case err != nil:
		return nil, fmt.Errorf("open %s: %w; check that it is KVM's device and that kvm_intel or kvm_amd is loaded", path, err)
	}
	h := &hypervisor{system: abi.File{Kernel: kernel, FD: fd}}
	if err := h.check(); err != nil {
		return nil, errors.Join(fmt.Errorf("%s: %w", path, err), h.Close())
	}
	return h, nil
}

func (h *hypervisor) check() error {
	version, err := h.system.Call(abi.GetAPIVersion, 0)
	if err != nil {
		return fmt.Errorf("not a KVM device (%w); remove it and load kvm_intel or kvm_amd", err)
	}
	if version != abi.APIVersion {
		return fmt.Errorf("KVM's API has version %d, not %d; %s", version, abi.APIVersion, newerLinux)
	}
	// Guests get AMX only if the process asks before its first vCPU, and the answer changes the XSAVE size
	// and CPUID that KVM reports. A refusal shows there too, so the result is not needed.
	_, _, _ = unix.Syscall(abi.SysArchPrctl, abi.ArchRequestGuestPermission, tileDataComponent, 0)

	if h.capabilities, err = probeCapabilities(h.system); err != nil {
		return err
	}
	h.runSize, err = h.system.Call(abi.GetVCPUMmapSize, 0)
	return err
}

// required is the capabilities that have no fallback. The newest is KVM_CAP_VCPU_ATTRIBUTES, for the TSC
// offset: without it, KVM guesses which TSC writes were meant to be equal.
var required = []abi.Capability{
	abi.CapUserMemory, abi.CapSetTSSAddr, abi.CapExtCPUID, abi.CapMPState, abi.CapMCE, abi.CapAdjustClock,
	abi.CapVCPUEvents, abi.CapDebugRegs, abi.CapXSAVE, abi.CapGetTSCKHz, abi.CapKVMClockCtrl,
	abi.CapSignalMSI, abi.CapEnableCapVM, abi.CapSplitIRQChip, abi.CapImmediateExit, abi.CapSRegs2,
	abi.CapVCPUAttributes,
}

// capabilities holds KVM's answers about what the backend can do without. Zero means absent.
type capabilities struct {
	xsave2Size, xcrs, tscControl, tscDeadline, pmu, maxVCPUs, recommendedVCPUs int
}

func probeCapabilities(system abi.File) (capabilities, error) {
	var c capabilities
	var missing []string
	for _, capability := range required {
		answer, err := system.Call(abi.CheckExtension, capability.Number)
		if err != nil {
			return c, err
		}
		if answer == 0 {
			missing = append(missing, capability.Name)
		}
	}
	if len(missing) > 0 {
		return c, fmt.Errorf("this KVM lacks %s; %s", strings.Join(missing, ", "), newerLinux)
	}
	for capability, answer := range map[abi.Capability]*int{
		abi.CapXSAVE2: &c.xsave2Size, abi.CapXCRs: &c.xcrs, abi.CapTSCControl: &c.tscControl,
		abi.CapTSCDeadlineTimer: &c.tscDeadline, abi.CapPMUCapability: &c.pmu,
		abi.CapMaxVCPUs: &c.maxVCPUs, abi.CapNrVCPUs: &c.recommendedVCPUs,
	} {
		var err error
		if *answer, err = system.Call(abi.CheckExtension, capability.Number); err != nil {
			return c, err
		}
	}
	return c, nil
}

// xsaveSize is the number of bytes that KVM's XSAVE ioctls may copy.
func (c capabilities) xsaveSize() int { return max(c.xsave2Size, abi.XSAVESize) }

func (h *hypervisor) Name() string { return name }

func (h *hypervisor) CheckState(state backend.Private) error {
	_, err := decodePrivate(state)
	return err
}

// withSystem calls use while the descriptor cannot be closed.
func (h *hypervisor) withSystem(use func(system abi.File) error) error {
	h.mu.RLock()
	defer h.mu.RUnlock()
	if h.system.FD < 0 {
		return errClosed
	}
	return use(h.system)
}

func (h *hypervisor) Close() error {
	h.probing.Lock()
	defer h.probing.Unlock()
	h.mu.Lock()
	defer h.mu.Unlock()
	return errors.Join(closeFile(&h.system), h.discarding.Wait())
}

// closeFile may be repeated. Later ioctls fail, and cannot reach a file that has taken the number.
func closeFile(file *abi.File) error {
	fd := file.FD
	if fd < 0 {
		return nil
	}
	file.FD = -1
	if err := unix.Close(fd); err != nil {
		return fmt.Errorf("close a KVM descriptor: %w", err)
	}
	return nil
}
