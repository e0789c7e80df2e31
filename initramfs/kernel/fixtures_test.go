package kernel

import (
	"bytes"
	"compress/gzip"
	"debug/elf"
	"encoding/binary"
	"io"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/klauspost/compress/zstd"
	"github.com/stretchr/testify/require"
	"github.com/ulikunitz/xz"
)

const testRelease = "6.12.0-test"

// elfFile has one segment in kernel space, and one section, .modinfo. Both hold contents.
func elfFile(machine elf.Machine, contents string) []byte {
	const names = "\x00.modinfo\x00"
	const headers = 64 + 56 + 3*64
	size := uint64(len(contents))
	var out bytes.Buffer
	for _, part := range []any{
		elf.Header64{
			Ident: [16]byte{0x7f, 'E', 'L', 'F', 2, 1, 1}, Type: uint16(elf.ET_EXEC), Machine: uint16(machine), Version: 1,
			Phoff: 64, Phentsize: 56, Phnum: 1, Shoff: 64 + 56, Shentsize: 64, Shnum: 3, Shstrndx: 1,
		},
		elf.Prog64{Type: uint32(elf.PT_LOAD), Vaddr: 0xffffffff81000000, Off: headers + uint64(len(names)), Filesz: size},
		[]elf.Section64{
			{},
			{Type: uint32(elf.SHT_STRTAB), Off: headers, Size: uint64(len(names))},
			{Name: 1, Type: uint32(elf.SHT_PROGBITS), Off: headers + uint64(len(names)), Size: size},
		},
		[]byte(names + contents),
	} {
		_ = binary.Write(&out, binary.LittleEndian, part)
	}
	return out.Bytes()
}

func vmlinux(extra string) []byte {
	return elfFile(elf.EM_X86_64, "Linux version %s (\x00Linux version "+testRelease+" (a@b)\x00"+extra)
}

func compress(t testing.TB, format string, data []byte) []byte {
	var out bytes.Buffer
	var w io.WriteCloser
	var err error
	switch format {
	case "gz":
		w = gzip.NewWriter(&out)
	case "xz":
		w, err = xz.NewWriter(&out)
	case "zst":
		w, err = zstd.NewWriter(&out)
	}
	require.NoError(t, err)
	_, err = w.Write(data)
	require.NoError(t, err)
	require.NoError(t, w.Close())
	return out.Bytes()
}

func bzImage(t testing.TB, format string, inner []byte) []byte {
	payload := compress(t, format, inner)
	if format != "gz" {
		payload = binary.LittleEndian.AppendUint32(payload, uint32(len(inner)))
	}
	setup := make([]byte, 1024)
	setup[0x1f1] = 1
	copy(setup[0x202:], "HdrS\x0f\x02")
	binary.LittleEndian.PutUint16(setup[0x20e:], 0x100)
	copy(setup[0x300:], testRelease+" (a@b)")
	binary.LittleEndian.PutUint32(setup[0x24c:], uint32(len(payload)))
	return slices.Concat(setup, payload, []byte("decompressor"))
}

func write(t testing.TB, data []byte, parts ...string) string {
	path := filepath.Join(parts...)
	require.NoError(t, os.MkdirAll(filepath.Dir(path), 0o755))
	require.NoError(t, os.WriteFile(path, data, 0o644))
	return path
}

func emptyCache(t *testing.T) string {
	dir := t.TempDir()
	t.Setenv("CLONECHECK_CACHE", dir)
	return dir
}
