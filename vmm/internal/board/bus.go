package board

import (
	"encoding/binary"

	"github.com/clonecheck/clonecheck/vmm/backend"
	"github.com/clonecheck/clonecheck/vmm/internal/acpi"
	"github.com/clonecheck/clonecheck/vmm/internal/boot"
	"github.com/clonecheck/clonecheck/vmm/internal/device/ioapic"
	"github.com/clonecheck/clonecheck/vmm/internal/device/uart"
	"github.com/clonecheck/clonecheck/vmm/internal/device/virtio"
)

// Snapshots depend on every address and interrupt here.
const (
	// generationAddress is reserved RAM below 1 MiB, which even a strict /dev/mem lets root map, and lies
	// outside the areas that Linux searches for firmware signatures.
	generationAddress = boot.FirmwareStart
	generationIRQ     = 5
	generationPort    = 0x610
	vmclockAddress    = generationAddress + 0x1000

	vsockAddress = 0xd0000000
	vsockIRQ     = 6

	firstSlotAddress = vsockAddress + virtio.Size
	firstSlotIRQ     = 16

	sleepPort = 0x600
	resetPort = 0x601
)

// serialLines is COM1 to COM3, as a PC wires them.
var serialLines = [...]struct {
	port uint16
	irq  uint8
}{{0x3f8, 4}, {0x2f8, 3}, {0x3e8, 4}}

// There is no keyboard controller and no CMOS clock, but a guest without ACPI cannot be told so.
const (
	keyboardPort  = 0x64
	keyboardReset = 0xfe
	// keyboardStatus has output that never drains, which ends a probe at once, and room for the reset command.
	keyboardStatus = 0xfd
	// cmosDataPort reads zero. All ones would be an update in progress, for which Linux waits a second.
	cmosDataPort = 0x71
)

const unclaimed = 0xff

var _ backend.Bus = (*Board)(nil)

// ReadPort reads consecutive ports, a byte from each.
func (b *Board) ReadPort(port uint16, data []byte) error {
	for i := range data {
		data[i] = b.readPort(port + uint16(i))
	}
	return b.failed()
}

func (b *Board) readPort(port uint16) byte {
	if u, offset := b.uartAt(port); u != nil {
		return u.Read(offset)
	}
	switch id := b.generation.Load(); {
	case b.config.Model == Ports && int(port-generationPort) < len(id):
		return id[port-generationPort]
	case b.config.Model == ACPI && port == sleepPort, port == cmosDataPort:
		return 0
	case port == keyboardPort:
		return keyboardStatus
	default:
		return unclaimed
	}
}

// WritePort writes consecutive ports, a byte to each.
func (b *Board) WritePort(port uint16, data []byte) error {
	for i, value := range data {
		if u, offset := b.uartAt(port + uint16(i)); u != nil {
			u.Write(offset, value)
		} else if b.powersOff(port+uint16(i), value) {
			return ErrPowerOff
		}
	}
	return b.failed()
}

func (b *Board) powersOff(port uint16, value byte) bool {
	if port == keyboardPort {
		return value == keyboardReset
	}
	return b.config.Model == ACPI && (port == sleepPort && value == acpi.PowerOff || port == resetPort && value == acpi.Reset)
}

func (b *Board) uartAt(port uint16) (*uart.UART, uint16) {
	for i, u := range b.uarts {
		if offset := port - serialLines[i].port; offset < uart.Ports {
			return u, offset
		}
	}
	return nil, 0
}

// ReadMemory reads an address that is not RAM.
func (b *Board) ReadMemory(address uint64, data []byte) error {
	switch device, offset := b.virtioAt(address); {
	case device != nil:
		device.Read(offset, data)
	case address-ioapic.Address < ioapic.Size:
		var word [8]byte
		binary.LittleEndian.PutUint32(word[:], b.ioapic.Read(address-ioapic.Address))
		copy(data, word[:])
	default:
		for i := range data {
			data[i] = unclaimed
		}
	}
	return b.failed()
}

// WriteMemory writes an address that is not RAM.
func (b *Board) WriteMemory(address uint64, data []byte) error {
	switch device, offset := b.virtioAt(address); {
	case device != nil:
		device.Write(offset, data)
	case address-ioapic.Address < ioapic.Size:
		var word [4]byte
		copy(word[:], data)
		if err := b.ioapic.Write(address-ioapic.Address, binary.LittleEndian.Uint32(word[:])); err != nil {
			b.fail(err)
		}
	}
	return b.failed()
}
