// Package acpi builds the tables of a hardware-reduced ACPI machine, after version 6.3 of the specification.
package acpi

import (
	"encoding/binary"
	"slices"

	"github.com/clonecheck/clonecheck/vmm/internal/device/ioapic"
	"github.com/clonecheck/clonecheck/vmm/internal/device/vmclock"
)

// Address is where Tables belongs: the start of the BIOS area in which a guest searches for the RSDP.
const Address = 0xe0000

const (
	// PowerOff is what the guest writes to Machine.SleepPort to enter S5.
	PowerOff = sleepTypeOff<<2 | sleepEnable
	// Reset is what the guest writes to Machine.ResetPort to restart.
	Reset = 1

	sleepTypeOff = 5
	sleepEnable  = 1 << 5

	oem        = "CLNCHK"
	headerSize = 36
	rsdpSize   = 36
)

var le = binary.LittleEndian

// Machine is what the tables describe. An IRQ is a pin of the IOAPIC.
type Machine struct {
	// VPs is at most 255. They have the APIC IDs from zero up.
	VPs int

	SleepPort, ResetPort uint16

	SerialPort uint16
	SerialIRQ  uint8

	Virtio []Virtio

	// GenerationAddress is where the VM generation ID is, and GenerationIRQ announces a new one.
	GenerationAddress uint64
	GenerationIRQ     uint8
	// VMClockAddress is the page of the VMClock, which shares GenerationIRQ.
	VMClockAddress uint32
}

// Virtio is a device behind virtio's MMIO transport.
type Virtio struct {
	// Name has four characters.
	Name          string
	Address, Size uint32
	IRQ           uint8
}

// Tables returns the RSDP, followed by every table.
func Tables(m Machine) []byte {
	blob := make([]byte, rsdpSize)
	place := func(table []byte) uint64 {
		blob = append(blob, make([]byte, -len(blob)&15)...)
		address := Address + uint64(len(blob))
		blob = append(blob, table...)
		return address
	}
	entries := le.AppendUint64(nil, place(fadt(m, place(dsdt(m)))))
	entries = le.AppendUint64(entries, place(madt(m)))
	xsdt := place(table("XSDT", 1, entries))

	rsdp := blob[:rsdpSize]
	copy(rsdp, "RSD PTR ")
	copy(rsdp[9:], oem)
	rsdp[15] = 2
	le.PutUint32(rsdp[20:], rsdpSize)
	le.PutUint64(rsdp[24:], xsdt)
	rsdp[8] = -sum(rsdp[:20])
	rsdp[32] = -sum(rsdp)
	return blob
}

func table(signature string, revision byte, body []byte) []byte {
	t := append(make([]byte, headerSize), body...)
	copy(t, signature)
	le.PutUint32(t[4:], uint32(len(t)))
	t[8] = revision
	copy(t[10:], oem+"CLONECHK\x01\x00\x00\x00CLCK\x01\x00\x00\x00")
	t[9] = -sum(t)
	return t
}

func sum(data []byte) (total byte) {
	for _, b := range data {
		total += b
	}
	return total
}

func fadt(m Machine, dsdtAddress uint64) []byte {
	// Linux probes for no legacy device that the boot flags leave out, such as the 8042, or deny.
	const noVGA, noCMOSClock = 1 << 2, 1 << 5
	const noPowerButton, noSleepButton, hasResetRegister, hardwareReduced = 1 << 4, 1 << 5, 1 << 10, 1 << 20
	t := make([]byte, 276)
	le.PutUint16(t[109:], noVGA|noCMOSClock)
	le.PutUint32(t[112:], noPowerButton|noSleepButton|hasResetRegister|hardwareReduced)
	copy(t[116:], portRegister(m.ResetPort))
	t[128] = Reset
	t[131] = 3 // The minor version.
	le.PutUint64(t[140:], dsdtAddress)
	// The sleep control and status registers share a port.
	copy(t[244:], portRegister(m.SleepPort))
	copy(t[256:], portRegister(m.SleepPort))
	return table("FACP", 6, t[headerSize:])
}

// portRegister is the generic address of a one-byte port.
func portRegister(port uint16) []byte {
	const systemIO, bits, offset, byteAccess = 1, 8, 0, 1
	return le.AppendUint64([]byte{systemIO, bits, offset, byteAccess}, uint64(port))
}

func madt(m Machine) []byte {
	const localAPIC, ioAPIC, enabled, noPIC, firstInterrupt = 0, 1, 1, 0, 0
	body := le.AppendUint32(le.AppendUint32(nil, ioapic.LocalAPICAddress), noPIC)
	for id := range m.VPs {
		body = le.AppendUint32(append(body, localAPIC, 8, byte(id), byte(id)), enabled)
	}
	body = le.AppendUint32(le.AppendUint32(append(body, ioAPIC, 12, 0, 0), ioapic.Address), firstInterrupt)
	return table("APIC", 5, body)
}

func dsdt(m Machine) []byte {
	const generationChanged, serialPorts = 0x80, 8
	var virtio []byte
	for i, v := range m.Virtio {
		virtio = append(virtio, device(v.Name,
			name("_HID", text("LNRO0005")),
			name("_UID", integer(uint32(i))),
			name("_CRS", resources(memoryRange(v.Address, v.Size), interrupt(v.IRQ))))...)
	}
	return table("DSDT", 2, slices.Concat(
		name("_S5_", list(integer(sleepTypeOff), integer(0))),
		scope(`\_SB_`,
			device("COM1",
				name("_HID", text("PNP0501")),
				name("_UID", integer(0)),
				name("_CRS", resources(portRange(m.SerialPort, serialPorts), interrupt(m.SerialIRQ)))),
			virtio,
			// Linux matches either compatible ID, but the longer one only where its IDs have room for it.
			// The shorter cannot be the hardware ID, which has to end in hexadecimal digits.
			device("VGEN",
				name("_HID", text("CLCK0001")),
				name("_CID", list(text("VMGENCTR"), text("VM_Gen_Counter"))),
				name("_DDN", text("VM_Gen_Counter")),
				name("ADDR", list(integer(uint32(m.GenerationAddress)), integer(uint32(m.GenerationAddress>>32))))),
			device("VCLK",
				name("_HID", text("AMZNC10C")),
				name("_CID", text("VMCLOCK")),
				name("_DDN", text("VMCLOCK")),
				name("_CRS", resources(memoryRange(m.VMClockAddress, vmclock.Size)))),
			device("GED0",
				name("_HID", text("ACPI0013")),
				name("_CRS", resources(interrupt(m.GenerationIRQ))),
				method("_EVT", 1, notify(rooted("_SB_", "VGEN"), generationChanged), notify(rooted("_SB_", "VCLK"), generationChanged))))))
}
