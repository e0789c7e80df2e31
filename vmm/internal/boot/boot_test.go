package boot

import (
	"bytes"
	"debug/elf"
	"encoding/binary"
	"io"
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/clonecheck/clonecheck/vmm/backend"
	"github.com/clonecheck/clonecheck/vmm/internal/guestmem"
)

// code is what the test kernels have at their entry.
const code = "the kernel's code"

func vmlinux(edit func(*elf.Header64, *elf.Prog64)) []byte {
	header := elf.Header64{Machine: uint16(elf.EM_X86_64), Entry: 16 << 20, Phoff: 64, Phentsize: 56, Phnum: 1}
	copy(header.Ident[:], elf.ELFMAG+"\x02\x01\x01")
	program := elf.Prog64{
		Type: uint32(elf.PT_LOAD), Off: 120, Vaddr: 0xffffffff81000000, Paddr: 16 << 20, Filesz: uint64(len(code)), Memsz: 4 << 20,
	}
	if edit != nil {
		edit(&header, &program)
	}
	file, _ := binary.Append(nil, le, header)
	file, _ = binary.Append(file, le, program)
	return append(file, code...)
}

func bzImage(edit func([]byte)) []byte {
	file := make([]byte, 2048)
	file[0x1f1], file[0x1f4], file[0x201], file[0x236] = 1, 64, 0x6a, 1
	copy(file[0x202:], "HdrS\x0f\x02")
	le.PutUint32(file[0x22c:], 0x7fffffff)
	le.PutUint32(file[0x238:], 2047)
	le.PutUint64(file[0x258:], 16<<20)
	le.PutUint32(file[0x260:], 4<<20)
	copy(file[1024+0x200:], code)
	if edit != nil {
		edit(file)
	}
	return file
}

func section(data []byte) *io.SectionReader {
	return io.NewSectionReader(bytes.NewReader(data), 0, int64(len(data)))
}

func newMemory(t *testing.T, size uint64) *guestmem.Memory {
	memory, err := guestmem.New(size)
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, memory.Close()) })
	return memory
}

func TestLoad(t *testing.T) {
	for name, kernel := range map[string][]byte{"vmlinux": vmlinux(nil), "bzImage": bzImage(nil)} {
		t.Run(name, func(t *testing.T) {
			memory := newMemory(t, 4<<30)
			setup, err := Load(memory, Linux{Kernel: section(kernel), Initramfs: section([]byte("archive")), Cmdline: "quiet", RSDP: 0xe0000})
			require.NoError(t, err)
			var state backend.Portable
			setup(&state)
			ram := memory.Bytes()
			virtual := func(address uint64) []byte {
				table := state.Control.CR3
				for shift := 39; shift >= 21; shift -= 9 {
					table = le.Uint64(ram[table+address>>shift%512*8:]) &^ 0xfff
				}
				return ram[table+address%(1<<21):]
			}
			assert.Equal(t, code, string(virtual(state.General.RIP)[:len(code)]))
			assert.Equal(t, uint64(0x00af9b000000ffff), le.Uint64(virtual(state.Segments.GDT.Base+0x10)))

			params := virtual(state.General.Registers[backend.RSI])
			assert.Equal(t, "HdrS", string(params[0x202:0x206]))
			assert.Equal(t, uint64(0xe0000), le.Uint64(params[0x70:]))
			assert.Equal(t, "quiet\x00", string(ram[le.Uint32(params[0x228:]):][:6]))
			assert.Equal(t, uint32(0x7ffff000), le.Uint32(params[0x218:]))
			assert.Equal(t, "archive", string(ram[0x7ffff000:][:le.Uint32(params[0x21c:])]))
			type e820 struct {
				Start, Size uint64
				Kind        uint32
			}
			entries := make([]e820, params[0x1e8])
			_, err = binary.Decode(params[0x2d0:], le, entries)
			require.NoError(t, err)
			assert.Equal(t, []e820{{0, 0xa0000, 1}, {0xa0000, 0x60000, 2}, {1 << 20, 3<<30 - 1<<20, 1}, {4 << 30, 1 << 30, 1}}, entries)
		})
	}
}

func TestRefusals(t *testing.T) {
	program, err := os.ReadFile("/proc/self/exe")
	require.NoError(t, err)
	for want, linux := range map[string]Linux{
		"neither a vmlinux nor a bzImage": {Kernel: section(nil)},
		"not in kernel space":             {Kernel: section(program)},
		"another architecture":            {Kernel: section(vmlinux(func(h *elf.Header64, _ *elf.Prog64) { h.Machine = uint16(elf.EM_AARCH64) }))},
		"at 0x1000":                       {Kernel: section(vmlinux(func(h *elf.Header64, p *elf.Prog64) { h.Entry, p.Paddr = 0x1000, 0x1000 }))},
		"asks to have":                    {Kernel: section(vmlinux(func(_ *elf.Header64, p *elf.Prog64) { p.Memsz = 1<<64 - 1 }))},
		"is truncated":                    {Kernel: section(vmlinux(nil)[:125])},
		"file is truncated":               {Kernel: section(bzImage(nil)[:2000])},
		"no 64-bit entry":                 {Kernel: section(bzImage(func(file []byte) { file[0x236] = 0 }))},
		"2.11, is older":                  {Kernel: section(bzImage(func(file []byte) { file[0x206] = 11 }))},
		"do not fit below 16 MiB":         {Kernel: section(bzImage(func(file []byte) { file[0x22f] = 0 }))},
		"has 32 MiB of RAM":               {Kernel: section(bzImage(nil)), Initramfs: section(make([]byte, 7<<20))},
		"has 2048 bytes":                  {Kernel: section(vmlinux(nil)), Cmdline: strings.Repeat("x", 2048)},
		"NUL":                             {Kernel: section(vmlinux(nil)), Cmdline: "a\x00b"},
	} {
		_, err := Load(newMemory(t, 32<<20), linux)
		assert.ErrorContains(t, err, want)
	}
}

func TestMPTable(t *testing.T) {
	blob := MPTable(255, []uint8{3, 4})
	assert.Zero(t, sum(blob[:16]))
	table := blob[le.Uint32(blob[4:])-MPTableAddress:]
	require.Len(t, table, int(le.Uint16(table[4:])))
	assert.Zero(t, sum(table))
	kinds, entries := map[byte]int{}, table[44:]
	for range le.Uint16(table[34:]) {
		kinds[entries[0]]++
		entries = entries[[]int{20, 8, 8, 8, 8}[entries[0]]:]
	}
	assert.Empty(t, entries)
	assert.Equal(t, map[byte]int{0: 255, 1: 1, 2: 1, 3: 2, 4: 1}, kinds)
}

func FuzzKernel(f *testing.F) {
	f.Add(vmlinux(nil))
	f.Add(bzImage(nil))
	f.Fuzz(func(t *testing.T, kernel []byte) {
		memory := newMemory(t, 32<<20)
		setup, err := Load(memory, Linux{Kernel: section(kernel), Initramfs: section([]byte("archive"))})
		if err != nil {
			return
		}
		var state backend.Portable
		setup(&state)
		require.Less(t, state.General.RIP, uint64(32<<20))
		require.Equal(t, FirmwareEnd-FirmwareStart, bytes.Count(memory.Bytes()[FirmwareStart:FirmwareEnd], []byte{0}))
	})
}
