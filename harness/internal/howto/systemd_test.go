// Package howto_test runs the manual's scripts. As a package of its own it runs beside the other long tests.
package howto_test

import (
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	_ "github.com/clonecheck/clonecheck/harness/internal/cli" // A change to it must void cached results.
)

// The scripts of docs/systemd.md run here, on an image that has the further services and checks in testdata/systemd.
func TestTheSystemdGuestBecomesTwoRepairedClones(t *testing.T) {
	if _, err := exec.LookPath("mmdebstrap"); err != nil || os.Geteuid() != 0 {
		t.Skip("building the image needs mmdebstrap, and root")
	}
	const checkout, example = "../../..", "../../../docs/examples/systemd/"
	dir := t.TempDir()
	execute := func(command ...string) string { return executeIn(t, dir, command...) }
	execute("go", "build", "-buildvcs=false", "-o", dir, checkout+"/harness/cmd/clonecheck")
	execute("make", "-C", checkout, "agent")
	execute(example+"build-image", checkout+"/bin/agent", dir+"/image", `--customize-hook=cp -r testdata/systemd/. "$1"`)
	output := execute(example+"clone-qemu", dir+"/image", dir+"/vms")

	// A clone prints this line only if all of its own checks hold.
	clones := regexp.MustCompile(`this clone: name=(\S+) machine=(\S+) boot=(\S+) token=(\S+) ssh=(\S+)`).FindAllStringSubmatch(output, -1)
	require.Len(t, clones, 2, output)
	assert.Equal(t, []string{"web-1", "web-2"}, []string{clones[0][1], clones[1][1]})
	for i, value := range clones[0] {
		assert.NotEqual(t, value, clones[1][i])
	}
	assert.Regexp(t, `(?s)"mac":"52:54:00:00:00:11".*"mac":"52:54:00:00:00:12"`, output, "each clone takes its device's MAC")
	first, second := leases(t, output)
	assert.Contains(t, output, "link: web-2 reached web-1 at "+first)
	assert.Contains(t, output, "link: web-1 answered "+second)
	assert.Contains(t, output, "can show the source's boot ID")
	for _, clone := range clones {
		assert.Contains(t, output, `"machine_id":"`+clone[2]+`","boot_id":"`+clone[3]+`"`)
	}

	// The same kernel and script serve a guest of a few seconds, with the checks in testdata/plain/init.
	t.Run("plain", func(t *testing.T) {
		busybox, err := exec.LookPath("busybox")
		if err != nil || exec.Command("ldd", busybox).Run() == nil {
			t.Skip("this guest needs a static BusyBox")
		}
		executeIn(t, dir, "go", "build", "-buildvcs=false", "-o", dir+"/plain/root/bin/helper", "./testdata/plain/helper")
		executeIn(t, dir, "sh", "-ec", `cp "$2" "$3" "$1/root/bin"; cp testdata/plain/init testdata/plain/network "$4" "$1/root"; cd "$1"; ln -s ../image/vmlinuz
			truncate -s 1M disk; cd root; mkdir modules
			tar -xf ../../image/root.tar -C modules --transform 's,.*/,,' --wildcards '*failover.ko.xz' '*/virtio_net.ko.xz' '*/veth.ko.xz' \
				'*/llc.ko.xz' '*/stp.ko.xz' '*/bridge.ko.xz'
			find . | busybox cpio -o -H newc >../initrd`,
			"-", dir+"/plain", busybox, checkout+"/bin/agent/clonecheck-agent", example+"root/etc/clonecheck/hooks/50-peer")
		output := executeIn(t, dir, example+"clone-qemu", dir+"/plain", dir+"/vms-plain")
		clones := regexp.MustCompile(`this clone: name=web-\d boot=\S+ network=(\S+); all is right`).FindAllStringSubmatch(output, -1)
		require.Len(t, clones, 2, output)
		for value := range strings.SplitSeq(clones[0][1], ",") {
			assert.NotContains(t, clones[1][1], value)
		}
		first, _ := leases(t, output)
		assert.Contains(t, output, "link: web-2 reached web-1 at "+first)
		source, err := os.ReadFile(dir + "/vms-plain/source/console")
		require.NoError(t, err)
		assert.Contains(t, string(source), "the source: 1 route, 1 connection")
		assert.Contains(t, output, "eth0 has a MAC that the agent made")
		assert.Contains(t, output, "/etc/machine-id cannot be created")
		assert.Contains(t, output, "(helper) watches for a fork")
	})
}

// leases returns the addresses of the two clones.
func leases(t *testing.T, output string) (first, second string) {
	nics := regexp.MustCompile(`"addresses":\["(10\.0\.0\.\d+)/24"`).FindAllStringSubmatch(output, -1)
	require.Len(t, nics, 2, output)
	assert.NotEqual(t, nics[0][1], nics[1][1])
	return nics[0][1], nics[1][1]
}

// executeIn finds programs in dir, and shows the consoles of the VMs there if the command fails.
func executeIn(t *testing.T, dir string, command ...string) string {
	cmd := exec.CommandContext(t.Context(), command[0], command[1:]...)
	cmd.Env = append(os.Environ(), "ACCEL=tcg", "CGO_ENABLED=0", "PATH="+dir+":"+os.Getenv("PATH"))
	said, err := cmd.CombinedOutput()
	consoles, _ := filepath.Glob(dir + "/vms*/*/console")
	shown := string(said)
	for _, console := range consoles {
		text, _ := os.ReadFile(console)
		shown += "\n" + console + ":\n" + string(text)
	}
	require.NoError(t, err, "%s", shown)
	return string(said)
}
