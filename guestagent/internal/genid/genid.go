// Package genid reads the VM generation ID from its device. Linux's own driver does not show the ID to
// user space.
package genid

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"

	"github.com/clonecheck/clonecheck/guestagent/internal/devmem"
	"github.com/clonecheck/clonecheck/guestagent/protocol"
)

// ErrNoDevice means that this guest has no generation ID.
var ErrNoDevice = errors.New("no VM generation ID device")

// ErrKernelOnly is wrapped by the error for a device that is there, and whose ID user space cannot find or read.
var ErrKernelOnly = errors.New("only the kernel can read the VM generation ID")

// Device is an open generation ID. It lives as long as the process.
type Device struct {
	// Mapped is the ID itself, live, where the device is memory.
	Mapped []byte
	// Ports is /dev/port and Port the ID's offset in it, where the device is I/O ports.
	Ports *os.File
	Port  int64
}

// Open opens "acpi", "ports:FIRST" or "none". The first also finds the same device in a device tree.
func Open(source string) (*Device, error) {
	kind, argument, _ := strings.Cut(source, ":")
	switch kind {
	case "none":
		return nil, ErrNoDevice
	case "acpi":
		if address, found := devmem.InDeviceTree("microsoft,vmgenid"); found {
			return mapPhysical(address)
		}
		return openACPI()
	case "ports":
		port, err := strconv.ParseUint(argument, 0, 16)
		if err != nil {
			return nil, fmt.Errorf("generation ID source %q: the first port must be a number, as in ports:0x610", source)
		}
		file, err := os.Open("/dev/port")
		if err != nil {
			return nil, fmt.Errorf("reading the generation ID from ports needs a kernel with CONFIG_DEVPORT: %w", err)
		}
		return &Device{Ports: file, Port: int64(port)}, nil
	}
	return nil, fmt.Errorf("unknown generation ID source %q: use acpi, ports:FIRST or none", source)
}

func openACPI() (*Device, error) {
	tables, _ := filepath.Glob("/sys/firmware/acpi/tables/[DS]SDT*")
	for _, path := range tables {
		table, err := os.ReadFile(path)
		if err != nil {
			return nil, err
		}
		address, err := findAddress(table)
		if errors.Is(err, ErrNoDevice) {
			continue
		}
		if err != nil {
			return nil, fmt.Errorf("%w: %s: %w", ErrKernelOnly, path, err)
		}
		return mapPhysical(address)
	}
	return nil, ErrNoDevice
}

func mapPhysical(address uint64) (*Device, error) {
	const advice = "it needs CONFIG_DEVMEM, no lockdown, and a page that the memory map reserves; under UEFI or with a device tree, add iomem=relaxed to the kernel command line"
	id, err := devmem.Map(address, len(protocol.Generation{}))
	if err != nil {
		return nil, fmt.Errorf("%w: mapping it failed (%s): %w", ErrKernelOnly, advice, err)
	}
	return &Device{Mapped: id}, nil
}

// Read returns the current ID.
func (d *Device) Read() (protocol.Generation, error) {
	if d.Mapped != nil {
		return protocol.Generation(d.Mapped), nil
	}
	var id protocol.Generation
	_, err := d.Ports.ReadAt(id[:], d.Port)
	return id, err
}

// KernelWatches says whether the kernel's driver has bound to the device, and so reseeds on a change.
func (d *Device) KernelWatches() bool { return d.Mapped != nil && DriverBound() }

// DriverBound says whether the kernel's driver watches a device, whether or not user space can.
func DriverBound() bool {
	// The driver moved from the ACPI bus to the platform bus in Linux 6.10. A device is named ID:N, or
	// from a device tree ADDRESS.NODE.
	bound, _ := filepath.Glob("/sys/bus/*/drivers/vmgenid/*[:.]*")
	return len(bound) > 0
}
