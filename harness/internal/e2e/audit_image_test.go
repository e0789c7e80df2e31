package e2e_test

import (
	"archive/tar"
	"bytes"
	"io"
	"os"
	"path/filepath"
	"syscall"
	"testing"
	"time"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/layout"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/tarball"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/clonecheck/clonecheck/reports/auditreport"
)

// addLayer puts a layer on the image of writeImage. A regular file in it is a copy of the shell.
func addLayer(t *testing.T, headers ...*tar.Header) {
	shell, err := os.ReadFile("/bin/sh")
	require.NoError(t, err)
	var content bytes.Buffer
	writer := tar.NewWriter(&content)
	for _, header := range headers {
		if header.Typeflag == tar.TypeReg {
			header.Size = int64(len(shell))
		}
		require.NoError(t, writer.WriteHeader(header))
		_, err = writer.Write(shell[:header.Size])
		require.NoError(t, err)
	}
	require.NoError(t, writer.Close())
	layer, err := tarball.LayerFromOpener(func() (io.ReadCloser, error) { return io.NopCloser(bytes.NewReader(content.Bytes())), nil })
	require.NoError(t, err)
	index, err := layout.ImageIndexFromPath("image")
	require.NoError(t, err)
	listed, err := index.IndexManifest()
	require.NoError(t, err)
	image, err := index.Image(listed.Manifests[0].Digest)
	require.NoError(t, err)
	image, err = mutate.AppendLayers(image, layer)
	require.NoError(t, err)
	_, err = layout.Write("image", mutate.AppendManifests(empty.Index, mutate.IndexAddendum{Add: image}))
	require.NoError(t, err)
}

// assertResultFiles requires the cause in each file of the folder out, and the guest's words in none.
func assertResultFiles(t *testing.T, cause, words string) {
	t.Helper()
	for _, name := range auditreport.Audit.Files() {
		content, err := os.ReadFile(filepath.Join("out", name))
		require.NoError(t, err)
		assert.Contains(t, string(content), cause, name)
		assert.NotContains(t, string(content), words, name)
	}
}

// expectsDocker names what it misses, and exits.
const expectsDocker = `#!/bin/sh
has() { while read -r line; do case "$line" in $2) return 0; esac; done < "$1"; return 1; }
check() { what=$1; shift; "$@" || missing="$missing $what"; }
read -r name < /proc/sys/kernel/hostname
read -r pid _ _ _ _ session _ < /proc/$$/stat
check ports [ "$(cat /proc/sys/net/ipv4/ip_unprivileged_port_start)" = 0 ]
check ping [ "$(echo $(cat /proc/sys/net/ipv4/ping_group_range))" = '0 2147483647' ]
check capability /bin/capable -c 'while read -r a b; do [ "$a$b" != CapEff:0000000000002000 ] || exit 0; done < /proc/$$/status; exit 1'
check times [ /bin/capable -nt /bin/older ]
check groups has /proc/$$/status 'Groups:?33 44'
check hosts has /etc/hosts "127.0.1.1?$name ${HOSTNAME:-unset}"
check localhost has /etc/hosts '127.0.0.1?localhost'
check hostname has /etc/hostname "$name"
check machine-id [ -s /etc/machine-id ]
check resolv.conf [ -f /etc/resolv.conf ]
for dir in / /dev/pts /dev/shm /dev/mqueue; do check $dir has /etc/mtab "* $dir *"; done
check shm [ -w /dev/shm ]
check stdout [ -w /dev/stdout ]
check volume [ -d /data/db ]
check folder [ "$(pwd -P)" = /private ]
check environment [ "$HOME ${TERM-unset}" = '/home/www unset' ]
for fd in 0 1 2; do check "no-terminal-$fd" [ ! -t $fd ]; done
check files [ "$(ulimit -Hn)" -ge 65536 ]
check session [ "$pid" = "$session" ]
echo "hunter2 misses [$missing]" > /dev/stderr
exit 7
`

func TestAuditRunsAnImageAsDockerDoes(t *testing.T) {
	makeRoot(t)
	cat, err := os.ReadFile("/bin/cat")
	require.NoError(t, err)
	write(t, "root/bin/cat", string(cat))
	write(t, "root/bin/app", expectsDocker)
	write(t, "root/etc/group", "www:x:33:\nvideo:x:44:www\n")
	writeImage(t, v1.Config{Cmd: []string{"app"}, User: "www", WorkingDir: "/private", Volumes: map[string]struct{}{"/data/db": {}}})
	// This is struct vfs_cap_data for cap_net_raw=ep.
	netRaw := "\x01\x00\x00\x02\x00\x20\x00\x00" + string(make([]byte, 12))
	addLayer(t,
		&tar.Header{Typeflag: tar.TypeReg, Name: "bin/capable", Mode: 0o755, ModTime: time.Unix(2, 0), PAXRecords: map[string]string{"SCHILY.xattr.security.capability": netRaw}},
		&tar.Header{Typeflag: tar.TypeReg, Name: "bin/older", ModTime: time.Unix(1, 0)},
		&tar.Header{Typeflag: tar.TypeDir, Name: "private/", Mode: 0o700},
		&tar.Header{Typeflag: tar.TypeSymlink, Name: "etc/machine-id", Linkname: "/var/lib/dbus/machine-id"},
		&tar.Header{Typeflag: tar.TypeSymlink, Name: "etc/resolv.conf", Linkname: "/run/absent/resolv.conf"})

	output := audit(t, 2, "--image", "image", "--out", "out")
	assert.Contains(t, output, `the workload exited with status 7; its last words were "hunter2 misses []"`)
	assert.NotContains(t, output, "Check the kernel")
	assertResultFiles(t, "the workload exited with status 7", "hunter2")
}

func TestAuditNamesTheHookThatFailsOrIsStillRunning(t *testing.T) {
	makeRoot(t)
	arguments := []string{"--rootfs", "root", "--hooks", "hooks", "--out", "root/out", "--until", "is up", "--", "sh", "-c", "echo is up; exec sleep 999"}
	require.NoError(t, os.Symlink("root/out", "out"))
	write(t, "hooks/renew", "#!/bin/sh\n[ \"$1\" = post-restore ] || exit 0\necho hunter2 >&2\nexit 3\n")
	started := time.Now()
	assert.Contains(t, audit(t, 2, arguments...), "hunter2")
	assertResultFiles(t, "post-restore hook /etc/clonecheck/hooks/renew: exit status 3", "hunter2")

	// The first audit has shown how long this host takes to reach the hook.
	timeout := (4 * time.Since(started)).Round(time.Second).String()
	write(t, "hooks/renew", "#!/bin/sh\n[ \"$1\" = post-restore ] || exit 0\necho hunter2 >&2\nexec sleep 999\n")
	audit(t, 2, append([]string{"--timeout", timeout, "--hook-timeout", "10m"}, arguments...)...)
	assertResultFiles(t, "--timeout of "+timeout+", and the hook /etc/clonecheck/hooks/renew was still running", "hunter2")
}

func TestAuditsTimeoutEndsTheWaitForAPipe(t *testing.T) {
	pipe := filepath.Join(t.TempDir(), "pipe")
	require.NoError(t, syscall.Mkfifo(pipe, 0o600))
	assert.Contains(t, audit(t, 2, "--image", pipe, "--timeout", "100ms"), "reading the image: the audit did not end within its --timeout of 100ms")
}
