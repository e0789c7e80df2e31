package kvm

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math/bits"

	"golang.org/x/sys/unix"

	"github.com/clonecheck/clonecheck/vmm/backend"
	"github.com/clonecheck/clonecheck/vmm/backend/internal/kick"
	"github.com/clonecheck/clonecheck/vmm/backend/kvm/internal/abi"
)

// Run stops only on EINTR. KVM finishes a device access when it is entered again, and until then the
// instruction is in no state that can be saved. With immediate_exit set, it does just that and returns.
func (v *vp) Run(ctx context.Context, bus backend.Bus) error {
	if v.shared == nil {
		return errClosed
	}
	page := abi.View[abi.RunPage](v.shared)
	page.SetImmediateExit(false)
	defer kick.WhenDone(ctx, func() { page.SetImmediateExit(true) })()

	var busErr error
	for {
		stopping := busErr != nil || ctx.Err() != nil
		if stopping {
			page.SetImmediateExit(true)
		}
		// File.Call would allocate an error for every signal.
		_, err := v.file.Kernel.Ioctl(v.file.FD, abi.Run, 0, nil)
		switch {
		case errors.Is(err, unix.EINTR):
			if stopping || ctx.Err() != nil {
				return busErr
			}
		case errors.Is(err, unix.EAGAIN):
			// A VP that awaited start-up has been woken.
		case err != nil:
			return errors.Join(busErr, v.at(fmt.Errorf("%s: %w", abi.Run.Name, err)))
		case page.ExitReason == abi.ExitIO:
			busErr = cmp.Or(busErr, v.accessPort(page.IO(), bus))
		case page.ExitReason == abi.ExitMMIO:
			busErr = cmp.Or(busErr, accessMemory(page.MMIO(), bus))
		default:
			return errors.Join(busErr, v.explain(page))
		}
	}
}

// accessPort makes one access for each element of a string instruction.
func (v *vp) accessPort(exit *abi.IOExit, bus backend.Bus) error {
	size := int(exit.Size)
	for i := range int(exit.Count) {
		data := v.shared[int(exit.DataOffset)+i*size:][:size:size]
		var err error
		if exit.Direction == abi.ExitIOOut {
			err = bus.WritePort(exit.Port, data)
		} else {
			err = bus.ReadPort(exit.Port, data)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// accessMemory splits the odd lengths that KVM makes of an access that crosses a page boundary.
func accessMemory(exit *abi.MMIOExit, bus backend.Bus) error {
	address, rest := exit.PhysAddr, exit.Data[:exit.Len]
	for len(rest) > 0 {
		size := 1 << (bits.Len(uint(len(rest))) - 1)
		var err error
		if exit.IsWrite != 0 {
			err = bus.WriteMemory(address, rest[:size:size])
		} else {
			err = bus.ReadMemory(address, rest[:size:size])
		}
		if err != nil {
			return err
		}
		address, rest = address+uint64(size), rest[size:]
	}
	return nil
}

// explain describes an exit from which the VP cannot go on.
func (v *vp) explain(page *abi.RunPage) error {
	detail := page.Exit[0]
	switch page.ExitReason {
	case abi.ExitShutdown, abi.ExitSystemEvent:
		// On AMD, KVM has reset the VP by now, so RIP would mislead.
		return backend.ErrShutdown
	case abi.ExitFailEntry:
		return v.at(fmt.Errorf("the processor refused the VP's state, with hardware reason %#x", detail))
	case abi.ExitInternalError:
		if uint32(detail) == abi.InternalErrorEmulation {
			return v.at(errors.New("KVM cannot emulate the guest's instruction, or it lies outside RAM"))
		}
		return v.at(fmt.Errorf("KVM had internal error %d", uint32(detail)))
	}
	return v.at(fmt.Errorf("unexpected KVM exit %d", page.ExitReason))
}

// at adds the guest's instruction pointer to err.
func (v *vp) at(err error) error {
	var regs abi.Regs
	if failed := abi.Transfer(v.file, abi.GetRegs, &regs); failed != nil {
		return errors.Join(err, failed)
	}
	return fmt.Errorf("at RIP %#x: %w", regs.RIP, err)
}
