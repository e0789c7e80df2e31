package ioapic

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/clonecheck/clonecheck/vmm/backend"
)

func set(t *testing.T, a *IOAPIC, register, value uint32) {
	require.NoError(t, a.Write(0, register))
	require.NoError(t, a.Write(0x10, value))
}

func TestMaskedEdgeSurvivesSnapshot(t *testing.T) {
	var sent []backend.MSI
	send := func(message backend.MSI) error {
		sent = append(sent, message)
		return nil
	}
	source, clone := New(send), New(send)
	set(t, source, 0x1b, 0xfe<<24)
	require.NoError(t, source.Pulse(5))
	require.NoError(t, source.Pulse(5))
	assert.Empty(t, sent)

	clone.Load(source.Save())
	set(t, clone, 0x1a, 0x931)
	set(t, clone, 0x1a, 0x032)
	require.NoError(t, clone.Pulse(5))
	assert.Equal(t, []backend.MSI{{Address: 0xfeefe004, Data: 0x131}, {Address: 0xfeefe000, Data: 0x32}}, sent)
}

func TestRegisters(t *testing.T) {
	a := New(nil)
	wanted := map[uint32]uint32{0: 0x0f000000, 1: 0x170011, 2: 0x0f000000}
	for pin := range uint32(Pins) {
		wanted[0x10+2*pin], wanted[0x11+2*pin] = 0x1afff, 0xff000000
	}
	for register := range uint32(256) {
		set(t, a, register, 0xffffffff)
		assert.Equal(t, wanted[register], a.Read(0x10), "register %#x", register)
	}
	assert.NoError(t, new(a.Save()).Validate())
}
