package kvm

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/clonecheck/clonecheck/harness/lab/labtest"
	"github.com/clonecheck/clonecheck/vmm/backend"
	"github.com/clonecheck/clonecheck/vmm/backend/kvm/internal/abi"
)

// outAndLoop is OUT 0xe0, AL and a jump back to it.
var outAndLoop = []byte{0xe6, 0xe0, 0xeb, 0xfc}

func TestExitsDoNotAllocate(t *testing.T) {
	labtest.Run(t, func(t *testing.T) {
		b, host := mustOpen(t, call.pass)
		// OUT 0xe0, AL; MOV AL, [0x8000]; and a jump back.
		g := newGuest(t, b, host.CPU, 1, 0xe6, 0xe0, 0xa0, 0x00, 0x80, 0xeb, 0xf9)
		const exits = 1000
		allocations := testing.AllocsPerRun(3, func() { require.NoError(t, g.run(exits)) })
		require.Less(t, allocations, float64(exits/20))
	})
}

func TestUnexpectedExitGivesRIP(t *testing.T) {
	labtest.Run(t, func(t *testing.T) {
		b, host := mustOpen(t, call.pass)
		// A jump to 0x7000, where there is no RAM.
		require.ErrorContains(t, newGuest(t, b, host.CPU, 1, 0xe9, 0xfd, 0x6f).run(1), "at RIP 0x7000: KVM cannot emulate")
	})
}

type recordingBus struct {
	backend.Bus
	writes map[uint64]string
}

func (b recordingBus) WriteMemory(address uint64, data []byte) error {
	b.writes[address] = string(data)
	return nil
}

func TestOddMMIOLengthsAreSplit(t *testing.T) {
	bus := recordingBus{writes: map[uint64]string{}}
	require.NoError(t, accessMemory(&abi.MMIOExit{PhysAddr: 0xff9, Data: [8]byte([]byte("abcdefgh")), Len: 7, IsWrite: 1}, bus))
	require.Equal(t, map[uint64]string{0xff9: "abcd", 0xffd: "ef", 0xfff: "g"}, bus.writes)
}
