package mmio

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/clonecheck/clonecheck/vmm/backend"
)

const (
	register = 0x1122334455667788
	device   = 0xf1e2d3c4b5a69798
)

func TestMoves(t *testing.T) {
	for _, c := range []struct {
		name, code string
		mode, size int
		register   backend.Register
		store      bool
		// want is the data of a store, or the register after a load.
		want uint64
	}{
		{"mov [rbx], al", "\x88\x03", 64, 1, backend.RAX, true, 0x88},
		{"mov [rbx], dh", "\x88\x33", 64, 1, backend.RDX, true, 0x77},
		{"mov [rbx], sil", "\x40\x88\x33", 64, 1, backend.RSI, true, 0x88},
		{"mov [rbx], r15b", "\x44\x88\x3b", 64, 1, backend.R15, true, 0x88},
		{"mov [rbx+8], r9w", "\x66\x44\x89\x4b\x08", 64, 2, backend.R9, true, 0x7788},
		{"mov [r12+rax*4+0x100], ebp", "\x41\x89\xac\x84\x00\x01\x00\x00", 64, 4, backend.RBP, true, 0x55667788},
		{"mov [rip+1], r8", "\x4c\x89\x05\x01\x00\x00\x00", 64, 8, backend.R8, true, register},
		{"mov [abs], eax", "\xa3\x00\x00\xc0\xfe\x00\x00\x00\x00", 64, 4, backend.RAX, true, 0x55667788},
		{"mov byte [rbx], -1", "\xc6\x03\xff", 64, 1, backend.RAX, true, 0xff},
		{"mov dword [rbx], -2", "\xc7\x03\xfe\xff\xff\xff", 64, 4, backend.RAX, true, 0xfffffffe},
		{"mov qword [rbx], -2", "\x48\xc7\x03\xfe\xff\xff\xff", 64, 8, backend.RAX, true, 0xfffffffffffffffe},
		{"mov cl, [rbx]", "\x8a\x0b", 64, 1, backend.RCX, false, 0x1122334455667798},
		{"mov bh, [rax]", "\x8a\x38", 64, 1, backend.RBX, false, 0x1122334455669888},
		{"mov di, [rbx]", "\x66\x8b\x3b", 64, 2, backend.RDI, false, 0x1122334455669798},
		{"mov r10d, gs:[rbx]", "\x65\x44\x8b\x13", 64, 4, backend.R10, false, 0xb5a69798},
		{"mov rsp, [rbx]", "\x48\x8b\x23", 64, 8, backend.RSP, false, device},
		{"mov eax, [abs]", "\xa1\x00\x00\xc0\xfe\x00\x00\x00\x00", 64, 4, backend.RAX, false, 0xb5a69798},
		{"movzx eax, byte [rbx]", "\x0f\xb6\x03", 64, 1, backend.RAX, false, 0x98},
		{"movzx ax, byte [rbx]", "\x66\x0f\xb6\x03", 64, 1, backend.RAX, false, 0x1122334455660098},
		{"movsx eax, word [rbx]", "\x0f\xbf\x03", 64, 2, backend.RAX, false, 0xffff9798},
		{"movsxd rdx, [rbx]", "\x48\x63\x13", 64, 4, backend.RDX, false, 0xffffffffb5a69798},
		{"32-bit mov [0xfec00000], ecx", "\x89\x0d\x00\x00\xc0\xfe", 32, 4, backend.RCX, true, 0x55667788},
		{"16-bit mov [bx+si], ax", "\x89\x00", 16, 2, backend.RAX, true, 0x7788},
	} {
		t.Run(c.name, func(t *testing.T) {
			i, err := Decode([]byte(c.code+"\x90\x90"), c.mode)
			require.NoError(t, err)
			assert.Equal(t, []any{len(c.code), c.size, c.register, c.store}, []any{i.Length, i.Size, i.Register, i.Store})
			if c.store {
				assert.Equal(t, c.want, i.Stored(register))
			} else {
				assert.Equal(t, c.want, i.Loaded(register, device&mask(c.size)))
			}
			for cut := range len(c.code) {
				_, err := Decode([]byte(c.code[:cut]), c.mode)
				require.Error(t, err, "with only %d bytes", cut)
			}
		})
	}
}

func TestEverythingElseIsRefused(t *testing.T) {
	for name, code := range map[string]string{
		"mov eax, ebx": "\x89\xd8", "mov eax, 1": "\xb8\x01\x00\x00\x00", "mov [rbx], ds": "\x8c\x1b", "add [rbx], eax": "\x01\x03",
		"xchg [rbx], eax": "\x87\x03", "rep movsb": "\xf3\xa4", "stosd": "\xab", "movups [rbx], xmm0": "\x0f\x11\x03", "half a VEX": "\xc5\xf8",
	} {
		_, err := Decode([]byte(code), 64)
		require.Error(t, err, name)
	}
}

func FuzzDecode(f *testing.F) {
	f.Add([]byte("\x66\x44\x89\x4b\x08"), uint8(2))
	f.Fuzz(func(t *testing.T, code []byte, mode uint8) {
		i, err := Decode(code, 16<<(mode%3))
		if err != nil {
			return
		}
		assert.Contains(t, []int{1, 2, 4, 8}, i.Size)
		assert.True(t, i.Length > 0 && i.Length <= min(len(code), MaxLength), "length %d", i.Length)
		assert.True(t, i.Register >= backend.RAX && i.Register <= backend.R15, "register %d", i.Register)
	})
}

func TestAddress(t *testing.T) {
	general := backend.General{RIP: 0x100}
	general.Registers[backend.RBX], general.Registers[backend.RBP], general.Registers[backend.RSI], general.Registers[backend.R9] = 0x10, 0x20, 3, 5
	segments := backend.Segments{DS: backend.Segment{Base: 0x200}, SS: backend.Segment{Base: 0x400}, GS: backend.Segment{Base: 0x800}}
	for _, c := range []struct {
		code string
		mode int
		want uint64
	}{
		{"\x8b\x43\xfc", 64, 0xc},                            // [rbx-4]
		{"\x42\x8b\x44\x8b\x01", 64, 0x25},                   // [rbx+r9*4+1]
		{"\x8b\x05\x10\x00\x00\x00", 64, 0x116},              // [rip+0x10]
		{"\x65\x8b\x03", 64, 0x810},                          // gs:[rbx]
		{"\xa1\x34\x12\x00\x00\x00\x00\x00\x00", 64, 0x1234}, // an absolute address
		{"\x8b\x03", 32, 0x210},                              // [ebx]
		{"\x8b\x45\x01", 32, 0x421},                          // [ebp+1]
		{"\x8b\x00", 16, 0x213},                              // [bx+si]
	} {
		i, err := Decode([]byte(c.code), c.mode)
		require.NoError(t, err)
		assert.Equal(t, c.want, i.Address(general, segments)&0xffff, "% x", c.code)
	}
}
