// Package mshv is the backend for the Microsoft hypervisor, through Linux's /dev/mshv. It is unit-tested
// against a model, never run on a hypervisor. Diagnose checks its assumptions on a real one.
package mshv

import (
	"errors"
	"fmt"
	"os"
	"runtime"
	"slices"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/clonecheck/clonecheck/vmm/backend"
	"github.com/clonecheck/clonecheck/vmm/contract"
)

const (
	name       = "mshv"
	devicePath = "/dev/mshv"
)

// hypervisor is an open /dev/mshv.
type hypervisor struct {
	// mu guards the descriptor against Close.
	mu     sync.RWMutex
	device descriptor
	closed bool

	// probing guards host and native, which the first probe that succeeds fills in.
	probing sync.Mutex
	host    *contract.Host
	native  []contract.Leaf
}

// Open opens /dev/mshv and checks that it can make a VM. If there is no such device, the error wraps
// backend.ErrAbsent.
func Open() (backend.Backend, error) { return open(linux{}) }

func open(d driver) (backend.Backend, error) {
	h, err := openDevice(d)
	if err != nil {
		return nil, err
	}
	if _, err := h.Host(); err != nil {
		err = fmt.Errorf("%s cannot make a VM: %w; it needs the mshv_root driver of Linux 6.15 or later, "+
			"and `clonecheck doctor` shows the step that fails", devicePath, err)
		return nil, errors.Join(err, h.Close())
	}
	return h, nil
}

func openDevice(d driver) (*hypervisor, error) {
	if runtime.GOARCH != "amd64" {
		return nil, errors.New("the MSHV backend runs on x86-64 only, and this is " + runtime.GOARCH)
	}
	fd, err := d.Open(devicePath)
	switch {
	case errors.Is(err, unix.ENOENT):
		return nil, fmt.Errorf("%w: %s does not exist; it needs Linux 6.15 or later as the root partition of "+
			"the Microsoft hypervisor, with mshv_root loaded", backend.ErrAbsent, devicePath)
	case errors.Is(err, unix.EACCES), errors.Is(err, unix.EPERM):
		return nil, fmt.Errorf("open %[1]s: %[2]w; allow this user (sudo setfacl -m u:$USER:rw %[1]s), "+
			"or give the container the device (--device %[1]s)", devicePath, err)
	case err != nil:
		return nil, fmt.Errorf("open %s: %w; check that mshv_root is loaded, and read dmesg", devicePath, err)
	}
	return &hypervisor{device: descriptor{d, fd}}, nil
}

func (h *hypervisor) Name() string { return name }

func (h *hypervisor) CheckState(state backend.Private) error { return checkPrivate(state) }

func (h *hypervisor) Host() (contract.Host, error) {
	h.probing.Lock()
	defer h.probing.Unlock()
	if h.host == nil {
		cpu, err := h.probeCPU()
		if err != nil {
			return contract.Host{}, err
		}
		// An MSI's destination has eight bits, and the highest value is a broadcast.
		h.host = &contract.Host{CPU: cpu, MaxVPs: maxVPs - 1}
	}
	host := *h.host
	host.CPU.Leaves, host.CPU.MSRs = slices.Clone(host.CPU.Leaves), slices.Clone(host.CPU.MSRs)
	return host, nil
}

func (h *hypervisor) NewPartition(config backend.Config) (backend.Partition, error) {
	p, err := h.newGuestPartition(config)
	if err != nil {
		return nil, err
	}
	return p, nil
}

// newGuestPartition is newPartition for VPs that get the contract's CPUID and are saved.
func (h *hypervisor) newGuestPartition(config backend.Config) (*partition, error) {
	if _, err := h.Host(); err != nil {
		return nil, err
	}
	p, err := h.newPartition(config)
	if err == nil {
		p.native = h.native
	}
	return p, err
}

func (h *hypervisor) newPartition(config backend.Config) (*partition, error) {
	if config.VPs < 1 || config.VPs >= maxVPs {
		return nil, fmt.Errorf("a partition has 1 to %d VPs, not %d", maxVPs-1, config.VPs)
	}
	for _, index := range config.CPU.MSRs {
		if _, known := msrRegisters[index]; !known {
			return nil, unsupported("the hypervisor has no register for MSR %#x", index)
		}
	}
	h.mu.RLock()
	defer h.mu.RUnlock()
	if h.closed {
		return nil, fmt.Errorf("%s: %w", devicePath, os.ErrClosed)
	}
	return newPartition(h.device, config)
}

func (h *hypervisor) Close() error {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.closed {
		return nil
	}
	h.closed = true
	return h.device.close()
}
