package tap_test

import (
	"bytes"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"slices"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/clonecheck/clonecheck/harness/internal/tap"
	"github.com/clonecheck/clonecheck/internal/netstream"
)

const (
	name, launchArg = "tap-under-test", "launch"
	// vnetHeader is the tun driver's default size of struct virtio_net_hdr.
	vnetHeader = 10
)

func TestMain(m *testing.M) {
	if len(os.Args) > 2 && os.Args[1] == launchArg {
		fmt.Fprintln(os.Stderr, tap.Launch(3, name, os.Args[2:]))
		os.Exit(1)
	}
	m.Run()
}

// launch runs a command in a new namespace, and returns the relay and the other end of its link.
func launch(t *testing.T, output *bytes.Buffer, command ...string) (*tap.Relay, net.Conn) {
	pair, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_SEQPACKET|unix.SOCK_CLOEXEC, 0)
	require.NoError(t, err)
	ours, theirs := os.NewFile(uintptr(pair[0]), ""), os.NewFile(uintptr(pair[1]), "")
	defer ours.Close()
	defer theirs.Close()
	cmd := exec.Command("/proc/self/exe", append([]string{launchArg}, command...)...)
	cmd.SysProcAttr, cmd.ExtraFiles, cmd.Stdout = tap.Namespace(), []*os.File{theirs}, output
	if err := cmd.Run(); errors.Is(err, syscall.EPERM) || errors.Is(err, syscall.ENOSPC) {
		t.Skip(tap.Unavailable(err))
	}
	launcher, err := net.FileConn(ours)
	require.NoError(t, err)
	defer launcher.Close()
	link, far := net.Pipe()
	relay, err := tap.Join(t.Context(), launcher.(*net.UnixConn), name, link)
	if errors.Is(err, tap.ErrUnavailable) {
		t.Skip(err)
	}
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, relay.Close()) })
	return relay, far
}

func TestTheTapIsOnlyInTheCommandsNamespace(t *testing.T) {
	var interfaces bytes.Buffer
	launch(t, &interfaces, "/bin/cat", "/proc/net/dev")
	assert.Contains(t, interfaces.String(), name)
	_, err := net.InterfaceByName(name)
	assert.Error(t, err)
}

func TestFramesPassBothWaysAndAFullTapHoldsUpItsLink(t *testing.T) {
	relay, link := launch(t, new(bytes.Buffer), "/bin/true")
	device, err := relay.Open()
	require.NoError(t, err)
	frame := func(number int) []byte {
		return fmt.Appendf(nil, "\xff\xff\xff\xff\xff\xff\x02....\x01\x88\xb5%46d", number)
	}

	_, err = device.Write(slices.Concat(make([]byte, vnetHeader), frame(0)))
	require.NoError(t, err)
	arrived, err := netstream.NewReader(link).Next()
	require.NoError(t, err)
	assert.Equal(t, frame(0), arrived)

	sent := 0
	for ; err == nil; sent++ {
		require.Less(t, sent, 4000)
		require.NoError(t, link.SetWriteDeadline(time.Now().Add(time.Second)))
		_, err = link.Write(netstream.Append(nil, frame(sent)))
	}
	require.ErrorIs(t, err, os.ErrDeadlineExceeded)
	for buffer, number := make([]byte, 2000), 0; number < sent-1; {
		size, err := device.Read(buffer)
		require.NoError(t, err)
		// Where /proc/sys is read-only, the kernel adds IPv6 of its own.
		if got := buffer[vnetHeader:size]; got[12] == 0x88 {
			require.Equal(t, frame(number), got)
			number++
		}
	}
}
