// Package boot loads Linux for its 64-bit entry, as Documentation/arch/x86/boot.rst describes it, and
// builds the MP table that a machine without ACPI needs.
package boot

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"strings"

	"github.com/clonecheck/clonecheck/vmm/backend"
	"github.com/clonecheck/clonecheck/vmm/internal/guestmem"
)

// The guest is told that the RAM from FirmwareStart to FirmwareEnd is reserved. Load leaves it alone.
const (
	FirmwareStart = 0xa0000
	FirmwareEnd   = 0x100000
)

// Where Load puts what the kernel reads on entry. The kernel reuses all of it.
const (
	gdtAddress        = 0x6000
	paramsAddress     = 0x7000
	stackTop          = 0x9000
	pageTablesAddress = 0x9000
	cmdlineAddress    = 0x20000
	cmdlineSpace      = 0x10000
)

// Offsets in struct boot_params. A bzImage has its setup header at the same place.
const (
	offsetRSDP          = 0x070
	offsetE820Count     = 0x1e8
	offsetSetupSectors  = 0x1f1
	offsetSystemSize    = 0x1f4
	offsetBootFlag      = 0x1fe
	offsetHeaderLength  = 0x201
	offsetMagic         = 0x202
	offsetVersion       = 0x206
	offsetLoaderType    = 0x210
	offsetRamdisk       = 0x218
	offsetRamdiskSize   = 0x21c
	offsetCmdline       = 0x228
	offsetRamdiskMax    = 0x22c
	offsetAlignment     = 0x230
	offsetLoadFlags     = 0x236
	offsetCmdlineSize   = 0x238
	offsetPreferredLoad = 0x258
	offsetInitSize      = 0x260
	offsetHeaderLimit   = 0x290
	offsetE820          = 0x2d0
)

var le = binary.LittleEndian

// Linux is what to boot.
type Linux struct {
	// Kernel is a vmlinux or a bzImage.
	Kernel *io.SectionReader
	// Initramfs may be nil.
	Initramfs *io.SectionReader
	Cmdline   string
	// RSDP is the guest address of the ACPI tables, or zero.
	RSDP uint64
}

// Load writes Linux into zeroed memory. It returns a function that turns the reset state of the first
// VP into the state that enters the kernel.
func Load(memory *guestmem.Memory, linux Linux) (func(*backend.Portable), error) {
	kernel, err := parseKernel(linux.Kernel)
	if err != nil {
		return nil, err
	}
	params := kernel.params[:]
	if limit := min(int(le.Uint32(params[offsetCmdlineSize:])), cmdlineSpace-1); len(linux.Cmdline) > limit {
		return nil, fmt.Errorf("the command line has %d bytes and the kernel takes %d: shorten it", len(linux.Cmdline), limit)
	}
	if strings.ContainsRune(linux.Cmdline, 0) {
		return nil, errors.New("the command line contains a NUL byte")
	}
	var initramfsSize uint64
	if linux.Initramfs != nil {
		initramfsSize = uint64(linux.Initramfs.Size())
	}
	initramfsAddress, err := placeInitramfs(memory, kernel, initramfsSize)
	if err != nil {
		return nil, err
	}

	ram := memory.Regions()[0].Data
	for _, s := range kernel.segments {
		if _, err := linux.Kernel.ReadAt(ram[s.address:][:s.size], int64(s.offset)); err != nil {
			return nil, fmt.Errorf("read the kernel: %w", err)
		}
	}
	if initramfsSize > 0 {
		if _, err := linux.Initramfs.ReadAt(ram[initramfsAddress:][:initramfsSize], 0); err != nil {
			return nil, fmt.Errorf("read the initramfs: %w", err)
		}
		le.PutUint32(params[offsetRamdisk:], uint32(initramfsAddress))
		le.PutUint32(params[offsetRamdiskSize:], uint32(initramfsSize))
	}
	const unregisteredLoader = 0xff
	params[offsetLoaderType] = unregisteredLoader
	le.PutUint32(params[offsetCmdline:], cmdlineAddress)
	le.PutUint64(params[offsetRSDP:], linux.RSDP)
	writeE820(params, memory.Regions())
	copy(ram[paramsAddress:], params)
	copy(ram[cmdlineAddress:], linux.Cmdline+"\x00")
	WriteGDT(ram[gdtAddress:])
	WritePageTables(ram, pageTablesAddress)
	return func(state *backend.Portable) { enterLinux(state, kernel.entry) }, nil
}

// placeInitramfs checks that everything fits, and returns the highest address that suits the initramfs.
func placeInitramfs(memory *guestmem.Memory, kernel *image, size uint64) (uint64, error) {
	const mebibyte = 1 << 20
	// The kernel unpacks the archive before it frees it, so there must be room for it twice.
	if have, need := uint64(len(memory.Bytes())), kernel.end+2*size; have < need {
		return 0, fmt.Errorf("the guest has %d MiB of RAM: give it more than the %d MiB that its kernel and initramfs take",
			have/mebibyte, (need+mebibyte-1)/mebibyte)
	}
	top := min(uint64(len(memory.Regions()[0].Data)), uint64(le.Uint32(kernel.params[offsetRamdiskMax:]))+1)
	address := (top - size) &^ (guestmem.PageSize - 1)
	if size > top || address < kernel.end {
		return 0, fmt.Errorf("the kernel and an initramfs of %d MiB do not fit below %d MiB, the most that they can use",
			size/mebibyte, top/mebibyte)
	}
	return address, nil
}

func writeE820(params []byte, regions []guestmem.Region) {
	const usable, reserved, entrySize = 1, 2, 20
	add := func(start, end uint64, kind uint32) {
		entry := params[offsetE820+int(params[offsetE820Count])*entrySize:]
		le.PutUint64(entry, start)
		le.PutUint64(entry[8:], end-start)
		le.PutUint32(entry[16:], kind)
		params[offsetE820Count]++
	}
	add(0, FirmwareStart, usable)
	add(FirmwareStart, FirmwareEnd, reserved)
	for _, region := range regions {
		add(max(region.GuestAddress, FirmwareEnd), region.GuestAddress+uint64(len(region.Data)), usable)
	}
}
