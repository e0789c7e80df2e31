package vsock_test

import (
	"bytes"
	"context"
	"io"
	"net"
	"os"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/clonecheck/clonecheck/vmm/internal/device/vsock"
	vt "github.com/clonecheck/clonecheck/vmm/internal/device/vsock/vsocktest"
)

func TestRefusal(t *testing.T) {
	scenario(t, func(t *testing.T, g *guest) {
		_, err := newGuest(t).device.Dial(t.Context(), 52)
		require.ErrorIs(t, err, vsock.ErrRefused)

		wait := g.dial(t.Context())
		g.Send(g.expect(vt.Request).Reply(vt.Reset, nil))
		_, err = wait()
		require.ErrorIs(t, err, vsock.ErrRefused)
		g.expectSilence()

		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		_, err = g.device.Dial(ctx, 52)
		require.ErrorIs(t, err, context.DeadlineExceeded)
		assert.Equal(t, g.expect(vt.Request).Source, g.expect(vt.Reset).Source)
	})
}

func TestOrderlyClose(t *testing.T) {
	scenario(t, func(t *testing.T, g *guest) {
		conn, opened := g.connect()
		require.NoError(t, conn.CloseWrite())
		assert.Equal(t, uint32(2), g.expect(vt.Shutdown).Flags)
		_, err := conn.Write([]byte("x"))
		require.ErrorIs(t, err, syscall.EPIPE)

		g.Send(opened.Reply(vt.Data, []byte("last words")))
		shutdown := opened.Reply(vt.Shutdown, nil)
		shutdown.Flags = 3
		g.Send(shutdown)
		g.expect(vt.Reset)
		data, err := io.ReadAll(conn)
		require.NoError(t, err)
		assert.Equal(t, "last words", string(data))
	})
}

func TestWriteKeepsToCreditAndBuffers(t *testing.T) {
	scenario(t, func(t *testing.T, g *guest) {
		const window = 50_000
		conn, opened := g.connect()
		update := opened.Reply(vt.CreditUpdate, nil)
		update.Window = window
		g.Send(update)
		message := bytes.Repeat([]byte("0123456789a"), 20_000)
		go func() {
			_, err := conn.Write(message)
			assert.NoError(t, err)
		}()
		var got []byte
		for len(got) < len(message) {
			for len(got) < min(len(message), int(update.Consumed)+window) {
				got = append(got, g.expect(vt.Data).Payload...)
			}
			g.expectSilence()
			require.LessOrEqual(t, len(got), int(update.Consumed)+window)
			update.Consumed = uint32(len(got))
			g.Send(update)
		}
		assert.Equal(t, message, got)
	})
}

func TestGuestKeepsToCredit(t *testing.T) {
	scenario(t, func(t *testing.T, g *guest) {
		conn, opened := g.connect()
		half := make([]byte, opened.Window/2)
		g.Send(opened.Reply(vt.Data, half))
		_, err := io.ReadFull(conn, half)
		require.NoError(t, err)
		assert.Equal(t, opened.Window/2, g.expect(vt.CreditUpdate).Consumed)

		g.Send(opened.Reply(vt.Data, half))
		g.Send(opened.Reply(vt.Data, half))
		g.expectSilence()
		g.Send(opened.Reply(vt.Data, []byte{1}))
		g.expect(vt.Reset)
		data, err := io.ReadAll(conn)
		require.ErrorIs(t, err, syscall.ECONNRESET)
		assert.Len(t, data, int(opened.Window))
	})
}

// Linux sends no more than its own buffer holds, and never asks for credit.
func TestAGuestWithASmallBufferGetsCredit(t *testing.T) {
	scenario(t, func(t *testing.T, g *guest) {
		conn, opened := g.connect()
		all := opened.Reply(vt.Data, make([]byte, 4096))
		all.Window = 4096
		g.Send(all)
		_, err := io.ReadFull(conn, all.Payload)
		require.NoError(t, err)
		assert.Equal(t, all.Window, g.expect(vt.CreditUpdate).Consumed)
	})
}

