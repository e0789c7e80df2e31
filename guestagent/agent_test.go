package guestagent

import (
	"bytes"
	"context"
	"net"
	"os"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/clonecheck/clonecheck/guestagent/internal/frame"
	"github.com/clonecheck/clonecheck/guestagent/protocol"
)

func fullOrder() protocol.Order {
	return protocol.Order{Generation: cloneID, Seed: bytes.Repeat([]byte{7}, 64), VPs: 3}
}

// clone prepares a machine, and then changes its ID as a restore would.
func clone(t *testing.T, m *machine) (*protocol.Host, *protocol.Declaration) {
	host := connect(t, m)
	declared, err := host.Prepare(t.Context(), "P")
	require.NoError(t, err)
	m.with(func() { m.id, m.calls = cloneID, nil })
	return host, declared
}

func TestASourceIsHeldAndResumed(t *testing.T) {
	m := newMachine()
	host := connect(t, m)
	require.NoError(t, host.AwaitAgent(t.Context()))
	declared, err := host.Prepare(t.Context(), "P")
	require.NoError(t, err)
	capabilities := []protocol.Step{"generation", "wall-clock", "identity", "entropy", "vps", "hooks", "data", "wake"}
	assert.Equal(t, &protocol.Declaration{Prepare: "P", Capabilities: capabilities, Generation: parentID, OnlineVPs: 1}, declared)
	assert.Equal(t, []string{"generator", "id", "mark", "pre-snapshot b", "pre-snapshot a", "freeze", "online"}, m.takeCalls())

	host.Close()
	require.ErrorContains(t, host.Resume(t.Context(), "other"), "another prepare")
	assert.True(t, m.isFrozen())
	m.takeCalls()
	require.NoError(t, host.Resume(t.Context(), "P"))
	require.NoError(t, host.Resume(t.Context(), "P"))
	assert.Equal(t, []string{"id", "clock", "thaw", "post-resume a", "post-resume b"}, m.takeCalls())

	_, err = host.Prepare(t.Context(), "P")
	require.ErrorContains(t, err, "given up", "a prepare that its resume overtook")
	assert.False(t, m.isFrozen())
}

func TestACloneIsRepairedInOrderAndThawedOnlyByTheCommit(t *testing.T) {
	m := newMachine()
	host, declared := clone(t, m)
	require.ErrorContains(t, host.Resume(t.Context(), "P"), "needs a repair")
	_, err := host.Prepare(t.Context(), "Q")
	require.ErrorContains(t, err, "before it is ready")
	m.takeCalls()

	order, before := fullOrder(), time.Now()
	order.Identity.Hostname = "chosen"
	ack, err := host.Repair(t.Context(), declared, order)
	require.NoError(t, err)
	assert.Equal(t, []string{
		"id", "reseed", "clock", "identity", "entropy", "rekey", "vp 1", "vp 2", "online", "post-restore a", "post-restore b",
	}, m.takeCalls())
	assert.Equal(t, order.Seed, m.seed)
	assert.Equal(t, order.Identity.Complete(cloneID), m.identity)
	assert.WithinRange(t, m.clock, before, time.Now())
	assert.True(t, m.isFrozen())

	_, err = host.Repair(t.Context(), declared, order)
	require.ErrorContains(t, err, "its one repair")
	assert.Equal(t, []string{"id"}, m.takeCalls())
	require.NoError(t, host.Commit(t.Context(), ack))
	require.NoError(t, host.Commit(t.Context(), ack))
	assert.Equal(t, []string{"kill", "thaw", "start", "workload"}, m.takeCalls())

	declared, err = host.Prepare(t.Context(), "Q")
	require.NoError(t, err)
	assert.Equal(t, []any{cloneID, 3}, []any{declared.Generation, declared.OnlineVPs})
	require.Error(t, host.Commit(t.Context(), ack), "a prepare voids earlier transactions")
	assert.True(t, m.isFrozen())
}

