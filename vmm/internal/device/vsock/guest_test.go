package vsock_test

import (
	"context"
	"encoding/binary"
	"sync/atomic"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/clonecheck/clonecheck/vmm/internal/device/vsock"
	vt "github.com/clonecheck/clonecheck/vmm/internal/device/vsock/vsocktest"
	"github.com/clonecheck/clonecheck/vmm/internal/guestmem"
)

var le = binary.LittleEndian

// guest is a device with its driver.
type guest struct {
	vt.Driver
	t          *testing.T
	device     *vsock.Device
	interrupts atomic.Int32
	incoming   []*vsock.Conn
}

func newGuest(t *testing.T) *guest {
	memory, err := guestmem.New(vt.RAM)
	require.NoError(t, err)
	g := &guest{t: t}
	g.device = vsock.New(vsock.Config{
		Memory:    memory,
		Interrupt: func() { g.interrupts.Add(1) },
		Incoming:  func(conn *vsock.Conn, _ uint32) { g.incoming = append(g.incoming, conn) },
	})
	g.RAM, g.Store = memory.Bytes(), g.device.Write
	t.Cleanup(func() {
		g.device.Close()
		assert.NoError(t, memory.Close())
	})
	return g
}

func bootGuest(t *testing.T) *guest {
	g := newGuest(t)
	g.device.SetRunning(true)
	g.Boot()
	return g
}

// scenario runs a test in a bubble, where it can tell that a goroutine is blocked for good.
func scenario(t *testing.T, body func(*testing.T, *guest)) {
	synctest.Test(t, func(t *testing.T) { body(t, bootGuest(t)) })
}

// clone leaves g quiesced and returns a running copy.
func (g *guest) clone() *guest {
	g.device.SetRunning(false)
	state := g.device.Save()
	require.NoError(g.t, state.Validate())
	clone := newGuest(g.t)
	ram := clone.RAM
	copy(ram, g.RAM)
	clone.Driver = g.Driver
	clone.RAM, clone.Store = ram, clone.device.Write
	require.NoError(g.t, clone.device.Load(state))
	clone.device.SetRunning(true)
	return clone
}

func (g *guest) register(offset uint64) uint32 {
	var data [4]byte
	g.device.Read(offset, data[:])
	return le.Uint32(data[:])
}

func (g *guest) expect(op uint16) vt.Packet {
	g.t.Helper()
	synctest.Wait()
	p, ok := g.Poll()
	require.True(g.t, ok, "no packet")
	require.Equal(g.t, op, p.Op)
	return p
}

func (g *guest) expectSilence() {
	g.t.Helper()
	synctest.Wait()
	p, ok := g.Poll()
	require.False(g.t, ok, "unexpected %+v", p.Header)
}

// dial returns a function that waits for the result.
func (g *guest) dial(ctx context.Context) func() (*vsock.Conn, error) {
	var conn *vsock.Conn
	done := make(chan error, 1)
	go func() {
		var err error
		conn, err = g.device.Dial(ctx, 52)
		done <- err
	}()
	return func() (*vsock.Conn, error) {
		err := <-done
		return conn, err
	}
}

// connect returns a connection and the request that opened it.
func (g *guest) connect() (*vsock.Conn, vt.Packet) {
	wait := g.dial(g.t.Context())
	request := g.expect(vt.Request)
	g.Send(request.Reply(vt.Response, nil))
	conn, err := wait()
	require.NoError(g.t, err)
	return conn, request
}

func request(source uint32) vt.Packet {
	return vt.Packet{Header: vt.Header{Source: source, Destination: 80, Op: vt.Request, Window: 1 << 20}}
}
