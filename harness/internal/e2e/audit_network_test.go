package e2e_test

import (
	"os"
	"os/exec"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// onlineInit takes a lease, as Alpine does, and has a fixed address, a secret of the kernel and a server on its lease.
const onlineInit = `#!/bin/busybox sh
/bin/busybox --install -s /bin
ip link set lo up
ip link set eth0 up
ip address add fd00::7/64 dev eth0
echo 1-2-3-4 > /proc/sys/net/ipv4/tcp_fastopen_key
udhcpc -s /bin/lease
httpd -p "$(cat /run/address):80"
echo online
while :; do sleep 999; done
`

const leaseScript = `#!/bin/sh
case $1 in
deconfig) ip -4 address flush eth0 ;;
bound) ip address replace "$ip/$mask" dev eth0; echo "$ip" > /run/address; echo "nameserver $dns" > /etc/resolv.conf ;;
esac
`

func TestAuditComparesTheNetworkOfAnImagesOwnInit(t *testing.T) {
	t.Chdir(t.TempDir())
	path, err := exec.LookPath("busybox")
	require.NoError(t, err)
	busybox, err := os.ReadFile(path)
	require.NoError(t, err)
	write(t, "root/bin/busybox", string(busybox))
	write(t, "root/sbin/init", onlineInit)
	write(t, "root/bin/lease", leaseScript)
	output := audit(t, 1, "--rootfs", "root", "--init", "--until", "online", "--kernel", guestKernel.Image)
	assertRows(t, output, "REPEATS +differs", "MAC address", "IPv4 address", "DHCP client identifier", "TCP Fast Open key")
	assertRows(t, output, "REPEATS +REPEATS", "IPv6 address")
	assertRows(t, output, "- +REPEATS", "httpd:socket")
	assert.Contains(t, output, "TCP port 80")
	assert.NotContains(t, output, "resolv.conf")
	assert.Contains(t, output, "The workload is alive", "the agent starts udhcpc again")
	assert.Contains(t, output, "Command line: httpd -p")
}