func TestAFailedRestartLeavesTheCloneHeld(t *testing.T) {
	for name, fault := range map[string]func(*machine){
		"the old process does not end": func(m *machine) { m.failing = "kill" },
		"the new one fails":            func(m *machine) { m.failing = "start" },
		"the new one is never ready":   func(m *machine) { m.stalling = "start" },
	} {
		synctest.Test(t, func(t *testing.T) {
			m := newMachine()
			host, declared := clone(t, m)
			ack, err := host.Repair(t.Context(), declared, fullOrder())
			require.NoError(t, err)
			m.with(func() { fault(m) })
			ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
			defer cancel()
			require.ErrorContains(t, host.Commit(ctx, ack), "the guest refused", name)
			m.with(func() { m.failing, m.stalling = "", "" })
			require.ErrorContains(t, host.Commit(ctx, ack), "the guest refused", name)
			assert.True(t, m.isFrozen(), name)
		})
	}
}

func TestAFailedStepIsNamedAndEndsTheRepair(t *testing.T) {
	for call, step := range map[string]protocol.Step{
		"id": protocol.StepGeneration, "reseed": protocol.StepGeneration, "clock": protocol.StepWallClock,
		"identity": protocol.StepIdentity, "entropy": protocol.StepEntropy, "rekey": protocol.StepEntropy,
		"vp 1": protocol.StepVPs, "online": protocol.StepVPs, "post-restore a": protocol.StepHooks,
	} {
		m := newMachine()
		host, declared := clone(t, m)
		m.with(func() { m.failing = call })
		_, err := host.Repair(t.Context(), declared, fullOrder())
		var failed *protocol.StepError
		require.ErrorAs(t, err, &failed, call)
		assert.Equal(t, step, failed.Step)
		calls := m.takeCalls()
		if step == protocol.StepGeneration {
			// The agent looks at the ID once more, to report its state.
			calls = calls[:len(calls)-1]
		}
		assert.Equal(t, call, calls[len(calls)-1])
		assert.True(t, m.isFrozen())
	}
}

func TestABadOrderFailsItsStep(t *testing.T) {
	for reason, change := range map[string]func(*machine, *protocol.Order){
		"not a new ID":    func(m *machine, o *protocol.Order) { m.id, o.Generation = parentID, parentID },
		"the host named":  func(_ *machine, o *protocol.Order) { o.Generation = protocol.Generation{3} },
		"machine ID":      func(_ *machine, o *protocol.Order) { o.Identity.MachineID = "../etc" },
		"shorter than 32": func(_ *machine, o *protocol.Order) { o.Seed = o.Seed[:31] },
		"online, not -1":  func(_ *machine, o *protocol.Order) { o.VPs = -1 },
	} {
		m, order := newMachine(), fullOrder()
		host, declared := clone(t, m)
		m.with(func() { change(m, &order) })
		_, err := host.Repair(t.Context(), declared, order)
		require.ErrorAs(t, err, new(*protocol.StepError))
		assert.ErrorContains(t, err, reason)
	}
}

func TestAGuestDoesOnlyWhatItDeclared(t *testing.T) {
	limited := func() *machine {
		m := newMachine()
		m.capabilities = []protocol.Step{protocol.StepWallClock}
		return m
	}
	m, order := limited(), fullOrder()
	host, declared := clone(t, m)
	_, err := host.Repair(t.Context(), declared, order)
	require.ErrorContains(t, err, "cannot online any")

	m, order.VPs = limited(), 1
	host, declared = clone(t, m)
	_, err = host.Repair(t.Context(), declared, order)
	require.NoError(t, err)
	assert.Equal(t, []string{"origin", "mark", "clock"}, m.takeCalls())
}

func TestAFailedPrepareLeavesTheWorkloadRunning(t *testing.T) {
	for reason, change := range map[string]func(*machine){
		"generator":      func(m *machine) { m.failing = "generator" },
		"hook":           func(m *machine) { m.failing = "pre-snapshot a" },
		"freeze":         func(m *machine) { m.failing = "freeze" },
		"gap in the VPs": func(m *machine) { m.online = []int{0, 2} },
	} {
		m := newMachine()
		change(m)
		host := connect(t, m)
		_, err := host.Prepare(t.Context(), "P")
		require.ErrorContains(t, err, "refused", reason)
		assert.False(t, m.isFrozen(), reason)
		require.NoError(t, host.Resume(t.Context(), "P"), reason)
		calls := m.takeCalls()
		assert.Equal(t, slices.Contains(calls, "pre-snapshot b"), slices.Contains(calls, "post-resume b"), reason)
	}
}

