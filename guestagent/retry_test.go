package guestagent

import (
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/clonecheck/clonecheck/guestagent/protocol"
)

// sighted lists the two kinds of machine that notice a restore.
var sighted = map[string]func() *machine{
	"the agent reads the ID":   newMachine,
	"only the kernel reads it": func() *machine { return withoutID(true) },
}

func blindOrder() protocol.Order {
	order := fullOrder()
	order.Generation, order.Identity = protocol.Generation{}, protocol.Identity{}.Complete(protocol.Generation{9})
	return order
}

func refused(t *testing.T, err error, state protocol.State) protocol.RefusalError {
	t.Helper()
	var refusal *protocol.RefusalError
	require.ErrorAs(t, err, &refusal)
	assert.Equal(t, state, refusal.State)
	return *refusal
}

func TestACloneObeysNoResume(t *testing.T) {
	for name, newMachine := range sighted {
		t.Run(name, func(t *testing.T) {
			m := newMachine()
			host, declared := clone(t, m)
			refused(t, host.Resume(t.Context(), "P"), protocol.StateClone)
			_, err := host.Prepare(t.Context(), "Q")
			refused(t, err, protocol.StateClone)
			require.True(t, m.isFrozen())

			ack, err := host.Repair(t.Context(), declared, blindOrder())
			require.NoError(t, err)
			refused(t, host.Resume(t.Context(), "P"), protocol.StateRepaired)
			require.NoError(t, host.Commit(t.Context(), ack))
			refused(t, host.Resume(t.Context(), "P"), protocol.StateReady)
		})
	}
}

func TestASourceThatIsSentARepairCanStillBeResumed(t *testing.T) {
	for name, newMachine := range sighted {
		t.Run(name, func(t *testing.T) {
			m := newMachine()
			host := connect(t, m)
			declared, err := host.Prepare(t.Context(), "P")
			require.NoError(t, err)
			_, err = host.Repair(t.Context(), declared, blindOrder())
			var failed *protocol.StepError
			require.ErrorAs(t, err, &failed)
			assert.Equal(t, []any{protocol.StepGeneration, protocol.StateSource}, []any{failed.Step, failed.State})
			assert.Zero(t, m.identity)
			require.NoError(t, host.ResumeDeclared(t.Context(), declared))
			assert.False(t, m.isFrozen())
		})
	}
}

func TestAGuestThatMayHaveMissedARestoreTakesOnlyARepair(t *testing.T) {
	m := withoutID(true)
	host, declared := clone(t, m)
	m.with(func() { m.overflowed = true })
	assert.Contains(t, refused(t, host.Resume(t.Context(), "P"), protocol.StateHeld).Reason, "overflowed")
	m.with(func() { m.overflowed, m.failing = false, "origin" })
	refused(t, host.Resume(t.Context(), "P"), protocol.StateHeld)
	require.True(t, m.isFrozen())
	m.with(func() { m.overflowed, m.failing = true, "" })
	_, err := host.Repair(t.Context(), declared, blindOrder())
	assert.NoError(t, err)
}

func TestAnEarlierRepairIsVouchedForOnlyInTheVMThatHadIt(t *testing.T) {
	for name, newMachine := range sighted {
		t.Run(name, func(t *testing.T) {
			m, order := newMachine(), blindOrder()
			host, declared := clone(t, m)
			first, err := host.Repair(t.Context(), declared, order)
			require.NoError(t, err)
			for _, state := range []protocol.State{protocol.StateRepaired, protocol.StateReady} {
				_, err = host.Repair(t.Context(), declared, order)
				ack, err := refused(t, err, state).Earlier.Accept(declared, order)
				require.NoError(t, err)
				assert.Equal(t, first.Transaction, ack.Transaction)
				require.NoError(t, host.Commit(t.Context(), ack))
			}

			// A snapshot without a prepare, and its restore.
			m.with(func() { m.id[1]++ })
			_, err = host.Repair(t.Context(), declared, order)
			_, err = refused(t, err, protocol.StateUnusable).Earlier.Accept(declared, order)
			assert.ErrorContains(t, err, "copy")
		})
	}
}

func TestACopyOfARepairedCloneDoesNotRepeatItsAcknowledgement(t *testing.T) {
	m := newMachine()
	agent := New(m)
	agent.handle(protocol.Message{Type: protocol.Prepare, Transaction: "P"})
	m.id = cloneID
	request := protocol.Message{Type: protocol.Repair, Transaction: "R", Prepare: "P", WallClockNS: 1}
	ack := agent.handle(request)
	require.Len(t, ack.Steps, 6)
	assert.Equal(t, ack, agent.handle(request))
	m.id[1]++
	assert.Equal(t, protocol.Refusal, agent.handle(request).Type)
}

func TestARepeatedResumeTellsOfTheFirstOnesFailure(t *testing.T) {
	m := newMachine()
	host := connect(t, m)
	declared, err := host.Prepare(t.Context(), "P")
	require.NoError(t, err)
	m.with(func() { m.failing = "post-resume" })
	for range 2 {
		assert.Contains(t, refused(t, host.ResumeDeclared(t.Context(), declared), protocol.StateRunning).Reason, "injected")
	}
	require.NoError(t, host.Resume(t.Context(), "P"), "an undo only needs the workload to run")
	refused(t, host.ResumeDeclared(t.Context(), &protocol.Declaration{Prepare: "of another guest"}), protocol.StateRunning)
}

func TestARepeatedPrepareRunsTheHooksUntilTheyHaveAllSucceeded(t *testing.T) {
	m := newMachine()
	// The thaw fails too, so the first prepare is not undone.
	agent := New(thawless{m}, m.hook("a"))
	m.failing = "pre-snapshot"
	require.Equal(t, protocol.Refusal, agent.handle(protocol.Message{Type: protocol.Prepare, Transaction: "P"}).Type)
	m.failing = ""
	for _, runsHook := range []bool{true, false} {
		m.takeCalls()
		require.Equal(t, protocol.Prepared, agent.handle(protocol.Message{Type: protocol.Prepare, Transaction: "Q"}).Type)
		assert.Equal(t, runsHook, slices.Contains(m.takeCalls(), "pre-snapshot a"))
	}
}

type thawless struct{ *machine }

func (thawless) Thaw() error { return errInjected }
