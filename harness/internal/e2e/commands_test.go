package e2e_test

import (
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/u-root/u-root/pkg/ldd"
)

func TestDemoShowsWhatRepeats(t *testing.T) {
	output := run(t, 0, "demo")
	for row, verdicts := range map[string][2]string{
		"generation ID":      {"differs", "differs"},
		"host name":          {"REPEATS", "differs"},
		"machine ID":         {"REPEATS", "differs"},
		"boot ID":            {"REPEATS", "differs"},
		"kernel draw":        {`\w+`, "differs"}, // Without repair, the draw races the kernel's own reseed.
		"cached generator":   {"REPEATS", "REPEATS"},
		"repaired generator": {"REPEATS", "differs"},
	} {
		assert.Regexp(t, `(?m)^`+row+` +\w+ +\w+ +`+verdicts[0]+` +\w+ +\w+ +`+verdicts[1]+`$`, output)
	}
	assert.Regexp(t, `wall-clock error +-[1-9]\S+s +-[1-9]\S+s +\S+s +\S+s`, output)
}

// makeRoot makes a root file system with this host's shell, and a workload that draws a token as it starts.
func makeRoot(t *testing.T) {
	libraries, err := ldd.List("/bin/sh")
	require.NoError(t, err)
	for _, file := range append(libraries, "/bin/sh") {
		content, err := os.ReadFile(file)
		require.NoError(t, err)
		write(t, filepath.Join("root", file), string(content))
	}
	write(t, "root/usr/local/bin/app", `#!/bin/sh
read -r token < /proc/sys/kernel/random/uuid
echo "$token" > /srv/token
echo "app is up" > /dev/stdout
while read -r request; do :; done
`)
	write(t, "root/srv/node.id", "baked in\n")
	write(t, "root/etc/ssh/ssh_host_ed25519_key", "not really a key\n")
	write(t, "root/etc/hostname", "builder\n")
	write(t, "root/etc/machine-id", "0123456789abcdef0123456789abcdef\n")
	require.NoError(t, os.MkdirAll("root/var/lib/dbus", 0o755))
	require.NoError(t, os.Symlink("/etc/machine-id", "root/var/lib/dbus/machine-id"))
}

const showToken = `read -r token < /srv/token; echo "$token"`

func audit(t *testing.T, code int, flags ...string) string {
	arguments := append([]string{"audit", "--until", "app is up", "--for", "0s", "--check", showToken}, flags...)
	return run(t, code, append(arguments, "--", "app")...)
}

func assertRow(t *testing.T, output, verdicts, name string) {
	t.Helper()
	assert.Regexp(t, `(?m)^`+verdicts+` +\w+ +`+regexp.QuoteMeta(name)+`$`, output)
}

func TestAudit(t *testing.T) {
	t.Chdir(t.TempDir())
	makeRoot(t)

	t.Run("it lists what repair leaves", func(t *testing.T) {
		require.NoError(t, exec.Command("tar", "-cf", "root.tar", "-C", "root", ".").Run())
		output := audit(t, 1, "--rootfs", "root.tar", "--file", "/srv/*.id", "--file", "/srv/absent", "--check", "exit 5")
		for _, name := range []string{
			"/etc/hostname", "/etc/machine-id", "/var/lib/dbus/machine-id", "/proc/sys/kernel/hostname",
			"/proc/sys/kernel/random/boot_id", "/run/clonecheck/seed",
		} {
			assertRow(t, output, "REPEATS +differs", name)
		}
		for _, name := range []string{"/etc/ssh/ssh_host_ed25519_key", "/srv/node.id", showToken} {
			assertRow(t, output, "REPEATS +REPEATS", name)
		}
		assert.Contains(t, output, "Not audited: /srv/absent")
		assert.Contains(t, output, "Not audited: exit 5: exit status 5")
		assert.NotContains(t, output, "not really a key")
	})

	write(t, "hooks/renew", `#!/bin/sh
[ "$1" = post-restore ] || exit 0
read -r fresh < /proc/sys/kernel/random/uuid
echo "$fresh" > /srv/token
echo "$fresh" > /etc/ssh/ssh_host_ed25519_key
`)
	t.Run("a hook clears it", func(t *testing.T) {
		output := audit(t, 0, "--rootfs", "root", "--hooks", "hooks", "--file", "/srv", "--allow", "/srv/*.id")
		assertRow(t, output, "REPEATS +differs", "/etc/ssh/ssh_host_ed25519_key")
		assertRow(t, output, "REPEATS +differs", showToken)
		assertRow(t, output, "REPEATS +allowed", "/srv/node.id")
	})

	t.Run("what could not be read does not pass", func(t *testing.T) {
		output := audit(t, 2, "--rootfs", "root", "--hooks", "hooks", "--check", "true")
		assert.Contains(t, output, "Not audited: true")
	})

	t.Run("the workload must keep running", func(t *testing.T) {
		assert.Contains(t, run(t, 2, "audit", "--rootfs", "root", "--", "sh", "-c", "true"), "must keep running")
	})
}