func TestAResumeCutsAStalledPrepareShort(t *testing.T) {
	m := newMachine()
	m.stalling = "freeze"
	host := connect(t, m)
	ctx, cancel := context.WithCancel(t.Context())
	go func() {
		assert.Eventually(t, m.isFrozen, time.Minute, time.Millisecond)
		cancel()
	}()
	_, err := host.Prepare(ctx, "P")
	require.ErrorIs(t, err, context.Canceled)
	ctx, cancel = context.WithTimeout(t.Context(), 30*time.Second)
	defer cancel()
	require.NoError(t, host.Resume(ctx, "P"))
	assert.False(t, m.isFrozen())
}

func TestNonsenseIsRefusedAndTheConnectionLives(t *testing.T) {
	ours, theirs := net.Pipe()
	defer ours.Close()
	go New(newMachine()).serve(theirs)
	stream := protocol.NewStream(ours)
	for payload, reason := range map[string]string{
		`{"v":2,"type":"hello","txn":"T"}`:                   "protocol version 2",
		`{"v":1,"type":"reboot","txn":"T"}`:                  "unknown request",
		`{"v":1,"type":"repair","txn":"T"}`:                  "not held",
		`{"v":1,"type":"commit","txn":"T"}`:                  "no repair",
		`{"v":1,"type":"repair","txn":"T","generation":"1"}`: "32 hex digits",
	} {
		_, err := ours.Write(frame.Encode([]byte(payload)))
		require.NoError(t, err)
		reply, err := stream.Receive()
		require.NoError(t, err)
		assert.Equal(t, []any{protocol.Refusal, "T"}, []any{reply.Type, reply.Transaction})
		assert.Contains(t, reply.Error, reason)
	}
}

// A clone's workload must run only after a commit of a repair that did every step for this very clone.
func TestInNoOrderOfEventsIsACloneReadyBeforeItsRepairIsCommitted(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		m, steps := newMachine(), "id,reseed,clock,identity,entropy,rekey,post-restore a"
		if rapid.Bool().Draw(t, "only the kernel reads the ID") {
			m, steps = withoutID(true), "origin,mark,clock,identity,entropy,rekey,post-restore a"
		}
		agent := New(m, m.hook("a"))
		name := rapid.SampledFrom([]string{"A", "B"})
		// unrepaired says that this is a clone whose workload has not been released. Repaired is the
		// transaction in which it was fully repaired.
		unrepaired, repaired := false, ""
		t.Repeat(map[string]func(*rapid.T){
			"restore": func(t *rapid.T) {
				if !m.frozen || unrepaired {
					t.Skip("there is no such snapshot")
				}
				m.id[0]++
				unrepaired, repaired = true, ""
			},
			"request": func(t *rapid.T) {
				request := protocol.Message{
					Type:        rapid.SampledFrom([]protocol.Type{protocol.Prepare, protocol.Repair, protocol.Commit, protocol.Resume}).Draw(t, "type"),
					Transaction: name.Draw(t, "transaction"), Prepare: name.Draw(t, "prepare"),
					Generation: rapid.SampledFrom([]protocol.Generation{m.id, {}, parentID}).Draw(t, "generation"),
					Seed:       make([]byte, 32), WallClockNS: 1, Identity: protocol.Identity{}.Complete(m.id),
				}
				m.failing = rapid.SampledFrom(append(make([]string, 20), "id", "origin", "reseed", "rekey", "post-", "pre-", "freeze", "thaw")).Draw(t, "failing")
				reply := agent.handle(request)
				calls := m.takeCalls()
				if slices.Contains(calls, "entropy") {
					require.True(t, unrepaired && repaired == "", "a seed was taken by a source, or twice")
				}
				if strings.Contains(strings.Join(calls, ","), steps) && m.failing != "post-" {
					repaired = request.Transaction
				}
				if unrepaired && request.Type == protocol.Commit && request.Transaction == repaired && m.failing != "thaw" {
					require.Equal(t, protocol.Ready, reply.Type, reply.Error)
					unrepaired = false
				}
				switch reply.State {
				case protocol.StateRunning, protocol.StateReady:
					require.False(t, m.frozen, reply.State)
				case protocol.StateSource:
					require.False(t, unrepaired)
				case protocol.StateClone, protocol.StateRepaired, protocol.StateFailed:
					require.True(t, m.frozen && unrepaired, reply.State)
				}
				switch reply.Type {
				case protocol.Ready, protocol.Resumed:
					require.False(t, unrepaired || m.frozen)
				case protocol.Prepared:
					require.True(t, m.frozen && !unrepaired)
				}
			},
			"": func(t *rapid.T) { require.True(t, m.frozen || !unrepaired, "the workload of an unrepaired clone runs") },
		})
	})
}

