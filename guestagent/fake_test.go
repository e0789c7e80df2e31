package guestagent

import (
	"context"
	"errors"
	"fmt"
	"net"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/clonecheck/clonecheck/guestagent/protocol"
	"github.com/clonecheck/clonecheck/guestagent/repair"
)

var (
	errInjected = errors.New("injected failure")
	parentID    = protocol.Generation{1}
	cloneID     = protocol.Generation{2}
)

// machine is a repair.System that only writes down what it is asked to do. No test may use the real one,
// which would set this host's clock and name.
type machine struct {
	mu           sync.Mutex
	capabilities []protocol.Step
	id           protocol.Generation
	// marked is the ID at the last boundary. Without the generation step, watched says whether the kernel notices a
	// change, and overflowed that its log has lost records.
	marked              protocol.Generation
	watched, overflowed bool
	frozen              bool
	online              []int
	clock               time.Time
	identity            protocol.Identity
	seed                []byte
	calls               []string
	network             repair.Network
	// event is the last that a hook got, and token that key's value at the time.
	event repair.Event
	token string
	// Calls whose name starts with failing fail, and those that start with stalling last until their deadline.
	failing, stalling string
}

func newMachine() *machine {
	return &machine{capabilities: protocol.Steps(), id: parentID, online: []int{0}}
}

func (m *machine) with(change func()) {
	m.mu.Lock()
	defer m.mu.Unlock()
	change()
}

func (m *machine) isFrozen() (frozen bool) {
	m.with(func() { frozen = m.frozen })
	return frozen
}

func (m *machine) takeCalls() (calls []string) {
	m.with(func() { calls, m.calls = m.calls, nil })
	return calls
}

func (m *machine) do(name string, effect func()) (err error) {
	m.with(func() {
		if m.calls = append(m.calls, name); m.failing != "" && strings.HasPrefix(name, m.failing) {
			err = errInjected
		} else if effect != nil {
			effect()
		}
	})
	return err
}

func (m *machine) wait(ctx context.Context, name string, effect func()) error {
	err := m.do(name, effect)
	if m.stalling != "" && strings.HasPrefix(name, m.stalling) {
		<-ctx.Done()
		return ctx.Err()
	}
	return err
}

func (m *machine) hook(name string) repair.Hook {
	return func(ctx context.Context, event repair.Event) error {
		return m.wait(ctx, fmt.Sprintf("%s %s", event.Kind, name), func() { m.event, m.token = event, string(event.Data["token"]) })
	}
}

func (m *machine) Capabilities() []protocol.Step             { return slices.Clone(m.capabilities) }
func (m *machine) AwaitGenerator(ctx context.Context) error  { return m.wait(ctx, "generator", nil) }
func (m *machine) AwaitForkReseed(ctx context.Context) error { return m.wait(ctx, "reseed", nil) }
func (m *machine) MarkBoundary() error                       { return m.do("mark", func() { m.marked = m.id }) }
func (m *machine) Rekey() error                              { return m.do("rekey", nil) }
func (m *machine) Thaw() error                               { return m.do("thaw", func() { m.frozen = false }) }

func (m *machine) Origin(context.Context) (origin repair.Origin, err error) {
	err = m.do("origin", func() {
		switch {
		case !m.watched:
			origin = repair.Unknowable
		case m.overflowed:
			origin = repair.Lost
		case m.id == m.marked:
			origin = repair.Same
		default:
			origin = repair.Restored
		}
	})
	return origin, err
}

// withoutID makes a machine whose agent cannot read the ID.
func withoutID(watched bool) *machine {
	m := newMachine()
	m.capabilities, m.watched = protocol.Steps()[1:], watched
	return m
}

func (m *machine) Freeze(ctx context.Context) error {
	return m.wait(ctx, "freeze", func() { m.frozen = true })
}

func (m *machine) SetWallClock(now time.Time) error { return m.do("clock", func() { m.clock = now }) }

func (m *machine) SetIdentity(identity protocol.Identity) error {
	return m.do("identity", func() { m.identity = identity })
}

func (m *machine) AddEntropy(seed []byte) error {
	return m.do("entropy", func() { m.seed = slices.Clone(seed) })
}

func (m *machine) StartVP(index int) error {
	return m.do(fmt.Sprint("vp ", index), func() { m.online = append(m.online, index) })
}

func (m *machine) Generation() (id protocol.Generation, err error) {
	err = m.do("id", func() { id = m.id })
	return id, err
}

func (m *machine) OnlineVPs() (online []int, err error) {
	err = m.do("online", func() { online = slices.Clone(m.online) })
	return online, err
}

func (m *machine) kill(context.Context) error { return m.do("kill", nil) }

func (m *machine) startServices(ctx context.Context) error { return m.wait(ctx, "start", nil) }

func (m *machine) awaitSSH(context.Context) error { return nil }

func (m *machine) startWorkload(ctx context.Context) error { return m.wait(ctx, "workload", nil) }

// newAgent has the hooks a and b.
func newAgent(m *machine) *Agent {
	agent := New(m, m.hook("a"), m.hook("b"))
	agent.restarter, agent.network = m, m.network
	agent.notify = func([]byte) error { return m.do("notify", nil) }
	return agent
}

// connect starts an agent, and returns a host that reaches it over pipes.
func connect(t *testing.T, m *machine) *protocol.Host {
	agent := newAgent(m)
	host := &protocol.Host{Dial: func(context.Context) (net.Conn, error) {
		ours, theirs := net.Pipe()
		go agent.serve(theirs)
		return ours, nil
	}}
	t.Cleanup(host.Close)
	return host
}