func TestDeadlinesAndClose(t *testing.T) {
	scenario(t, func(t *testing.T, g *guest) {
		conn, _ := g.connect()
		require.NoError(t, conn.SetDeadline(time.Now().Add(time.Second)))
		n, err := conn.Write(make([]byte, 1<<20))
		require.ErrorIs(t, err, os.ErrDeadlineExceeded)
		assert.Equal(t, vt.QueueSize*(vt.BufferSize-44), n)
		_, err = conn.Read(make([]byte, 1))
		require.ErrorIs(t, err, os.ErrDeadlineExceeded)

		require.NoError(t, conn.SetDeadline(time.Time{}))
		time.AfterFunc(time.Hour, g.device.Close)
		_, err = conn.Read(make([]byte, 1))
		require.ErrorIs(t, err, net.ErrClosed)
	})
}

func TestPauseKeepsConnectionsAndKicks(t *testing.T) {
	scenario(t, func(t *testing.T, g *guest) {
		conn, opened := g.connect()
		g.device.SetRunning(false)
		g.Set(0x64, 1)
		g.Send(opened.Reply(vt.Data, []byte("ping")))
		ram, interrupts := bytes.Clone(g.RAM), g.interrupts.Load()
		go func() {
			_, err := conn.Write([]byte("pong"))
			assert.NoError(t, err)
		}()
		synctest.Wait()
		assert.True(t, bytes.Equal(ram, g.RAM))
		assert.Equal(t, interrupts, g.interrupts.Load())

		g.device.SetRunning(true)
		assert.Equal(t, "pong", string(g.expect(vt.Data).Payload))
		assert.Equal(t, interrupts+1, g.interrupts.Load())
		data := make([]byte, 4)
		_, err := io.ReadFull(conn, data)
		require.NoError(t, err)
		assert.Equal(t, "ping", string(data))
		assert.Nil(t, g.TakeEvent())
	})
}

func TestTransmitInterruptIsPutOffButNeverLost(t *testing.T) {
	scenario(t, func(t *testing.T, g *guest) {
		conn, opened := g.connect()
		interruptsAfter := func(step func()) int32 {
			g.Set(0x64, 1)
			g.interrupts.Store(0)
			step()
			return g.interrupts.Load()
		}
		send := func() { g.Send(opened.Reply(vt.Data, []byte("x"))) }
		sleep := func() { time.Sleep(time.Second) }
		sleep()

		assert.Zero(t, interruptsAfter(send))
		assert.EqualValues(t, 1, interruptsAfter(send), "a quarter of the queue")

		assert.Zero(t, interruptsAfter(send))
		assert.EqualValues(t, 1, interruptsAfter(func() { _, _ = conn.Write([]byte("y")) }))
		assert.Zero(t, interruptsAfter(sleep))

		assert.Zero(t, interruptsAfter(send))
		g.device.SetRunning(false)
		assert.Zero(t, interruptsAfter(sleep))
		g.device.SetRunning(true)
		assert.EqualValues(t, 1, interruptsAfter(sleep))
	})
}

func TestCloneWaitsForTransportReset(t *testing.T) {
	for generations := 1; generations <= vt.QueueSize+1; generations++ {
		scenario(t, func(t *testing.T, g *guest) {
			_, old := g.connect()
			// The snapshot comes between these packets and their notification.
			g.Offer(vt.Transmit, old.Reply(vt.Data, []byte("stale")).Encode())
			g.Offer(vt.Transmit, request(9).Encode())
			g = g.clone()
			require.Len(t, g.incoming, 1)
			for range generations - 1 {
				g = g.clone()
			}
			assert.Equal(t, int32(1), g.interrupts.Load())

			wait := g.dial(t.Context())
			for range generations {
				g.Kick(vt.Event)
				g.expectSilence()
				require.Equal(t, []byte{0, 0, 0, 0}, g.TakeEvent())
			}
			require.Nil(t, g.TakeEvent())
			// A clone resets the old connection and its stale packet. Its own clones reset the request instead.
			second := old.Destination
			if generations > 1 {
				second = 9
			}
			assert.ElementsMatch(t, []uint32{old.Destination, second}, []uint32{g.expect(vt.Reset).Destination, g.expect(vt.Reset).Destination})
			fresh := g.expect(vt.Request)
			assert.NotEqual(t, old.Source, fresh.Source)
			g.Send(fresh.Reply(vt.Response, nil))
			_, err := wait()
			require.NoError(t, err)
		})
	}
}