// The manual's worked exchange is played to the agent, checksums and all.
func TestTheManualsExchange(t *testing.T) {
	manual, err := os.ReadFile("../docs/wire-protocol.md")
	require.NoError(t, err)
	ours, theirs := net.Pipe()
	defer ours.Close()
	require.NoError(t, ours.SetDeadline(time.Now().Add(time.Minute)))
	m := newMachine()
	go New(m).serve(theirs)
	stream, last := protocol.NewStream(ours), protocol.Type("")
	for text := range strings.Lines(string(manual)) {
		switch speaker, framed, _ := strings.Cut(text, "> "); speaker {
		case "host ":
			_, err := ours.Write([]byte("\n" + framed))
			require.NoError(t, err)
		case "guest":
			want, err := protocol.NewStream(bytes.NewBufferString(framed)).Receive()
			require.NoError(t, err, text)
			got, err := stream.Receive()
			require.NoError(t, err, text)
			for i := range got.Steps {
				got.Steps[i].Microseconds = 0
			}
			for i := range got.Times {
				got.Times[i].Microseconds = 0
			}
			require.Equal(t, want, got)
			if last = got.Type; last == protocol.Prepared {
				m.with(func() { m.id = cloneID })
			}
		}
	}
	assert.Equal(t, protocol.Ready, last)
}

// slowLine holds back the second half of each write.
type slowLine struct {
	net.Conn
	delay time.Duration
}

func (l slowLine) Write(data []byte) (int, error) {
	half, err := l.Conn.Write(data[:len(data)/2])
	if err != nil {
		return half, err
	}
	time.Sleep(l.delay)
	rest, err := l.Conn.Write(data[half:])
	return half + rest, err
}

func TestTheWallClockAllowsForASlowLine(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		m := newMachine()
		host, declared := clone(t, m)
		host.Close()
		dial := host.Dial
		host.Dial = func(ctx context.Context) (net.Conn, error) {
			conn, err := dial(ctx)
			return slowLine{conn, time.Second}, err
		}
		_, err := host.Repair(t.Context(), declared, fullOrder())
		require.NoError(t, err)
		assert.WithinDuration(t, time.Now(), m.clock, 0)
	})
}

func TestAResumeSetsTheWallClock(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		m := newMachine()
		host := connect(t, m)
		_, err := host.Prepare(t.Context(), "P")
		require.NoError(t, err)
		host.Close()
		dial := host.Dial
		host.Dial = func(ctx context.Context) (net.Conn, error) {
			time.Sleep(time.Second)
			conn, err := dial(ctx)
			return slowLine{conn, time.Second}, err
		}
		require.NoError(t, host.Resume(t.Context(), "P"))
		assert.WithinDuration(t, time.Now(), m.clock, 0)
	})
}

func TestAResumeThatCannotSetTheClockStillThaws(t *testing.T) {
	for name, test := range map[string]struct {
		wallClock int64
		change    func(*machine)
		refusal   string
	}{
		"the host sends no time":      {0, func(*machine) {}, ""},
		"the step was never declared": {1, func(m *machine) { m.capabilities = nil }, ""},
		"the call fails":              {1, func(m *machine) { m.failing = "clock" }, "setting the wall clock: injected failure"},
	} {
		m := newMachine()
		test.change(m)
		agent := New(m)
		require.Empty(t, agent.handle(protocol.Message{Type: protocol.Prepare, Transaction: "P"}).Error, name)
		reply := agent.handle(protocol.Message{Type: protocol.Resume, Transaction: "P", WallClockNS: test.wallClock})
		assert.Equal(t, test.refusal, reply.Error, name)
		assert.False(t, m.isFrozen(), name)
		assert.Zero(t, m.clock, name)
	}
}
