package uart

import (
	"bytes"
	"context"
	"io"
	"net"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func drain(u *UART) (data []byte) {
	for u.Read(regLSR)&lsrReceived != 0 {
		data = append(data, u.Read(regData))
	}
	return data
}

func TestTransmitInterrupts(t *testing.T) {
	var console bytes.Buffer
	interrupts := 0
	u := New(&console, func() { interrupts++ })
	u.SetRunning(true)
	u.Write(regIER, ierEmpty)
	assert.Equal(t, 1, interrupts)
	assert.Equal(t, byte(iirEmpty), u.Read(regIIR))
	assert.Equal(t, byte(iirNone), u.Read(regIIR))
	for _, b := range []byte("hello") {
		u.Write(regData, b)
	}
	assert.Equal(t, 2, interrupts)

	u.Write(regLCR, lcrDivisorLatch)
	u.Write(regData, 12)
	u.Write(regLCR, 3)
	u.Write(regMCR, 0x1a)
	u.Write(regData, 'x')
	assert.Equal(t, byte(0x90), u.Read(regMSR))
	assert.Equal(t, "x", string(drain(u)))
	assert.Equal(t, "hello", console.String())
}

func TestInputWaitsForTheGuest(t *testing.T) {
	interrupts := 0
	u := New(io.Discard, func() { interrupts++ })
	u.Write(regIER, ierReceived)
	before := u.Save()
	require.NoError(t, u.Input(t.Context(), []byte("secret")))
	assert.Equal(t, before, u.Save())
	u.Write(regIIR, fcrEnable|fcrClearReceiver)
	assert.Empty(t, drain(u))

	u.Write(regMCR, mcrRTS)
	assert.Zero(t, interrupts)
	u.SetRunning(true)
	assert.Equal(t, 1, interrupts)
	assert.Equal(t, byte(iirFIFO|iirReceived), u.Read(regIIR))
	assert.Equal(t, "secret", string(drain(u)))
}

func TestOnlyTheConsolesUnreadInputIsSaved(t *testing.T) {
	for console, want := range map[io.Writer]string{io.Discard: "0123456789abcdef", nil: ""} {
		source, clone := New(console, func() {}), New(console, func() {})
		source.Write(regMCR, mcrRTS)
		require.NoError(t, source.Input(t.Context(), []byte("0123456789abcdef and more")))
		state := source.Save()
		require.NoError(t, state.Validate())
		clone.Load(state)
		assert.Equal(t, want, string(drain(clone)))
		assert.Equal(t, "0123456789abcdef and more", string(drain(source)))
	}
}

func TestInputIsHeldBackAndNeverDropped(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		u := New(io.Discard, func() {})
		u.Write(regMCR, mcrRTS)
		const size = 200 << 10
		require.NoError(t, u.Input(t.Context(), make([]byte, size)))
		ended, cancel := context.WithCancel(t.Context())
		cancel()
		require.ErrorIs(t, u.Input(ended, []byte("not taken")), context.Canceled)

		go func() { assert.NoError(t, u.Input(t.Context(), []byte("more"))) }()
		time.Sleep(time.Second)
		for range size {
			require.Zero(t, u.Read(regData))
		}
		synctest.Wait()
		assert.Empty(t, drain(u), "the guest gets no rest")
		time.Sleep(2 * maxRest)
		assert.Equal(t, "more", string(drain(u)))
	})
}

func TestBackPressure(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		u := New(nil, func() {})
		defer u.Close()
		u.SetRunning(true)
		u.Write(regMCR, mcrRTS)
		u.Write(regIER, ierEmpty)
		ours, theirs := net.Pipe()
		u.Attach(ours)

		var sent []byte
		for u.Read(regLSR)&lsrEmpty != 0 {
			require.Less(t, len(sent), 3*outputLimit)
			for range fifoSize {
				sent = append(sent, byte(len(sent)%251))
				u.Write(regData, sent[len(sent)-1])
			}
			synctest.Wait()
		}
		assert.Equal(t, byte(iirNone), u.Read(regIIR))

		// A clone has no backlog, and its guest must hear of that.
		woken := false
		clone := New(nil, func() { woken = true })
		clone.Load(u.Save())
		clone.SetRunning(true)
		assert.True(t, woken)

		got := make([]byte, len(sent))
		_, err := io.ReadFull(theirs, got)
		require.NoError(t, err)
		assert.Equal(t, sent, got)
		assert.Equal(t, byte(iirEmpty), u.Read(regIIR))

		long := bytes.Repeat(sent, 20)
		go func() {
			_, _ = theirs.Write(long)
			_ = theirs.Close()
		}()
		for got = nil; len(got) < len(long); {
			synctest.Wait()
			part := drain(u)
			require.NotEmpty(t, part)
			got = append(got, part...)
		}
		assert.Equal(t, long, got)
	})
}
