package kvm

import (
	"errors"
	"fmt"
	"slices"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/clonecheck/clonecheck/vmm/backend"
	"github.com/clonecheck/clonecheck/vmm/backend/kvm/internal/abi"
	"github.com/clonecheck/clonecheck/vmm/contract"
)

// realModeTSS is three pages below 4 GiB that older Intel processors need to run a VP in real mode.
const realModeTSS = 0xfffbd000

// partition is a KVM VM.
type partition struct {
	capabilities capabilities
	runSize      int
	offer        *offer
	cpu          contract.CPU

	// mu guards the rest. Only SendMSI takes it while VPs run, and SendMSI may even race with Close.
	mu    sync.RWMutex
	file  abi.File
	slots uint32
	// vps has a place for every VP, which is nil until it is created.
	vps []*vp
}

func (h *hypervisor) NewPartition(config backend.Config) (backend.Partition, error) {
	o, err := h.probed()
	if err != nil {
		return nil, err
	}
	if config.VPs < 1 || config.VPs > o.host.MaxVPs {
		return nil, fmt.Errorf("KVM runs from 1 to %d VPs here, not %d", o.host.MaxVPs, config.VPs)
	}
	if err := config.CPU.Validate(); err != nil {
		return nil, err
	}
	p, err := h.newPartition(config, o)
	if err != nil {
		return nil, err
	}
	return p, nil
}

func (h *hypervisor) newPartition(config backend.Config, o *offer) (*partition, error) {
	p := &partition{capabilities: h.capabilities, runSize: h.runSize, offer: o, cpu: config.CPU, vps: make([]*vp, config.VPs)}
	p.cpu.Leaves, p.cpu.MSRs = slices.Clone(p.cpu.Leaves), slices.Clone(p.cpu.MSRs)
	err := h.withSystem(func(system abi.File) error {
		fd, err := system.Call(abi.CreateVM, 0)
		p.file = abi.File{Kernel: system.Kernel, FD: fd}
		return err
	})
	if errors.Is(err, unix.EBUSY) {
		return nil, fmt.Errorf("%w; stop the other hypervisor that holds the processor, such as VirtualBox", err)
	} else if err != nil {
		return nil, err
	}
	if err := p.configure(); err != nil {
		return nil, errors.Join(err, p.Close())
	}
	return p, nil
}

// configure does what must precede the first vCPU. It registers no device, route or filter with KVM,
// because each of those waits for an SRCU grace period or makes the next memory slot do so.
func (p *partition) configure() error {
	if _, err := p.file.Call(abi.SetTSSAddr, realModeTSS); err != nil {
		return err
	}
	// No routes are set aside for the IOAPIC: they serve only to report ends of interrupt.
	if err := p.enable(abi.CapSplitIRQChip, 0); err != nil {
		return err
	}
	// CPUID hides every counter but AMD's oldest four.
	if p.capabilities.pmu&abi.PMUCapDisable != 0 {
		return p.enable(abi.CapPMUCapability, abi.PMUCapDisable)
	}
	return nil
}

func (p *partition) enable(capability abi.Capability, argument uint64) error {
	args := abi.CapArgs{Cap: uint32(capability.Number), Args: [4]uint64{argument}}
	if err := abi.Transfer(p.file, abi.EnableCap, &args); err != nil {
		return fmt.Errorf("enable %s: %w", capability.Name, err)
	}
	return nil
}

func (p *partition) MapMemory(guestAddress uint64, memory []byte) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	region := abi.MemoryRegion{
		Slot: p.slots, GuestPhysAddr: guestAddress, MemorySize: uint64(len(memory)), UserspaceAddr: abi.Address(memory),
	}
	const pageSize = 4096
	if len(memory) == 0 || (region.GuestPhysAddr|region.MemorySize|region.UserspaceAddr)%pageSize != 0 {
		return fmt.Errorf("cannot map %d bytes at %#x: guest memory must be whole, aligned pages", len(memory), guestAddress)
	}
	if err := abi.Transfer(p.file, abi.SetUserMemoryRegion, &region); err != nil {
		return fmt.Errorf("map %d bytes at %#x: %w", len(memory), guestAddress, err)
	}
	p.slots++
	return nil
}

// Prefault implements backend.Prefaulter. It needs Linux 6.11. All VPs share the tables that it fills.
func (p *partition) Prefault(guestAddress, length uint64) error {
	vps := p.created()
	if len(vps) == 0 {
		return errors.New("there is no VP")
	}
	// KVM may stop early, and then leaves the rest of the range in the argument.
	for rest := (abi.PreFault{GPA: guestAddress, Size: length}); rest.Size > 0; {
		if err := abi.Transfer(vps[0].file, abi.PreFaultMemory, &rest); err != nil {
			return err
		}
	}
	return nil
}

func (p *partition) NewVP(index int) (backend.VP, error) {
	v, err := p.newVP(index)
	if err != nil {
		return nil, err
	}
	return v, nil
}

func (p *partition) SendMSI(message backend.MSI) error {
	p.mu.RLock()
	defer p.mu.RUnlock()
	msi := abi.MSI{AddressLo: uint32(message.Address), AddressHi: uint32(message.Address >> 32), Data: message.Data}
	err := abi.Transfer(p.file, abi.SignalMSI, &msi)
	// KVM returns -1 when no APIC has the address, and that reads as EPERM.
	if errors.Is(err, unix.EPERM) {
		return nil
	}
	return err
}

// created returns the VPs that exist, in order.
func (p *partition) created() []*vp {
	p.mu.RLock()
	defer p.mu.RUnlock()
	return slices.DeleteFunc(slices.Clone(p.vps), func(v *vp) bool { return v == nil })
}

func (p *partition) Close() error {
	p.mu.Lock()
	defer p.mu.Unlock()
	var errs []error
	for _, v := range p.vps {
		if v != nil {
			errs = append(errs, v.close())
		}
	}
	return errors.Join(append(errs, closeFile(&p.file))...)
}
