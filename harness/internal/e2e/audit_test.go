package e2e_test

import (
	"crypto/ed25519"
	"crypto/x509"
	"encoding/json"
	"encoding/pem"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"testing"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/layout"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/tarball"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/u-root/u-root/pkg/ldd"

	"github.com/clonecheck/clonecheck/reports/auditreport"
)

// makeRoot enters a new folder, and makes a root file system there with some of this host's programs.
func makeRoot(t *testing.T) {
	dir := t.TempDir()
	build := exec.Command("go", "build", "-buildvcs=false", "-o", dir+"/root/bin/server", "./testdata/server")
	build.Env = append(os.Environ(), "CGO_ENABLED=0")
	said, err := build.CombinedOutput()
	require.NoError(t, err, "%s", said)
	t.Chdir(dir)
	addPrograms(t, "/bin/sh", "/bin/sleep", "/bin/rm")
	write(t, "root/etc/hostname", "builder\n")
	write(t, "root/etc/passwd", "www:x:33:33::/home/www:/bin/sh\n")
}

// addPrograms copies programs of this host into the root, with their libraries.
func addPrograms(t *testing.T, programs ...string) {
	for _, program := range programs {
		libraries, err := ldd.List(program)
		require.NoError(t, err)
		for _, file := range append(libraries, program) {
			content, err := os.ReadFile(file)
			require.NoError(t, err)
			write(t, filepath.Join("root", file), string(content))
		}
	}
}

// writeKey returns the text of the key.
func writeKey(t *testing.T, path string) string {
	_, key, err := ed25519.GenerateKey(nil)
	require.NoError(t, err)
	encoded, err := x509.MarshalPKCS8PrivateKey(key)
	require.NoError(t, err)
	text := string(pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: encoded}))
	write(t, path, text)
	return text
}

func writeImage(t *testing.T, config v1.Config) {
	require.NoError(t, exec.Command("tar", "-czf", "root.tgz", "-C", "root", ".").Run())
	layer, err := tarball.LayerFromFile("root.tgz")
	require.NoError(t, err)
	image, err := mutate.ConfigFile(empty.Image, &v1.ConfigFile{OS: "linux", Architecture: "amd64", Config: config})
	require.NoError(t, err)
	image, err = mutate.AppendLayers(image, layer)
	require.NoError(t, err)
	_, err = layout.Write("image", mutate.AppendManifests(empty.Index, mutate.IndexAddendum{Add: image}))
	require.NoError(t, err)
}

// audit runs on QEMU, which is quicker than the lab.
func audit(t *testing.T, code int, arguments ...string) string {
	return run(t, code, append([]string{"audit", "--target", "qemu", "--for", "0s"}, arguments...)...)
}

func assertRows(t *testing.T, output, verdicts string, names ...string) {
	t.Helper()
	for _, name := range names {
		assert.Regexp(t, `(?m)^`+verdicts+` +\w+ +`+regexp.QuoteMeta(name)+`$`, output)
	}
}

// app draws a session key into a file and a variable, and starts again whenever it is ended.
const app = `#!/bin/sh
if [ "$1" = supervise ]; then while :; do app; done; fi
echo $$ > /tmp/app.pid
read -r SESSION < /proc/sys/kernel/random/uuid
read -r machine < /etc/machine-id
export SESSION
echo "$SESSION" > /tmp/session
echo "12:00:00 started $SESSION" >> /tmp/app.log
server &
echo $! > /tmp/server.pid
wait
`

const tokenBesideHostname = `read -r a < /tmp/session; read -r b < /proc/sys/kernel/hostname; echo "$a $b"`

func TestAuditFindsWhatRepeatsWithoutBeingTold(t *testing.T) {
	makeRoot(t)
	write(t, "root/opt/bin/app", app)
	write(t, "root/opt/bin/enter", "#!/bin/sh\n[ \"$PWD $HOME $MODE\" = '/work /home/www test' ] && ! [ -w /etc/passwd ] && exec \"$@\"\n")
	key := writeKey(t, "root/var/lib/kubelet/caf\xe9[1]")
	writeImage(t, v1.Config{
		Entrypoint: []string{"enter"}, Cmd: []string{"app", "supervise"}, Env: []string{"PATH=/opt/bin:/bin", "MODE=test"}, WorkingDir: "/work", User: "www",
	})

	output := run(t, 1, "audit", "--image", "image", "--out", "out")
	assertRows(t, output, "REPEATS +differs", "/etc/hostname", "/etc/machine-id", "/proc/sys/kernel/hostname", "/proc/sys/kernel/random/boot_id", "/run/clonecheck/seed")
	assertRows(t, output, "REPEATS +REPEATS", "/tmp/session", `/var/lib/kubelet/caf\xe9[1]`)
	assertRows(t, output, "REPEATS +note", "/tmp/app.log")
	assertRows(t, output, "REPEATS +differs", "MAC address", "IPv4 address", "IPv6 address", "DHCP client identifier")
	assert.Regexp(t, "the kernel's TCP secrets: .*different offsets", output)
	assertRows(t, output, "- +REPEATS", "server:Go", "server:$SESSION", "app:machine ID")
	assertRows(t, output, "- +SUSPECT", "app:uuid")
	assertRows(t, output, "- +note", "hardening")
	assert.Contains(t, output, "40 bytes from getrandom in server")
	assert.Contains(t, output, "Not examined: ")
	assert.NotContains(t, output, ".pid")

	var result auditreport.Result
	text, err := os.ReadFile("out/audit.json")
	require.NoError(t, err)
	require.NoError(t, json.Unmarshal(text, &result))
	assert.Equal(t, auditreport.Findings, result.Outcome)
	assert.Len(t, result.Findings(), 6)
	assert.Contains(t, result.Logs, "audit-logs/repaired/clone-1/transcript.jsonl")
	require.NoError(t, filepath.WalkDir("out", func(path string, _ fs.DirEntry, err error) error {
		content, _ := os.ReadFile(path) // A folder has none.
		assert.NotContains(t, string(content)+output, key[50:80], path)
		return err
	}))

	output = audit(t, 0, "--image", "image", "--restart", "workload", "--allow", "/var/lib/kubelet/*", "--check", tokenBesideHostname, "--out", "out")
	assertRows(t, output, "REPEATS +differs", "/tmp/session", tokenBesideHostname)
	assertRows(t, output, "- +renewed", "server:Go", "app:machine ID")
	assertRows(t, output, "REPEATS +allowed", `/var/lib/kubelet/caf\xe9[1]`)
}

