package e2e_test

import (
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"regexp"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"
)

// server answers each line with what it then sees. Its hook leaves it the clone's host name.
const (
	server = `#!/bin/sh
echo "serving $1"
while read -r request; do
	read -r hooked < /run/hooked
	read -r online < /sys/devices/system/cpu/online
	read -r uptime idle < /proc/uptime
	echo "answer=$request hooked=$hooked online=$online uptime=$uptime."
done
`
	hook = "#!/usr/bin/env sh\n[ \"$1\" != post-restore ] || echo \"$CLONECHECK_HOSTNAME\" > /run/hooked\n"
)

func snapshotServer(t *testing.T, dir string, flags ...string) {
	write(t, "server", server)
	write(t, "hooks/name", hook)
	arguments := append([]string{"vm", "snapshot", dir, "--hooks", "hooks", "--until", "serving two words"}, flags...)
	run(t, 0, append(arguments, "--", "./server", "two words")...)
}

// ask restores a snapshot of the server, whose clones answer one request and then power off.
func ask(t *testing.T, arguments ...string) string {
	restore := command(t, append([]string{"vm", "restore"}, arguments...)...)
	restore.Stdin = strings.NewReader("ping\n")
	return restore.start().exits(0)
}

type description struct {
	Captured       time.Time
	Generation     string
	VPs, Online    int
	Prepared       bool
	MemoryVerified bool `json:"memory_verified"`
}

func describe(t *testing.T, dir string) (d description) {
	require.NoError(t, json.Unmarshal([]byte(run(t, 0, "vm", "inspect", dir, "--verify", "--json")), &d))
	return d
}

// Each command has a lab of its own, so every restore here is on a host that has just booted.
func TestSnapshotOnOtherHosts(t *testing.T) {
	t.Chdir(t.TempDir())
	snapshotServer(t, "snap", "--vps", "2", "--online", "1", "--lab", "always")
	saved := describe(t, "snap")
	assert.Equal(t, description{saved.Captured, saved.Generation, 2, 1, true, true}, saved)
	assert.Equal(t, []string{"hooks", "server", "snap"}, names(t, "."))

	t.Run("each clone runs the hook and the workload", func(t *testing.T) {
		output := ask(t, "snap", "--clones", "3", "--vps", "2", "--lab", "always")
		hostNames := map[string]bool{}
		for clone := 1; clone <= 3; clone++ {
			answer := regexp.MustCompile(fmt.Sprintf(`(?m)^\[%d\] answer=ping hooked=(\S+) online=0-1 uptime=(\S+)\.$`, clone)).FindStringSubmatch(output)
			require.NotNil(t, answer, "clone %d", clone)
			assert.Regexp(t, fmt.Sprintf(`Started clone %d .* host name %s\.`, clone, answer[1]), output)
			hostNames[answer[1]] = true
		}
		assert.Len(t, hostNames, 3)
	})

	t.Run("advance counts the time on the shelf", func(t *testing.T) {
		frozenUptime := uptime(t, ask(t, "snap", "--lab", "always"))
		shelved := time.Since(saved.Captured).Seconds()
		advanced := uptime(t, ask(t, "snap", "--clock-policy", "advance", "--lab", "always"))
		// Both clones also ran for a moment, which is short beside the start of a lab.
		assert.Greater(t, advanced, shelved)
		assert.Greater(t, advanced-frozenUptime, shelved/2)
		assert.Less(t, advanced-frozenUptime, time.Since(saved.Captured).Seconds())
	})

	t.Run("a time-out is named", func(t *testing.T) {
		assert.Contains(t, run(t, 1, "vm", "restore", "snap", "--clones", "2", "--timeout", "1ms"), "--timeout 1ms passed while")
		assert.Contains(t, run(t, 1, "vm", "boot", "--timeout", "1ms"), "--timeout 1ms passed while")
	})

	t.Run("a host with KVM needs no lab", func(t *testing.T) { cloneACloneDirectly(t, "snap") })

	lesser := []string{"--lab", "always", "--lab-cpu", "max,-avx2,-bmi2"}
	t.Run("a host with fewer features is refused", func(t *testing.T) {
		for _, verb := range []string{"check", "restore"} {
			output := run(t, 1, append([]string{"vm", verb, "snap"}, lesser...)...)
			assert.Regexp(t, `features: .*\bavx2\b`, output)
			assert.Regexp(t, `features: .*\bbmi2\b`, output)
		}
	})

	t.Run("a profile makes that host fit", func(t *testing.T) {
		snapshotServer(t, "portable", "--cpu-profile", "x86-64-v2", "--lab", "always")
		run(t, 0, append([]string{"vm", "check", "portable"}, lesser...)...)
		assert.Contains(t, ask(t, append([]string{"portable"}, lesser...)...), "answer=ping hooked=clone-")
	})

	t.Run("a guest needs no workload", func(t *testing.T) {
		run(t, 0, "vm", "snapshot", "idle")
		assert.Contains(t, run(t, 0, "vm", "restore", "idle", "--for", "0s"), "host name clone-")
	})

	t.Run("a snapshot is never overwritten", func(t *testing.T) {
		assert.Contains(t, run(t, 2, "vm", "snapshot", "snap"), "never overwritten")
		assert.Equal(t, saved, describe(t, "snap"))
	})

	t.Run("damage is found", func(t *testing.T) {
		memory, err := os.OpenFile("snap/memory", os.O_WRONLY, 0)
		require.NoError(t, err)
		defer memory.Close()
		_, err = memory.WriteAt([]byte("damage"), 32<<20)
		require.NoError(t, err)
		run(t, 0, "vm", "inspect", "snap")
		assert.Contains(t, run(t, 1, "vm", "inspect", "snap", "--verify"), "corrupt")
		for _, verb := range []string{"check", "restore"} {
			assert.Contains(t, run(t, 1, "vm", verb, "snap"), "corrupt")
		}
		require.NoError(t, memory.Truncate(4096))
		assert.Contains(t, run(t, 1, "vm", "restore", "snap"), "truncated")
	})
}

