package seccomp

import (
	"encoding/binary"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/net/bpf"
	"golang.org/x/sys/unix"
)

func TestAFilterAppliesTheFirstRuleThatFits(t *testing.T) {
	const denied = unix.SECCOMP_RET_ERRNO | 1
	var program []bpf.Instruction
	for _, step := range Filter(Notify(1, Test{0, 0xf0, 0x10}, Test{2, 1, 1}), Rule{Number: 1, Tests: []Test{{0, 0xff, 0x11}}, Action: denied}, Notify(2)) {
		program = append(program, bpf.RawInstruction{Op: step.Code, Jt: step.Jt, Jf: step.Jf, K: step.K}.Disassemble())
	}
	machine, err := bpf.NewVM(program)
	require.NoError(t, err)
	verdict := func(architecture, number, first, third uint32) int {
		// This machine reads packets, whose words are big-endian.
		call := make([]byte, 64)
		for offset, word := range map[int]uint32{0: number, 4: architecture, 16: first, 32: third} {
			binary.BigEndian.PutUint32(call[offset:], word)
		}
		action, err := machine.Run(call)
		require.NoError(t, err)
		return action
	}
	const native = unix.AUDIT_ARCH_X86_64
	assert.Equal(t, unix.SECCOMP_RET_USER_NOTIF, verdict(native, 1, 0x11, 3))
	assert.Equal(t, denied, verdict(native, 1, 0x11, 2))
	assert.Equal(t, unix.SECCOMP_RET_ALLOW, verdict(native, 1, 0x21, 3))
	assert.Equal(t, unix.SECCOMP_RET_USER_NOTIF, verdict(native, 2, 0, 0))
	assert.Equal(t, unix.SECCOMP_RET_ALLOW, verdict(native, 3, 0x11, 3))
	assert.Equal(t, unix.SECCOMP_RET_ALLOW, verdict(unix.AUDIT_ARCH_I386, 2, 0, 0))
}
