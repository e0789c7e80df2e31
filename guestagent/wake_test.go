package guestagent

import (
	"bytes"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/clonecheck/clonecheck/guestagent/protocol"
)

var wakeSeed = bytes.Repeat([]byte{9}, 64)

func stateOf(t *testing.T, host *protocol.Host) protocol.State {
	t.Helper()
	reply, err := host.Query(t.Context())
	require.NoError(t, err)
	return reply.State
}

func TestAVMResumesAsItselfAndCanBeClonedAfterwards(t *testing.T) {
	for name, newMachine := range sighted {
		t.Run(name, func(t *testing.T) {
			m := newMachine()
			withNICs(m, "eth0")
			host, declared := clone(t, m)
			before := time.Now()
			_, err := host.Wake(t.Context(), declared, wakeSeed)
			require.NoError(t, err)
			assert.Equal(t, []string{"clock", "entropy", "rekey", "notify", "net release", "thaw", "post-resume a", "post-resume b"}, m.takeCalls()[1:])
			assert.Equal(t, []any{wakeSeed, protocol.Identity{}, true}, []any{m.seed, m.identity, m.event.Woken})
			assert.WithinRange(t, m.clock, before, time.Now())

			_, err = host.Wake(t.Context(), declared, wakeSeed)
			require.NoError(t, err)
			assert.Equal(t, []string{"clock", "entropy", "rekey", "notify"}, m.takeCalls()[1:])
			_, err = host.Repair(t.Context(), declared, blindOrder())
			refused(t, err, protocol.StateRunning)

			declared, err = host.Prepare(t.Context(), "Q")
			require.NoError(t, err)
			assert.Equal(t, protocol.StateSource, stateOf(t, host))
			m.with(func() { m.id[1]++ })
			_, err = host.Repair(t.Context(), declared, blindOrder())
			assert.NoError(t, err)
		})
	}
}

func TestAWakeThatFailsLeavesTheWorkloadHeld(t *testing.T) {
	for _, failing := range []string{"clock", "entropy", "rekey", "notify"} {
		m := newMachine()
		host, declared := clone(t, m)
		m.with(func() { m.failing = failing })
		_, err := host.Wake(t.Context(), declared, wakeSeed)
		refused(t, err, protocol.StateClone)
		require.True(t, m.isFrozen(), failing)

		m.with(func() { m.failing = "post-resume" })
		for range 2 {
			_, err = host.Wake(t.Context(), declared, wakeSeed)
			assert.Contains(t, refused(t, err, protocol.StateRunning).Reason, "injected")
		}
	}
}

func TestAWakeNeedsItsOwnPrepareAndNoRepair(t *testing.T) {
	m := newMachine()
	host, declared := clone(t, m)
	wake := func(guest *protocol.Declaration, seed []byte, state protocol.State, why string) {
		t.Helper()
		m.takeCalls()
		_, err := host.Wake(t.Context(), guest, seed)
		assert.Contains(t, refused(t, err, state).Reason, why)
		assert.Equal(t, []string{"id"}, m.takeCalls())
	}
	other := &protocol.Declaration{Prepare: "other", Capabilities: declared.Capabilities}
	wake(nil, wakeSeed, protocol.StateClone, "does not name it")
	wake(other, wakeSeed, protocol.StateClone, "another prepare")
	wake(declared, wakeSeed[:31], protocol.StateClone, "a seed")
	ack, err := host.Repair(t.Context(), declared, fullOrder())
	require.NoError(t, err)
	wake(declared, wakeSeed, protocol.StateRepaired, "a repair has begun")
	require.NoError(t, host.Commit(t.Context(), ack))
	wake(declared, wakeSeed, protocol.StateReady, "had its repair")
	wake(other, wakeSeed, protocol.StateReady, "not this guest's last")
}

func TestACloneThatWasSavedWithoutAPrepareResumesAsItself(t *testing.T) {
	for name, newMachine := range sighted {
		t.Run(name, func(t *testing.T) {
			m := newMachine()
			host, declared := clone(t, m)
			ack, err := host.Repair(t.Context(), declared, blindOrder())
			require.NoError(t, err)
			require.NoError(t, host.Commit(t.Context(), ack))
			m.with(func() { m.id[1]++ })
			require.Equal(t, protocol.StateUnusable, stateOf(t, host))
			_, err = host.Wake(t.Context(), nil, wakeSeed)
			require.NoError(t, err)
			assert.Equal(t, []any{protocol.StateReady, wakeSeed}, []any{stateOf(t, host), m.seed})
		})
	}
}

func TestAQueryOnlyLooks(t *testing.T) {
	m := newMachine()
	withNICs(m, "eth1")
	host := connect(t, m)
	expect := func(state protocol.State) protocol.Message {
		t.Helper()
		m.takeCalls()
		reply, err := host.Query(t.Context())
		require.NoError(t, err)
		assert.Equal(t, state, reply.State)
		assert.Subset(t, []string{"id"}, m.takeCalls())
		return reply
	}
	expect(protocol.StateRunning)
	declared, err := host.Prepare(t.Context(), "P")
	require.NoError(t, err)
	assert.Equal(t, "P", expect(protocol.StateSource).Prepare)
	m.with(func() { m.id = cloneID })
	assert.Zero(t, expect(protocol.StateClone).Identity)
	ack, err := host.Repair(t.Context(), declared, networkOrder())
	require.NoError(t, err)
	expect(protocol.StateRepaired)
	require.NoError(t, host.Commit(t.Context(), ack))
	ready := expect(protocol.StateReady)
	assert.Equal(t, []any{m.identity, networkOrder().NICs}, []any{ready.Identity, ready.NICs})
	m.with(func() { m.id[1]++ })
	assert.Zero(t, expect(protocol.StateUnusable).Identity)
}
