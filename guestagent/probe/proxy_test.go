package probe

import (
	"encoding/json"
	"net"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/clonecheck/clonecheck/guestagent/protocol"
)

// proxied is a proxy between two streams.
type proxied struct {
	*testing.T
	server      *server
	host, agent *protocol.Stream
}

func newProxied(t *testing.T) proxied {
	s := &server{}
	var host, agent net.Conn
	host, s.proxy.host = net.Pipe()
	agent, s.proxy.agent = net.Pipe()
	for _, conn := range []net.Conn{host, agent} {
		require.NoError(t, conn.SetDeadline(time.Now().Add(30*time.Second)))
		t.Cleanup(func() { conn.Close() })
	}
	go s.pump(s.proxy.host, s.proxy.agent, true)
	go s.pump(s.proxy.agent, s.proxy.host, false)
	return proxied{t, s, protocol.NewStream(host), protocol.NewStream(agent)}
}

func (p proxied) call(name string, argument any) any {
	body, _ := json.Marshal(argument) // Each argument encodes.
	result, err := handlers[name](p.server, body)
	assert.NoError(p, err)
	return result
}

func (p proxied) send(from *protocol.Stream, kind protocol.Type, transaction string) {
	require.NoError(p, from.Send(protocol.Message{Type: kind, Transaction: transaction}))
}

func (p proxied) expect(at *protocol.Stream, transaction string) {
	message, err := at.Receive()
	require.NoError(p, err)
	assert.Equal(p, transaction, message.Transaction)
}

func (p proxied) expectTaken(token, transaction string) {
	frame := p.call(ProxyTake.name, Taking{Timeout: 10 * time.Second, Token: token}).(*Frame)
	require.NotNil(p, frame)
	assert.Equal(p, transaction, frame.Message().Transaction)
}

func TestATakeWhoseAnswerWasLostCanBeRepeated(t *testing.T) {
	p := newProxied(t)
	p.send(p.host, protocol.Repair, "first")
	p.expectTaken("a", "first")
	p.send(p.host, protocol.Commit, "second")
	p.expectTaken("a", "first")
	p.expectTaken("b", "second")
}

func TestAPassLastsUntilTheNextPrepare(t *testing.T) {
	p := newProxied(t)
	p.call(ProxyPass.name, None{})
	p.send(p.host, protocol.Repair, "after the pass")
	p.expect(p.agent, "after the pass")

	p.send(p.agent, protocol.Prepared, "prepared")
	p.expect(p.host, "prepared")
	p.send(p.host, protocol.Repair, "held")
	p.expectTaken("a", "held")

	p.send(p.host, protocol.Repair, "before the pass")
	go p.call(ProxyPass.name, None{})
	p.expect(p.agent, "before the pass")
}