func TestFloodIsBounded(t *testing.T) {
	scenario(t, func(t *testing.T, g *guest) {
		sent := uint32(0)
		for g.Send(request(sent)) {
			sent++
			require.Less(t, sent, uint32(5000), "the device never pushed back")
		}
		assert.Len(t, g.incoming, vsock.MaxConnections)
		for port := uint32(vsock.MaxConnections); port < sent; port++ {
			require.Equal(t, port, g.expect(vt.Reset).Destination)
		}
		require.NoError(t, g.incoming[0].Close())
		g.expect(vt.Reset)
		g.connect()
	})
}

func TestScatteredPacket(t *testing.T) {
	scenario(t, func(t *testing.T, g *guest) {
		conn, opened := g.connect()
		g.Offer(vt.Transmit, opened.Reply(vt.Data, []byte("scattered")).Encode())
		table := g.RAM[vt.Descriptors(vt.Transmit):]
		address := le.Uint64(table[16:])
		for i, length := range []uint32{10, 0, 37, 6} {
			descriptor := table[16*(i+1):]
			le.PutUint64(descriptor, address)
			le.PutUint32(descriptor[8:], length)
			descriptor[12], descriptor[14] = byte(min(1, 3-i)), byte(i+2)
			address += uint64(length)
		}
		g.Kick(vt.Transmit)
		data := make([]byte, 20)
		n, err := conn.Read(data)
		require.NoError(t, err)
		assert.Equal(t, "scattered", string(data[:n]))
	})
}

func TestMalformedQueueStopsTheDeviceUntilReset(t *testing.T) {
	// The packet is in the second descriptor.
	for name, corrupt := range map[string]func(rings []byte){
		"loop":           func(rings []byte) { rings[28], rings[30] = 1, 1 },
		"next too high":  func(rings []byte) { rings[28], rings[30] = 1, vt.QueueSize },
		"indirect":       func(rings []byte) { rings[28] = 4 },
		"writable":       func(rings []byte) { rings[28] = 2 },
		"outside RAM":    func(rings []byte) { le.PutUint64(rings[16:], 1<<64-8) },
		"head too high":  func(rings []byte) { rings[0x106] = vt.QueueSize },
		"index too high": func(rings []byte) { rings[0x103] = 1 },
	} {
		t.Run(name, func(t *testing.T) {
			scenario(t, func(t *testing.T, g *guest) {
				conn, opened := g.connect()
				g.Offer(vt.Transmit, opened.Reply(vt.Data, []byte("x")).Encode())
				corrupt(g.RAM[vt.Descriptors(vt.Transmit):])
				g.Kick(vt.Transmit)
				assert.Equal(t, uint32(64|15), g.register(0x70))
				_, err := conn.Read(make([]byte, 1))
				require.ErrorIs(t, err, syscall.ECONNRESET)
				g.Boot()
				g.connect()
			})
		})
	}
}

// FuzzGuest sends a packet on an open connection, and then writes to rings and registers as a script says.
func FuzzGuest(f *testing.F) {
	data := request(1)
	data.Op, data.Payload = vt.Data, []byte("data")
	f.Add(data.Encode(), []byte{})
	f.Add(request(2).Encode(), []byte{0, 0x1c, 4, 1, 0, 0x02, 5, 9, 1, 0x50, 0, 1})
	f.Add([]byte{}, []byte{1, 0x44, 0, 0, 1, 0x38, 0, 64, 1, 0x44, 0, 1, 1, 0x50, 0, 0})
	f.Fuzz(func(t *testing.T, packet, script []byte) {
		g := bootGuest(t)
		g.Send(request(1))
		conn := g.incoming[0]
		conn.Accept()
		g.Offer(vt.Transmit, packet)
		g.Kick(vt.Transmit)
		for ; len(script) >= 4; script = script[4:] {
			if offset := le.Uint16(script[1:]); script[0]%2 == 0 {
				g.RAM[vt.Descriptors(0)+int(offset%0xc00)] = script[3]
			} else {
				g.Set(uint64(script[1]), int(script[3])<<(script[2]%32))
			}
		}
		require.NoError(t, conn.Close())
		g.device.SetRunning(false)
		state := g.device.Save()
		require.NoError(t, state.Validate())
		require.NoError(t, g.device.Load(state))
		g.device.SetRunning(true)
	})
}
