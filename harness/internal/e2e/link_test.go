package e2e_test

import (
	"net"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/clonecheck/clonecheck/internal/netstream"
)

// linkServer answers once a frame has come in. An interface that comes up solicits its IPv6 neighbours.
const linkServer = `#!/bin/sh
echo serving
read -r request
echo 0x1003 > /sys/class/net/eth0/flags
while read -r frames < /sys/class/net/eth0/statistics/rx_packets && [ "$frames" = 0 ]; do :; done
read -r mac < /sys/class/net/eth0/address
echo "a frame came back as $mac"
`

// reflectFrames listens on a socket, and sends each frame back to where it came from.
func reflectFrames(t *testing.T, socket string) {
	listener, err := net.Listen("unix", socket)
	require.NoError(t, err)
	t.Cleanup(func() { listener.Close() })
	go func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			go func() {
				defer conn.Close()
				frames := netstream.NewReader(conn)
				for frame, err := frames.Next(); err == nil; frame, err = frames.Next() {
					_, _ = conn.Write(netstream.Append(nil, frame))
				}
			}()
		}
	}()
}

func TestEachCloneConnectsToItsOwnLink(t *testing.T) {
	t.Chdir(t.TempDir())
	write(t, "server", linkServer)
	reflectFrames(t, "a.sock")
	reflectFrames(t, "b.sock")
	assert.Contains(t, run(t, 2, "vm", "boot", "--link", "server"), "must be a Unix socket")
	assert.Contains(t, run(t, 2, "vm", "restore", "snap", "--clones", "2", "--link", "a.sock"), "one for each VM")

	run(t, 0, "vm", "snapshot", "snap", "--link", "a.sock", "--until", "serving", "--", "./server")
	output := ask(t, "snap", "--clones", "2", "--link", "a.sock", "--mac", "02:00:00:00:00:0a", "--link", "b.sock", "--mac", "02:00:00:00:00:0b")
	assert.Equal(t, 2, strings.Count(output, "a frame came back"))
	assert.Regexp(t, `(?m)^\W*1\W.* as 02:00:00:00:00:0a`, output)
	assert.Regexp(t, `(?m)^\W*2\W.* as 02:00:00:00:00:0b`, output)
	assert.Contains(t, run(t, 2, "vm", "restore", "snap", "--mac", "02:00:00:00:00:0a"), "need a --link")
	assert.Contains(t, run(t, 1, "vm", "restore", "snap"), "the snapshot has a NIC")
}

func TestQEMUKeepsItsNICBalloonAndEntropyDevice(t *testing.T) {
	s := newSite(t)
	s.start("--target", "qemu", "--run", "NET-1|NET-2|DEV-1").passes(
		"net/idle-queues", "net/arriving-frames", "net/full-receive-queue", "net/full-transmit-queue", "net/own-link",
		"net/given-identity", "net/default-identity", "net/source-keeps-identity",
		"dev/inflated-balloon", "dev/inflating-balloon", "dev/idle-rng", "dev/busy-rng")
}

// An agent that takes the NIC down meanwhile hangs its kernel. By default QEMU announces five times, which does so only rarely.
func TestARepairEndsWhileQEMUAnnouncesTheNIC(t *testing.T) {
	program := filepath.Join(t.TempDir(), "qemu")
	write(t, program, `#!/bin/sh
exec qemu-system-x86_64 -global migration.announce-rounds=1000 -global migration.announce-initial=5 -global migration.announce-max=5 "$@"
`)
	newSite(t).start("--target", "qemu", "--vmm-path", program, "--run", "net/given-identity").passes("net/given-identity")
}
