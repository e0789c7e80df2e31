package vmm

import (
	"context"
	"net"

	"github.com/clonecheck/clonecheck/guestagent/protocol"
	"github.com/clonecheck/clonecheck/vmm/internal/board"
)

// agentSerialPort is COM2, which the guest calls /dev/ttyS1.
const agentSerialPort = 2

// AwaitAgent returns once the agent of a booting guest answers.
func (m *Machine) AwaitAgent(ctx context.Context) error {
	ctx, end := m.begin(ctx)
	defer end()
	return m.agent.AwaitAgent(ctx)
}

func (m *Machine) dialAgent(ctx context.Context) (conn net.Conn, err error) {
	if m.model == board.Model(ModelPorts) {
		conn, err = m.board.DialSerial(ctx, agentSerialPort)
	} else {
		conn, err = m.board.DialVsock(ctx, protocol.Port)
	}
	if err == nil && m.options.WrapAgent != nil {
		conn = m.options.WrapAgent(conn)
	}
	return conn, err
}