func uptime(t *testing.T, output string) float64 {
	match := regexp.MustCompile(`uptime=(\S+)\.`).FindStringSubmatch(output)
	require.NotNil(t, match)
	seconds, err := strconv.ParseFloat(match[1], 64)
	require.NoError(t, err)
	return seconds
}

// atTerminal starts the process on a new pseudo-terminal, and returns both of its ends.
func (p *process) atTerminal() (keyboard, terminal *os.File) {
	keyboard, err := os.OpenFile("/dev/ptmx", os.O_RDWR|unix.O_NOCTTY, 0)
	require.NoError(p.t, err)
	p.t.Cleanup(func() { keyboard.Close() })
	require.NoError(p.t, unix.IoctlSetPointerInt(int(keyboard.Fd()), unix.TIOCSPTLCK, 0))
	number, err := unix.IoctlGetUint32(int(keyboard.Fd()), unix.TIOCGPTN)
	require.NoError(p.t, err)
	terminal, err = os.OpenFile(fmt.Sprint("/dev/pts/", number), os.O_RDWR|unix.O_NOCTTY, 0)
	require.NoError(p.t, err)
	p.t.Cleanup(func() { terminal.Close() })
	p.Stdin, p.Stdout, p.Stderr = terminal, terminal, terminal
	p.SysProcAttr = &syscall.SysProcAttr{Setsid: true, Setctty: true}
	go func() { _, _ = io.Copy(&p.output, keyboard) }()
	p.start()
	return keyboard, terminal
}