func TestAuditOfNamedFilesAndCommands(t *testing.T) {
	makeRoot(t)
	writeKey(t, "root/etc/ssh/ssh_host_ed25519_key")
	write(t, "root/vol/keys/node.id", "baked in\n")
	require.NoError(t, os.MkdirAll("root/srv", 0o755))
	require.NoError(t, os.Symlink("/vol/keys", "root/srv/keys"))
	write(t, "hooks/forget", "#!/bin/sh\n[ \"$1\" != post-restore ] || rm /etc/ssh/*\n")
	// A generator that another reader has moved on, by an amount that is each clone's own.
	const skipping = `read -r id < /etc/machine-id; set -- $(while read -r a; do echo "$a"; done < /tmp/pool); read -r at < /tmp/at; ` +
		`echo $((at + 1)) > /tmp/at; shift $((0x${id%"${id#?}"} % 2 + at)); echo "$1 $id"`
	const fill = `echo 0 > /tmp/at; i=0; while [ $((i += 1)) -le 40 ]; do read -r a < /proc/sys/kernel/random/uuid; echo "$a"; done > /tmp/pool; ` +
		`echo "$a" > /tmp/session; /bin/crashd & wait; /bin/confd & wait; exec server hoard`
	write(t, "root/bin/crashd", "#!/bin/sh\nkill -SEGV $$\n")
	write(t, "root/bin/confd", "#!/bin/sh\nexit 78\n")
	const failing = `read -r a < /vol/keys/node.id; echo "401 for $a" >&2; exit 5`
	const uptime = `read -r up rest < /proc/uptime; echo "$up"`
	output := audit(t, 1, "--rootfs", "root", "--hooks", "hooks", "--until", "app is up", "--file", "/srv", "--file", "/absent",
		"--check", tokenBesideHostname, "--check", skipping, "--check", uptime, "--check", failing, "--out", "out", "--", "sh", "-c", fill)
	assertRows(t, output, "REPEATS +REPEATS", "/srv/keys/node.id", tokenBesideHostname, skipping)
	assertRows(t, output, "REPEATS +MISSING", "/etc/ssh/ssh_host_ed25519_key")
	for _, trouble := range []string{"/absent", failing + ": exit status 5", uptime + ": it proves nothing",
		"crashd:died: it was killed by SIGSEGV", "confd:died: it exited with status 78"} {
		assert.Contains(t, output, "Not audited: "+trouble)
	}
	assertRows(t, output, "REPEATS +REPEATS", "/hoard/short", "/hoard/decimal", "/hoard/wide", "/hoard/attribute", "/hoard/id-*", "/hoard/link",
		"server:deleted /hoard/gone", "server:memfd:vault", "server:unread pipe", "server:unread socket", "server:shared mapping",
		"System V:shared memory", "box:/hoard/private/id")
	assertRows(t, output, "- +REPEATS", "box:arguments")
	assert.NotContains(t, output, "/hoard/pid")
	assert.Contains(t, output, "401 for baked in")
	for _, name := range auditreport.Audit.Files() {
		content, err := os.ReadFile("out/" + name)
		require.NoError(t, err)
		assert.NotContains(t, string(content), "baked in", name)
	}
}

func TestAuditBootsAnImagesOwnInit(t *testing.T) {
	makeRoot(t)
	write(t, "root/sbin/init", "#!/bin/sh\n[ $$ = 1 ] && while :; do sleep 999; done\n")
	write(t, "hooks/held", "#!/bin/sh\n[ \"$1\" = post-restore ] || exit 0\n"+
		"{ read -r populated; read -r frozen; } < /run/clonecheck/cgroup/workload/init/cgroup.events\n[ \"$populated $frozen\" = 'populated 1 frozen 1' ]\n")
	output := audit(t, 0, "--rootfs", "root", "--init", "--hooks", "hooks", "--kernel", guestKernel.Image)
	assertRows(t, output, "REPEATS +differs", "/etc/machine-id", "MAC address")
	assert.Contains(t, output, "Not examined: the guest's DHCP lease")
}

func TestAnAuditThatBreaksIsNoFinding(t *testing.T) {
	makeRoot(t)
	write(t, "hooks/slow", "#!/bin/sh\n[ \"$1\" = post-restore ] || exit 0\necho waiting for a lock >&2\nsleep 999\n")
	output := audit(t, 2, "--rootfs", "root", "--hooks", "hooks", "--hook-timeout", "8s", "--out", "out", "--", "sleep", "999")
	assert.Regexp(t, `/etc/clonecheck/hooks/slow: it did not end within 8s.*waiting for a lock`, output)
	junit, err := os.ReadFile("out/junit.xml")
	require.NoError(t, err)
	assert.Contains(t, string(junit), `errors="1"`)

	assert.Contains(t, audit(t, 2, "--rootfs", "root", "--", "sh", "-c", "true"), "must keep running")
}
