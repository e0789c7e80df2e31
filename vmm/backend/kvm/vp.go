package kvm

import (
	"errors"
	"fmt"

	"golang.org/x/sys/unix"

	"github.com/clonecheck/clonecheck/vmm/backend/kvm/internal/abi"
)

// vp is a KVM vCPU.
type vp struct {
	partition *partition
	file      abi.File
	// shared is the vCPU's mapping: struct kvm_run, then the data of port accesses. It is nil once closed.
	shared    []byte
	msrBuffer abi.MSRs
}

func (p *partition) newVP(index int) (*vp, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if index < 0 || index >= len(p.vps) {
		return nil, fmt.Errorf("a partition of %d VPs has no VP %d", len(p.vps), index)
	}
	if p.vps[index] != nil {
		return nil, fmt.Errorf("VP %d exists already", index)
	}
	fd, err := p.file.Call(abi.CreateVCPU, uintptr(index))
	if err != nil {
		return nil, err
	}
	v := &vp{partition: p, file: abi.File{Kernel: p.file.Kernel, FD: fd}}
	if err := v.configure(index); err != nil {
		return nil, errors.Join(err, v.close())
	}
	p.vps[index] = v
	return v, nil
}

// configure sets CPUID first, because KVM checks all other state against it.
func (v *vp) configure(index int) (err error) {
	p := v.partition
	if v.shared, err = unix.Mmap(v.file.FD, 0, p.runSize, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED); err != nil {
		return fmt.Errorf("map the vCPU's shared pages: %w", err)
	}
	if err := v.setCPUID(index); err != nil {
		return err
	}
	banks := uint64(machineCheckBanks)
	if err := abi.Transfer(v.file, abi.SetupMCE, &banks); err != nil {
		return err
	}
	if rate := p.cpu.TSCKilohertz; rate != p.offer.host.CPU.TSCKilohertz {
		if _, err := v.file.Call(abi.SetTSCKHz, uintptr(rate)); err != nil {
			return fmt.Errorf("run the TSC at %d kHz on a host of %d kHz: %w", rate, p.offer.host.CPU.TSCKilohertz, err)
		}
	}
	// For the lab: QEMU 7.2 does not intercept XSETBV, so KVM never learns what a guest enables, and
	// reloads the XCR0 that it knows. On hardware this is only a head start: XCR0 has no effect until the
	// guest sets CR4.OSXSAVE, and an operating system then writes its own value.
	return v.setXCR0(p.cpu.XCR0())
}

func (v *vp) setCPUID(index int) error {
	leaves := v.partition.cpu.ForVP(index, len(v.partition.vps))
	table := &abi.CPUID{NEnt: uint32(len(leaves))}
	if len(leaves) > len(table.Entries) {
		return fmt.Errorf("KVM takes %d CPUID leaves, not %d", len(table.Entries), len(leaves))
	}
	for i, l := range leaves {
		table.Entries[i] = abi.CPUIDEntry{Function: l.Function, Index: l.Index, EAX: l.EAX, EBX: l.EBX, ECX: l.ECX, EDX: l.EDX}
		if l.Indexed {
			table.Entries[i].Flags = abi.CPUIDSignificantIndex
		}
	}
	return abi.Transfer(v.file, abi.SetCPUID2, table)
}

// setXCR0 does nothing for a CPU without XSAVE, which has no such register.
func (v *vp) setXCR0(value uint64) error {
	if v.partition.cpu.XCR0() == 0 {
		return nil
	}
	return abi.Transfer(v.file, abi.SetXCRs, &abi.XCRs{NrXCRs: 1, XCRs: [16]abi.XCR{{Value: value}}})
}

func (v *vp) close() error {
	var err error
	if v.shared != nil {
		if err = unix.Munmap(v.shared); err != nil {
			err = fmt.Errorf("unmap the vCPU's shared pages: %w", err)
		}
		v.shared = nil
	}
	return errors.Join(err, closeFile(&v.file))
}
