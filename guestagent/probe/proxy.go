package probe

import (
	"encoding/json"
	"errors"
	"net"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/clonecheck/clonecheck/guestagent/internal/frame"
	"github.com/clonecheck/clonecheck/guestagent/internal/transport"
	"github.com/clonecheck/clonecheck/guestagent/protocol"
)

// Frame is a message between the host and the agent, as the guest saw it.
type Frame struct {
	FromHost bool
	// Payload is the message's JSON. It may hold a seed, so it must not reach a log.
	Payload []byte
}

// Message decodes the payload, as far as it can be.
func (f Frame) Message() (message protocol.Message) {
	_ = json.Unmarshal(f.Payload, &message)
	return message
}

// handshakeProxy stands where the host expects the agent, and relays their frames. From a repair on it holds them,
// so that a case can reach into each clone of one snapshot and play its handshake differently.
type handshakeProxy struct {
	mu sync.Mutex
	// host and agent are the newest pair of connections.
	host, agent net.Conn
	holding     bool
	held        []Frame
	// passing lets a repair through, until the next prepare.
	passing bool
	// taken is what the ProxyTake with the token takenBy got.
	taken   *Frame
	takenBy string
	// declared is the capabilities of the latest prepare.
	declared []protocol.Step
}

func (s *server) relay(address string) error {
	listener, err := transport.Listen(address)
	if err != nil {
		return err
	}
	agentSocket := strings.TrimPrefix(s.params["agent"], "unix:")
	return acceptAll(listener, func(host net.Conn) {
		defer host.Close()
		agent, err := net.Dial("unix", agentSocket)
		if err != nil {
			time.Sleep(50 * time.Millisecond) // The agent is not up yet, and the host will try again.
			return
		}
		defer agent.Close()
		s.proxy.mu.Lock()
		s.proxy.host, s.proxy.agent = host, agent
		s.proxy.mu.Unlock()
		go func() {
			defer host.Close()
			s.pump(agent, host, false)
		}()
		s.pump(host, agent, true)
	})
}

func (s *server) pump(from, to net.Conn, fromHost bool) {
	frames := frame.NewReader(from, protocol.MaxMessageBytes)
	for {
		payload, err := frames.Next()
		if err != nil {
			return
		}
		next := Frame{FromHost: fromHost, Payload: slices.Clone(payload)}
		t := &s.proxy
		t.mu.Lock()
		switch message := next.Message(); message.Type {
		case protocol.Prepared:
			// Work that waits across the boundary is the first thing that the workload does after it.
			_ = s.workload.ask(runAndMark)
			t.passing, t.declared = false, message.Capabilities
		case protocol.Repair:
			t.holding = !t.passing
		}
		if t.holding {
			t.held = append(t.held, next)
		} else {
			_, err = to.Write(frame.Encode(next.Payload))
		}
		t.mu.Unlock()
		if err != nil {
			return
		}
	}
}

func (t *handshakeProxy) deliver(f Frame) error {
	to := t.host
	if f.FromHost {
		to = t.agent
	}
	if to == nil {
		return errors.New("the host has not connected")
	}
	_, err := to.Write(frame.Encode(f.Payload))
	return err
}

func onProxy[Argument, Result any](name string, serve func(*handshakeProxy, Argument) (Result, error)) Op[Argument, Result] {
	return define(name, func(s *server, argument Argument) (Result, error) {
		s.proxy.mu.Lock()
		defer s.proxy.mu.Unlock()
		return serve(&s.proxy, argument)
	})
}

// Taking is the argument of ProxyTake.
type Taking struct {
	Timeout time.Duration
	// Token is new for each frame. A call whose connection was cut runs on, so its repeat must get the same frame.
	Token string
}

// ProxyTake removes the oldest held frame, waiting for at most the given time. It returns nil if none came.
var ProxyTake = define("proxy-take", func(s *server, taking Taking) (*Frame, error) {
	for deadline := time.Now().Add(taking.Timeout); ; time.Sleep(10 * time.Millisecond) {
		if next := s.proxy.take(taking.Token); next != nil || time.Now().After(deadline) {
			return next, nil
		}
	}
})

func (t *handshakeProxy) take(token string) *Frame {
	t.mu.Lock()
	defer t.mu.Unlock()
	if token != t.takenBy {
		if len(t.held) == 0 {
			return nil
		}
		t.taken, t.takenBy, t.held = &t.held[0], token, t.held[1:]
	}
	return t.taken
}

// ProxyDeliver passes on a frame, whether it was taken or made up.
var ProxyDeliver = onProxy("proxy-deliver", func(t *handshakeProxy, f Frame) (None, error) { return None{}, t.deliver(f) })

// ProxyRelease delivers the given frames and those still held, and stops holding.
var ProxyRelease = onProxy("proxy-release", (*handshakeProxy).release)

// ProxyPass lets the whole handshake through, whether or not its repair has come. It may be repeated.
var ProxyPass = onProxy("proxy-pass", func(t *handshakeProxy, _ None) (None, error) {
	t.passing = true
	return t.release(nil)
})

func (t *handshakeProxy) release(first []Frame) (None, error) {
	var errs []error
	for _, f := range append(first, t.held...) {
		errs = append(errs, t.deliver(f))
	}
	t.holding, t.held = false, nil
	return None{}, errors.Join(errs...)
}

// ProxyDeclared returns the capabilities in the agent's latest answer to a prepare.
var ProxyDeclared = onProxy("proxy-declared", func(t *handshakeProxy, _ None) ([]protocol.Step, error) { return t.declared, nil })
