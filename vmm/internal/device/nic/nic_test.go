package nic_test

import (
	"encoding/binary"
	"io"
	"net"
	"slices"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/clonecheck/clonecheck/internal/netstream"
	"github.com/clonecheck/clonecheck/vmm/internal/device/nic"
	vt "github.com/clonecheck/clonecheck/vmm/internal/device/vsock/vsocktest"
	"github.com/clonecheck/clonecheck/vmm/internal/guestmem"
)

const received, sent = "\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00\x01\x00", "------------"

// guest is a device with vsock's driver, whose first two queues work as a NIC's do.
// Its link has no buffer, and synctest.Wait lets the device do all that it can.
type guest struct {
	vt.Driver
	device     *nic.Device
	link       net.Conn
	interrupts int
}

func newGuest(t *testing.T) *guest {
	memory, err := guestmem.New(vt.RAM)
	require.NoError(t, err)
	g := &guest{}
	var theirs net.Conn
	g.link, theirs = net.Pipe()
	g.device = nic.New(nic.Config{Memory: memory, Interrupt: func() { g.interrupts++ }, Link: theirs})
	g.RAM, g.Store = memory.Bytes(), func(offset uint64, data []byte) {
		g.device.Write(offset, data)
		synctest.Wait()
	}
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

func (g *guest) arrive(frames ...string) {
	go func() {
		for _, frame := range frames {
			_, _ = g.link.Write(netstream.Append(nil, []byte(frame)))
		}
	}()
	synctest.Wait()
}

func (g *guest) takeAll() (buffers []string) {
	for buffer, ok := g.Take(vt.Receive); ok; buffer, ok = g.Take(vt.Receive) {
		buffers = append(buffers, string(buffer))
	}
	return buffers
}

func (g *guest) expect(t *testing.T, frame string) {
	got, err := netstream.NewReader(g.link).Next()
	require.NoError(t, err)
	assert.Equal(t, frame, string(got))
	synctest.Wait()
}

func TestAFrameWaitsForABufferAndForTheDeviceToRun(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g := bootGuest(t)
		g.device.SetRunning(false)
		g.arrive(append(slices.Repeat([]string{"early"}, vt.QueueSize), "late")...)
		assert.Empty(t, g.takeAll())
		assert.Zero(t, g.interrupts)

		g.device.SetRunning(true)
		synctest.Wait()
		assert.Equal(t, slices.Repeat([]string{received + "early"}, vt.QueueSize), g.takeAll())
		assert.Equal(t, 1, g.interrupts)
		g.Offer(vt.Receive, make([]byte, 100))
		g.Kick(vt.Receive)
		assert.Equal(t, []string{received + "late"}, g.takeAll())
	})
}

func TestAFrameOfTheWrongSizeIsDropped(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g := bootGuest(t)
		g.arrive(string(make([]byte, vt.BufferSize)), "next")
		assert.Equal(t, []string{"", received + "next"}, g.takeAll())
		for _, packet := range []string{"", sent, sent + string(make([]byte, netstream.MaxFrame+1)), sent + "next"} {
			g.Offer(vt.Transmit, []byte(packet))
		}
		g.Kick(vt.Transmit)
		g.expect(t, "next")
	})
}

func TestACloneSendsWhatWasQueuedOnItsOwnLink(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		source, clone := bootGuest(t), newGuest(t)
		source.Offer(vt.Transmit, []byte(sent+"taken"))
		source.Offer(vt.Transmit, []byte(sent+"queued"))
		source.Kick(vt.Transmit)
		source.device.SetRunning(false)
		state := source.device.Save()
		require.NoError(t, state.Validate())
		copy(clone.RAM, source.RAM)
		require.NoError(t, clone.device.Load(state))
		clone.device.SetRunning(true)
		clone.expect(t, "queued")
		source.expect(t, "taken")
	})
}

func TestALinkThatHasEndedHoldsNothingUp(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g := bootGuest(t)
		_, err := g.link.Write([]byte("this is no frame"))
		require.NoError(t, err)
		_, err = g.link.Read(make([]byte, 1))
		require.ErrorIs(t, err, io.EOF)
		for range 2 * vt.QueueSize {
			g.Offer(vt.Transmit, []byte(sent+"lost"))
			g.Kick(vt.Transmit)
			_, taken := g.Take(vt.Transmit)
			assert.True(t, taken)
		}
	})
}

// FuzzGuest has the guest write to its rings and to the registers, while frames go both ways.
func FuzzGuest(f *testing.F) {
	f.Add([]byte(sent+"frame"), []byte{0, 0x0c, 0, 3, 0, 0x02, 5, 9, 1, 0x50, 0, 1})
	f.Add([]byte{}, []byte{1, 0x44, 0, 0, 1, 0x38, 0, 64, 1, 0x44, 0, 1, 1, 0x50, 0, 0})
	f.Fuzz(func(t *testing.T, packet, script []byte) {
		synctest.Test(t, func(t *testing.T) {
			g := bootGuest(t)
			go func() { _, _ = io.Copy(io.Discard, g.link) }()
			g.Offer(vt.Transmit, packet)
			for ; len(script) >= 4; script = script[4:] {
				if offset := binary.LittleEndian.Uint16(script[1:]); script[0]%2 == 0 {
					g.RAM[vt.Descriptors(0)+int(offset%0x800)] = script[3]
				} else {
					g.Set(uint64(script[1]), int(script[3])<<(script[2]%32))
					g.arrive(string(packet))
				}
			}
			g.device.SetRunning(false)
			state := g.device.Save()
			require.NoError(t, state.Validate())
			require.NoError(t, g.device.Load(state))
			g.device.SetRunning(true)
		})
	})
}
