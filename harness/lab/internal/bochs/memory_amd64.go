package bochs

import (
	"debug/elf"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
)

// The lab's physical memory. Linux reuses all that is below the kernel.
const (
	paramsAddress     = 0x7000
	pageTablesAddress = 0x9000
	cmdlineAddress    = 0x20000

	mebibyte = 1 << 20
	// The APICs and the ROM are in the hole. RAM that does not fit below it goes on above it.
	holeStart, holeEnd = 3 << 30, 4 << 30
)

// maxCmdline is x86's COMMAND_LINE_SIZE, less the NUL.
const maxCmdline = 2047

// layout is where things are in the lab's memory.
type layout struct {
	entry, initramfs uint64
	// top is the end of the RAM.
	top uint64
}

// load writes the start of the lab's RAM into image: the kernel, and what it reads on entry.
func load(image *os.File, vmlinux, cmdline string, initramfsSize, ramSize uint64) (l layout, err error) {
	if len(cmdline) > maxCmdline {
		return l, fmt.Errorf("the lab's command line has %d bytes, and Linux takes %d", len(cmdline), maxCmdline)
	}
	file, err := elf.Open(vmlinux)
	if err != nil {
		return l, fmt.Errorf("read the kernel: %w", err)
	}
	defer file.Close()
	l.entry, l.top = file.Entry, ramSize
	if ramSize > holeStart {
		l.top += holeEnd - holeStart
	}
	segments := slices.DeleteFunc(file.Progs, func(p *elf.Prog) bool { return p.Type != elf.PT_LOAD })
	for _, segment := range segments {
		l.initramfs = max(l.initramfs, (segment.Paddr+segment.Memsz+2*mebibyte)&^(2*mebibyte-1))
	}
	if l.initramfs+initramfsSize > min(ramSize, holeStart) {
		return l, fmt.Errorf("the lab's kernel and its %d MiB of files do not fit in %d MiB", initramfsSize/mebibyte, min(ramSize, holeStart)/mebibyte)
	}
	for _, segment := range segments {
		if _, err := io.Copy(io.NewOffsetWriter(image, int64(segment.Paddr)), segment.Open()); err != nil {
			return l, fmt.Errorf("load the kernel: %w", err)
		}
	}
	write := func(address int64, data []byte) error {
		_, err := image.WriteAt(data, address)
		return err
	}
	return l, errors.Join(write(paramsAddress, l.bootParams(initramfsSize)), write(pageTablesAddress, pageTables()), write(cmdlineAddress, []byte(cmdline)))
}

// bootParams returns Linux's struct boot_params; see https://docs.kernel.org/arch/x86/zero-page.html.
func (l layout) bootParams(initramfsSize uint64) []byte {
	const e820Entries, typeOfLoader, ramdiskImage, ramdiskSize, cmdLinePtr, e820Table = 0x1e8, 0x210, 0x218, 0x21c, 0x228, 0x2d0
	params := make([]byte, e820Table)
	params[typeOfLoader] = 0xff
	copy(params[ramdiskImage:], u32(l.initramfs))
	copy(params[ramdiskSize:], u32(initramfsSize))
	copy(params[cmdLinePtr:], u32(cmdlineAddress))
	const usable = 1
	for _, ram := range [][2]uint64{{0, 0xa0000}, {mebibyte, min(l.top, holeStart)}, {holeEnd, l.top}} {
		if ram[1] > ram[0] {
			params = slices.Concat(params, u64(ram[0]), u64(ram[1]-ram[0]), u32(usable))
			params[e820Entries]++
		}
	}
	return params
}

// pageTables maps the first GiB to itself.
func pageTables() []byte {
	const page, presentAndWritable, large = 4096, 3, 1 << 7
	tables := make([]byte, 2*page)
	copy(tables, u64(pageTablesAddress+page|presentAndWritable))
	copy(tables[page:], u64(pageTablesAddress+2*page|presentAndWritable))
	for index := range uint64(512) {
		tables = append(tables, u64(index*2*mebibyte|large|presentAndWritable)...)
	}
	return tables
}
