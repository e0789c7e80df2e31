package board

import (
	"fmt"
	"io"
	"net"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	vt "github.com/clonecheck/clonecheck/vmm/internal/device/vsock/vsocktest"
)

// patience only keeps a broken test from hanging.
const patience = 30 * time.Second

// longDir makes a directory that no socket address can name, and enters it.
func longDir(t *testing.T) string {
	dir := filepath.Join(t.TempDir(), strings.Repeat("d", 120))
	require.NoError(t, os.Mkdir(dir, 0o700))
	t.Chdir(dir)
	return dir
}

func bounded(t *testing.T) func(net.Conn, error) net.Conn {
	return func(conn net.Conn, err error) net.Conn {
		require.NoError(t, err)
		require.NoError(t, conn.SetDeadline(time.Now().Add(patience)))
		t.Cleanup(func() { _ = conn.Close() })
		return conn
	}
}

func dial(t *testing.T, socket, greeting string) net.Conn {
	conn := bounded(t)(new(net.Dialer).DialContext(t.Context(), "unix", socket))
	if greeting != "" {
		_, err := io.WriteString(conn, greeting)
		require.NoError(t, err)
	}
	return conn
}

func readAll(t *testing.T, conn net.Conn) string {
	data, err := io.ReadAll(conn)
	require.NoError(t, err)
	return string(data)
}

func await(t *testing.T, condition func() bool) {
	t.Helper()
	for deadline := time.Now().Add(patience); !condition(); time.Sleep(time.Millisecond) {
		require.True(t, time.Now().Before(deadline), "timed out")
	}
}

func expect(t *testing.T, driver *vt.Driver, op uint16) (p vt.Packet) {
	t.Helper()
	await(t, func() (ok bool) {
		p, ok = driver.Poll()
		return ok
	})
	require.Equal(t, op, p.Op)
	return p
}

func TestClientOfVsockSocket(t *testing.T) {
	driver := bootDriver(t, newBoard(t, Config{SocketDir: longDir(t)}))
	for _, bad := range []string{"\n", "LISTEN 1\n", "CONNECT 4294967296\n", strings.Repeat("x", maxGreeting)} {
		assert.Empty(t, readAll(t, dial(t, "vsock.sock", bad)))
	}
	client := dial(t, "vsock.sock", "CONNECT 51\n")
	driver.Send(expect(t, driver, vt.Request).Reply(vt.Reset, nil))
	assert.Empty(t, readAll(t, client))

	client = dial(t, "vsock.sock", "CONNECT 52\nping")
	require.NoError(t, client.(*net.UnixConn).CloseWrite())
	request := expect(t, driver, vt.Request)
	assert.Equal(t, uint32(52), request.Destination)
	driver.Send(request.Reply(vt.Response, nil))
	assert.Equal(t, "ping", string(expect(t, driver, vt.Data).Payload))
	shutdown := request.Reply(vt.Shutdown, nil)
	shutdown.Flags = expect(t, driver, vt.Shutdown).Flags
	driver.Send(request.Reply(vt.Data, []byte("pong")))
	driver.Send(shutdown)
	assert.Equal(t, fmt.Sprintf("OK %d\npong", request.Source), readAll(t, client))
	assert.Equal(t, uint32(3), expect(t, driver, vt.Shutdown).Flags)
}

func TestGuestConnectsAndCloseCleansUp(t *testing.T) {
	dir := longDir(t)
	listener, err := net.ListenUnix("unix", &net.UnixAddr{Net: "unix", Name: "vsock.sock_80"})
	require.NoError(t, err)
	descriptors, err := os.ReadDir("/proc/self/fd")
	require.NoError(t, err)
	b := newBoard(t, Config{SocketDir: dir})
	driver := bootDriver(t, b)

	driver.Send(vt.Packet{Header: vt.Header{Source: 1, Destination: 81, Op: vt.Request}})
	expect(t, driver, vt.Reset)
	driver.Send(vt.Packet{Header: vt.Header{Source: 1, Destination: 80, Op: vt.Request}})
	driver.Send(expect(t, driver, vt.Response).Reply(vt.Data, []byte("hello")))
	server := bounded(t)(listener.Accept())
	data := make([]byte, 5)
	_, err = io.ReadFull(server, data)
	require.NoError(t, err)
	assert.Equal(t, "hello", string(data))

	silent, dialing := dial(t, "vsock.sock", ""), dial(t, "vsock.sock", "CONNECT 1\n")
	expect(t, driver, vt.Request)
	require.NoError(t, b.Close())
	for _, conn := range []net.Conn{server, silent, dialing} {
		assert.Empty(t, readAll(t, conn))
		require.NoError(t, conn.Close())
	}
	after, err := os.ReadDir("/proc/self/fd")
	require.NoError(t, err)
	assert.Len(t, after, len(descriptors))
	assert.NoFileExists(t, "vsock.sock")
	require.NoError(t, listener.Close())
	require.ErrorIs(t, b.Start(), net.ErrClosed)
}

func TestNewestSerialConnectionWins(t *testing.T) {
	b := newBoard(t, Config{Model: Ports, SocketDir: longDir(t)})
	require.NoError(t, b.Start())
	for n, port := range map[int]uint16{2: 0x2f8, 3: 0x3e8} {
		old := bounded(t)(b.DialSerial(t.Context(), n))
		newest := dial(t, fmt.Sprintf("serial%d.sock", n), "?")
		assert.Empty(t, readAll(t, old))

		require.NoError(t, b.WritePort(port+4, []byte{2}))
		await(t, func() bool { return in(t, b, port+5, 1)[0]&1 != 0 })
		assert.Equal(t, "?", string(in(t, b, port, 1)))
		require.NoError(t, b.WritePort(port, []byte("!")))
		data := make([]byte, 1)
		_, err := newest.Read(data)
		require.NoError(t, err)
		assert.Equal(t, "!", string(data))
	}
	_, err := b.DialSerial(t.Context(), 1)
	require.ErrorContains(t, err, "no socket behind COM1")
	_, err = b.DialVsock(t.Context(), 1)
	require.ErrorContains(t, err, "no vsock")
}
