package external

import (
	"fmt"
	"io"
	"net"
	"os"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

const port = "port.sock"

func startRelay(t *testing.T) *relay {
	t.Chdir(t.TempDir())
	require.NoError(t, os.Mkdir(ScratchDir, 0o700))
	r, err := newRelay(".", port)
	require.NoError(t, err)
	t.Cleanup(r.close)
	r.start()
	return r
}

func connect(t *testing.T, socket string) net.Conn {
	conn, err := net.Dial("unix", socket)
	require.NoError(t, err)
	require.NoError(t, conn.SetDeadline(time.Now().Add(time.Minute)))
	t.Cleanup(func() { conn.Close() })
	return conn
}

func expect(t *testing.T, from io.Reader, text string) {
	got := make([]byte, len(text))
	_, err := io.ReadFull(from, got)
	require.NoError(t, err)
	assert.Equal(t, text, string(got))
}

func TestClientsUseOneLineInTurn(t *testing.T) {
	startRelay(t)
	// Both come before the VMM, and the second speaks first.
	first, second := connect(t, port), connect(t, port)
	fmt.Fprint(second, "two")
	fmt.Fprint(first, "one")
	line := connect(t, SerialLine(port))
	expect(t, line, "one")
	fmt.Fprint(line, "to one")
	expect(t, first, "to one")
	first.Close()
	expect(t, line, "two")
	fmt.Fprint(line, "to two")
	expect(t, second, "to two")

	line.Close()
	rest, err := io.ReadAll(second)
	require.NoError(t, err)
	assert.Empty(t, rest)
}

func TestAGuestWithoutAClientIsNotHeldUp(t *testing.T) {
	startRelay(t)
	_, err := connect(t, SerialLine(port)).Write(make([]byte, 16<<20))
	require.NoError(t, err)
}

func TestARelayWhoseVMMNeverCameLeavesNoSocket(t *testing.T) {
	startRelay(t).close()
	assert.NoFileExists(t, port)
	assert.NoFileExists(t, SerialLine(port))
}
