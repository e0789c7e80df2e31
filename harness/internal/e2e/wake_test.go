package e2e_test

import (
	"errors"
	"os"
	"os/exec"
	"regexp"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/clonecheck/clonecheck/initramfs"
)

// The workload keeps a number in its memory, and starts with a clock that is years behind.
const tickingInit = `#!/bin/busybox sh
/bin/busybox --install -s /bin
mkdir -p /proc /sys /run
mount -t proc proc /proc; mount -t sysfs sys /sys; mount -t devtmpfs dev /dev
date -s 2001-01-01
exec agent -- sh -c 'kept=$RANDOM; while sleep 0.2; do
  echo "tick $$.$kept $(uname -n).$(cat /proc/sys/kernel/random/boot_id) $(md5sum </run/clonecheck/seed) $(date +%s) end"
done'
`

const tellingHook = `#!/bin/sh
echo "hook $1 itself=$CLONECHECK_AS_ITSELF token=$(cat "${CLONECHECK_DATA:-/none}/token" 2>/dev/null) end"
`

// awaitConsole returns the submatches of the pattern's first match on a VM's console.
func awaitConsole(t *testing.T, name, pattern string) (match []string) {
	t.Helper()
	expression := regexp.MustCompile(pattern)
	require.Eventually(t, func() bool {
		console, _ := os.ReadFile(name + ".log")
		match = expression.FindStringSubmatch(string(console))
		return match != nil
	}, patience, 20*time.Millisecond, "no %q from %s", pattern, name)
	return match[1:]
}

func TestAVMThatWasPausedToDiskResumesAsItselfAndIsThenCloned(t *testing.T) {
	dir := t.TempDir()
	build := exec.Command("go", "build", "-buildvcs=false", "-ldflags=-s -w", "-o", dir+"/agent", "../../../guestagent/cmd/clonecheck-agent")
	build.Env, build.Stderr = append(os.Environ(), "CGO_ENABLED=0"), os.Stderr
	require.NoError(t, build.Run())
	t.Chdir(dir)
	busybox, err := exec.LookPath("busybox")
	require.NoError(t, err)
	image := initramfs.New()
	require.NoError(t, errors.Join(
		image.AddProgram("/bin/busybox", busybox), image.AddHostFile("/bin/agent", "agent"),
		image.AddFile("/init", []byte(tickingInit), 0o755), image.AddFile("/etc/clonecheck/hooks/tell", []byte(tellingHook), 0o755),
	))
	_, err = image.WriteFile(t.Context(), "initrd")
	require.NoError(t, err)

	guest := func(code int, name, line string) string {
		return run(t, code, append(strings.Fields("guest "+line), "--serial", name+".agent")...)
	}
	start := func(name string, more ...string) func(string, string) {
		return startQEMU(t, name, append(more, "-device", "vmgenid,guid=auto")...)
	}
	save := func(name string, monitor func(string, string)) {
		write(t, "prepared.json", guest(0, name, "prepare"))
		monitor(`migrate "exec:cat >`+name+`.state"`, "")
		monitor("info status", "postmigrate")
	}
	// A line that the freeze cut in two has values from before it, so this takes the second.
	tick := func(name string) (process, identity, seed string, clock time.Time) {
		values := awaitConsole(t, name, `(?s) end.*?tick .*? end.*?tick (\S+) (\S+) (\S+) +- (\d+) end`)
		seconds, err := strconv.ParseInt(values[3], 10, 64)
		require.NoError(t, err)
		return values[0], values[1], values[2], time.Unix(seconds, 0)
	}

	first := start("first")
	process, identity, seed, clock := tick("first")
	require.Equal(t, 2001, clock.UTC().Year())
	assert.Contains(t, guest(0, "first", "status"), `"state":"running","workload":"running"`)
	save("first", first)

	woken := start("woken", "-incoming", "exec:cat first.state")
	assert.Contains(t, guest(0, "woken", "status"), `"state":"clone","workload":"held"`)
	guest(1, "woken", "resume --prepared prepared.json")
	began := time.Now()
	guest(0, "woken", "resume --prepared prepared.json --as-itself")
	sameProcess, sameIdentity, newSeed, clock := tick("woken")
	assert.Equal(t, []string{process, identity}, []string{sameProcess, sameIdentity})
	assert.NotEqual(t, seed, newSeed)
	assert.WithinRange(t, clock, began.Add(-time.Minute), time.Now().Add(time.Minute))
	assert.Equal(t, []string{"post-resume itself=1 token="}, awaitConsole(t, "woken", `hook (.*?) end`))
	save("woken", woken)

	start("clone", "-incoming", "exec:cat woken.state")
	assert.NotContains(t, guest(0, "clone", "repair --prepared prepared.json --hostname web-7 --data token=hunter2"), "hunter2")
	assert.Equal(t, []string{"post-restore itself= token=hunter2"}, awaitConsole(t, "clone", `hook (.*?) end`))
	_, identity, _, _ = tick("clone")
	assert.Regexp(t, `^web-7\.`, identity)
	assert.Regexp(t, `"state":"ready","workload":"running","repaired":true.*"hostname":"web-7"`, guest(0, "clone", "status"))
}
