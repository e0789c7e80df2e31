package board

import (
	"fmt"
	"io"
	"strings"

	"github.com/clonecheck/clonecheck/vmm/backend"
	"github.com/clonecheck/clonecheck/vmm/internal/acpi"
	"github.com/clonecheck/clonecheck/vmm/internal/boot"
	"github.com/clonecheck/clonecheck/vmm/internal/device/virtio"
	"github.com/clonecheck/clonecheck/vmm/internal/device/vmclock"
	"github.com/clonecheck/clonecheck/vmm/internal/regular"
)

// Linux is what to boot.
type Linux struct {
	// Kernel is the path of a vmlinux or a bzImage.
	Kernel string
	// Initramfs is a path, or empty for none.
	Initramfs string
	// Cmdline follows the parameters that the model needs, so it can override them and can contain "--".
	Cmdline string
}

// LoadLinux writes Linux and the firmware's tables into memory that is still zero. It returns a function
// that turns the reset state of VP 0 into the state that enters the kernel.
func (b *Board) LoadLinux(linux Linux) (setup func(*backend.Portable), err error) {
	var image boot.Linux
	kernel, size, err := regular.Open(linux.Kernel)
	if err != nil {
		return nil, fmt.Errorf("kernel: %w", err)
	}
	defer kernel.Close()
	image.Kernel = io.NewSectionReader(kernel, 0, size)
	if linux.Initramfs != "" {
		initramfs, size, err := regular.Open(linux.Initramfs)
		if err != nil {
			return nil, fmt.Errorf("initramfs: %w", err)
		}
		defer initramfs.Close()
		image.Initramfs = io.NewSectionReader(initramfs, 0, size)
	}

	parameters := "console=ttyS0 pci=off"
	if ram := b.config.Memory.Bytes(); b.config.Model == ACPI {
		image.RSDP = acpi.Address
		copy(ram[acpi.Address:], b.acpiTables())
		vmclock.Init(ram[vmclockAddress:])
	} else {
		parameters += " acpi=off"
		copy(ram[boot.MPTableAddress:], boot.MPTable(b.config.VPs, []uint8{serialLines[1].irq, serialLines[0].irq}))
	}
	image.Cmdline = strings.TrimSpace(parameters + " " + linux.Cmdline)
	if setup, err = boot.Load(b.config.Memory, image); err != nil {
		return nil, fmt.Errorf("load %s: %w", linux.Kernel, err)
	}
	return setup, nil
}

func (b *Board) acpiTables() []byte {
	devices := []acpi.Virtio{{Name: "VSCK", Address: vsockAddress, Size: virtio.Size, IRQ: vsockIRQ}}
	for i, device := range b.devices {
		devices = append(devices, acpi.Virtio{Name: fmt.Sprintf("VIO%d", i), Address: uint32(device.slot.address), Size: virtio.Size, IRQ: device.slot.irq})
	}
	return acpi.Tables(acpi.Machine{
		VPs:       b.config.VPs,
		SleepPort: sleepPort, ResetPort: resetPort,
		SerialPort: serialLines[0].port, SerialIRQ: serialLines[0].irq,
		Virtio:            devices,
		GenerationAddress: generationAddress, GenerationIRQ: generationIRQ, VMClockAddress: vmclockAddress,
	})
}