func TestConsoleAndSnapshotsOfARunningGuest(t *testing.T) {
	t.Chdir(t.TempDir())
	boot := command(t, "vm", "boot", "--control", "vm.sock", "--", "sh")
	keyboard, terminal := boot.atTerminal()
	isRaw := func() bool {
		modes, err := unix.IoctlGetTermios(int(terminal.Fd()), unix.TCGETS)
		require.NoError(t, err)
		return modes.Lflag&unix.ICANON == 0
	}
	generation := boot.await(`Started the guest .* generation (\w+)`)[1]
	assert.True(t, isRaw())
	socket, err := os.Stat("vm.sock")
	require.NoError(t, err)
	assert.Equal(t, os.FileMode(0o600), socket.Mode().Perm())

	fmt.Fprint(keyboard, "kept=$((6*7)); echo first=$kept\r")
	boot.await("first=42")
	run(t, 0, "vm", "snapshot", "raw", "--control", "vm.sock", "--unprepared")
	fmt.Fprint(keyboard, "\x1ds")
	boot.await("Saved snapshot-1")
	fmt.Fprint(keyboard, "echo second=$kept\r")
	boot.await("second=42")
	fmt.Fprint(keyboard, "\x1dq")
	boot.exits(0)
	assert.False(t, isRaw())
	assert.Equal(t, []string{"raw", "snapshot-1"}, names(t, "."))
	assert.Equal(t, generation, describe(t, "snapshot-1").Generation)
	assert.False(t, describe(t, "raw").Prepared)

	clone := command(t, "vm", "restore", "raw", "--no-repair")
	clone.Stdin = strings.NewReader("read name < /proc/sys/kernel/hostname; echo $name has $kept; exit 7")
	output := clone.start().exits(1)
	assert.Contains(t, output, "template has 42")
	assert.Contains(t, output, "clonecheck: clone 1: the workload exited with status 7")
}

func TestWrongUsageStartsNothing(t *testing.T) {
	t.Chdir(t.TempDir())
	require.NoError(t, os.Mkdir("hooks", 0o755))
	require.NoError(t, os.WriteFile("hooks/notes", nil, 0o644))
	for line, complaint := range map[string]string{
		"vm start":                                  "unknown command",
		"vm boot -- no-such-program":                "program of this host",
		"vm boot --vps 2 --online 3":                "--online",
		"vm boot --hooks hooks":                     "chmod +x",
		"vm boot --backend xen":                     "kvm or mshv",
		"vm boot --clock-policy warp":               "--clock-policy",
		"vm boot --cpu-profile i386":                "x86-64-v2",
		"vm boot --initramfs mine -- sh":            "--agent",
		"vm snapshot -- sh":                         "name the directory",
		"vm snapshot missing/snap":                  "cannot write",
		"vm snapshot snap --control none":           "vm boot --control none",
		"vm snapshot snap --control none --vps 2":   "leave out --vps",
		"vm restore snap --clones 0":                "--clones",
		"vm restore snap --entropy some":            "--entropy",
		"audit --rootfs .":                          "COMMAND",
		"audit --rootfs . --image .":                "either",
		"audit --image . --out out":                 "--rootfs",
		"audit --rootfs . --hook-timeout 1h -- sh":  "--hook-timeout",
		"audit --rootfs missing -- sh":              "--rootfs",
		"audit --rootfs . --file relative -- sh":    "absolute",
		"audit --rootfs . --agent /bin/true -- env": "reference agent",
	} {
		output := run(t, 2, strings.Fields(line)...)
		assert.Contains(t, output, complaint)
		assert.Equal(t, 1, strings.Count(output, "\n"), line)
	}
}

// The workload reads nothing at first, so the input outgrows every buffer of the host and the guest's terminal.
func TestLongInputArrivesWhole(t *testing.T) {
	input := strings.Repeat("0123456789\n", 6000) + strings.Repeat("x", 9000)
	boot := command(t, "vm", "boot", "--program", "stty", "--program", "sleep", "--program", "sha256sum", "--",
		"sh", "-c", "stty -echo; stty -a; sleep 1; sha256sum")
	boot.Stdin = strings.NewReader(input)
	output := boot.start().exits(0)
	assert.Contains(t, output, fmt.Sprintf("%x", sha256.Sum256([]byte(input))))
	assert.Contains(t, output, " crtscts", "without flow control, Linux drops what waits beyond 640 KiB")
}

func TestASignalEndsAVMBehindAStalledReader(t *testing.T) {
	unread, stdout, err := os.Pipe()
	require.NoError(t, err)
	defer unread.Close()
	defer stdout.Close()
	size, err := unix.FcntlInt(stdout.Fd(), unix.F_SETPIPE_SZ, 4096)
	require.NoError(t, err)
	_, err = stdout.Write(make([]byte, size))
	require.NoError(t, err)
	boot := command(t, "vm", "boot", "--verbose", "--program", "sleep", "--", "sh", "-c", "echo blocked; sleep 999")
	boot.Stdout = stdout
	boot.start().await(`worker answer" method=vm.events`)
	require.NoError(t, boot.Process.Signal(syscall.SIGTERM))
	boot.exits(0)
}
