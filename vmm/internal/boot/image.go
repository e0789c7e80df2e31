package boot

import (
	"bytes"
	"debug/elf"
	"encoding/binary"
	"errors"
	"fmt"
	"io"

	"github.com/clonecheck/clonecheck/vmm/internal/guestmem"
)

const (
	setupMagic = "HdrS"
	// minimumProtocol is 2.12, the first to say whether there is a 64-bit entry.
	minimumProtocol = 0x020c
	// kernelLimit is the physical address below which an x86-64 kernel is linked.
	kernelLimit = 1 << 30
)

// image is a parsed kernel. Its segments lie within the file, and in RAM between FirmwareEnd and end.
type image struct {
	// params is struct boot_params with only the setup header filled in.
	params   [guestmem.PageSize]byte
	segments []segment
	entry    uint64
	// end is the end of the RAM that the kernel uses before it has read the memory map.
	end uint64
}

type segment struct {
	offset, size, address uint64
}

func parseKernel(file *io.SectionReader) (*image, error) {
	head := make([]byte, offsetHeaderLimit)
	if _, err := file.ReadAt(head, 0); err != nil && !errors.Is(err, io.EOF) {
		return nil, fmt.Errorf("read the kernel: %w", err)
	}
	var kernel image
	var err error
	switch {
	case bytes.HasPrefix(head, []byte(elf.ELFMAG)):
		err = kernel.parseELF(file)
	case bytes.HasPrefix(head[offsetMagic:], []byte(setupMagic)):
		err = kernel.parseBzImage(file, head)
	default:
		err = errors.New("it is neither a vmlinux nor a bzImage")
	}
	if err != nil {
		return nil, fmt.Errorf("not a usable x86-64 Linux kernel: %w", err)
	}
	return &kernel, nil
}

// add records a segment that takes up extent bytes of RAM.
func (k *image) add(file *io.SectionReader, s segment, extent uint64) error {
	if size := uint64(file.Size()); s.offset > size || s.size > size-s.offset {
		return errors.New("the file is truncated")
	}
	if s.size > extent || s.address < FirmwareEnd || s.address > kernelLimit || extent > kernelLimit-s.address {
		return fmt.Errorf("it asks to have %d bytes loaded into the %d at %#x", s.size, extent, s.address)
	}
	if s.size > 0 {
		k.segments = append(k.segments, s)
	}
	k.end = max(k.end, s.address+extent)
	return nil
}

func (k *image) parseBzImage(file *io.SectionReader, head []byte) error {
	const sectorSize, paragraphSize, has64BitEntry, entryOffset = 512, 16, 1, 0x200
	if version := le.Uint16(head[offsetVersion:]); version < minimumProtocol {
		return fmt.Errorf("its boot protocol, %d.%d, is older than 2.12", version>>8, version&0xff)
	}
	if le.Uint16(head[offsetLoadFlags:])&has64BitEntry == 0 {
		return errors.New("it has no 64-bit entry")
	}
	copy(k.params[offsetSetupSectors:], head[offsetSetupSectors:min(offsetMagic+int(head[offsetHeaderLength]), len(head))])

	sectors := uint64(head[offsetSetupSectors])
	if sectors == 0 {
		sectors = 4
	}
	body := segment{
		offset:  (sectors + 1) * sectorSize,
		size:    uint64(le.Uint32(head[offsetSystemSize:])) * paragraphSize,
		address: le.Uint64(head[offsetPreferredLoad:]),
	}
	// The size is rounded up to a paragraph and the file need not be.
	if excess := body.offset + body.size - uint64(file.Size()); excess < paragraphSize && excess < body.size {
		body.size -= excess
	}
	if body.size <= entryOffset {
		return errors.New("it has no code")
	}
	k.entry = body.address + entryOffset
	return k.add(file, body, max(body.size, uint64(le.Uint32(head[offsetInitSize:]))))
}

// parseELF reads only the program headers. Package elf would also read every section header.
func (k *image) parseELF(file *io.SectionReader) error {
	const maxSegments, kernelSpace = 64, 0xffffffff80000000
	var header elf.Header64
	if err := binary.Read(io.NewSectionReader(file, 0, file.Size()), le, &header); err != nil {
		return fmt.Errorf("read its ELF header: %w", err)
	}
	if elf.Class(header.Ident[elf.EI_CLASS]) != elf.ELFCLASS64 || elf.Machine(header.Machine) != elf.EM_X86_64 {
		return errors.New("it is an ELF file for another architecture")
	}
	if header.Phnum > maxSegments || int(header.Phentsize) != binary.Size(elf.Prog64{}) || header.Phoff > uint64(file.Size()) {
		return errors.New("its program headers are missing or malformed")
	}
	programs := make([]elf.Prog64, header.Phnum)
	if err := binary.Read(io.NewSectionReader(file, int64(header.Phoff), file.Size()), le, programs); err != nil {
		return fmt.Errorf("read its program headers: %w", err)
	}
	var loads []elf.Prog64
	for _, p := range programs {
		if elf.ProgType(p.Type) != elf.PT_LOAD {
			continue
		}
		loads = append(loads, p)
		// Linux gives its entry as a physical address.
		if p.Vaddr >= kernelSpace && header.Entry >= p.Paddr && header.Entry-p.Paddr < p.Filesz {
			k.entry = header.Entry
		}
	}
	if k.entry == 0 {
		return errors.New("it is an ELF file whose entry is not in kernel space")
	}
	for _, p := range loads {
		if err := k.add(file, segment{p.Off, p.Filesz, p.Paddr}, p.Memsz); err != nil {
			return err
		}
	}

	// A vmlinux has no setup header. These are the values that its bzImage would have.
	le.PutUint16(k.params[offsetBootFlag:], 0xaa55)
	copy(k.params[offsetMagic:], setupMagic)
	le.PutUint16(k.params[offsetVersion:], minimumProtocol)
	le.PutUint32(k.params[offsetRamdiskMax:], 0x7fffffff)
	le.PutUint32(k.params[offsetAlignment:], 0x200000)
	le.PutUint32(k.params[offsetCmdlineSize:], 2047)
	return nil
}
