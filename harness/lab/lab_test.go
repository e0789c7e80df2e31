package lab

import (
	"bufio"
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"io/fs"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"runtime"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/clonecheck/clonecheck/harness/internal/rundelay"
	"github.com/clonecheck/clonecheck/harness/platform"
	"github.com/clonecheck/clonecheck/initramfs/kernel"
)

// patience bounds waits for things that happen at once on an idle host.
const patience = time.Minute

var findKernel = sync.OnceValues(func() (*kernel.Kernel, error) {
	return kernel.Find(context.Background(), kernel.Options{Path: os.Getenv("CLONECHECK_KERNEL"), Fetch: true, Progress: os.Stderr})
})

func TestMain(m *testing.M) {
	Main()
	if part := os.Getenv("LAB_TEST_PART"); part != "" {
		if err := play(part); err != nil {
			fmt.Fprintln(os.Stderr, err)
			os.Exit(1)
		}
		return
	}
	m.Run()
}

// archParts are the parts that one architecture adds to play.
var archParts = map[string]func(){}

// play makes this binary the program that a test needs.
func play(part string) error {
	if run := archParts[part]; run != nil {
		run()
	}
	switch part {
	case "patient", "stubborn":
		signals := make(chan os.Signal, 1)
		signal.Notify(signals, syscall.SIGTERM)
		fmt.Println("ready")
		fmt.Println(<-signals)
		if part == "stubborn" {
			time.Sleep(time.Hour)
		}
	case "starved":
		// It spins until it has learnt that a second was withheld from it.
		for before := rundelay.Host(); rundelay.Host()-before < time.Second; {
			runtime.Gosched()
		}
	case "clock":
		fmt.Print(time.Now().UnixNano())
	case "platform":
		return json.NewEncoder(os.Stdout).Encode(platform.Local())
	case "owner":
		k, err := findKernel()
		if err != nil {
			return err
		}
		l, err := Start(context.Background(), Config{Kernel: k})
		if err != nil {
			return err
		}
		fmt.Println(l.process.PID())
		time.Sleep(time.Hour)
	}
	return nil
}

func part(name string) Command { return Command{Path: Self, Env: []string{"LAB_TEST_PART=" + name}} }

func shell(script string) Command { return Command{Path: "/bin/sh", Args: []string{"-c", script}} }

func testConfig(t *testing.T) Config {
	k, err := findKernel()
	require.NoError(t, err)
	return Config{Kernel: k, ScratchDir: t.TempDir(), Programs: []string{"/bin/sh", "/bin/cat", "/bin/sleep"}}
}

func boot(t *testing.T, config Config) *Lab {
	l, err := Start(t.Context(), config)
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, l.Close()) })
	return l
}

func output(t *testing.T, l *Lab, command Command) string {
	var out strings.Builder
	command.Stdout, command.Stderr = &out, &out
	code, err := l.Run(t.Context(), command)
	require.NoError(t, err)
	require.Zero(t, code, out.String())
	return out.String()
}

type outcome struct {
	code int
	rest string
	err  error
}

// background returns once the command has printed its first line.
func background(ctx context.Context, t *testing.T, l *Lab, command Command) func() outcome {
	r, w := io.Pipe()
	command.Stdout = w
	var o outcome
	go func() {
		o.code, o.err = l.Run(ctx, command)
		_ = w.Close()
	}()
	lines := bufio.NewReader(r)
	_, err := lines.ReadString('\n')
	require.NoError(t, err)
	return func() outcome {
		rest, _ := io.ReadAll(lines)
		o.rest = string(rest)
		return o
	}
}

// TestLab shares one boot among its parts, and ends by killing it.
func TestLab(t *testing.T) {
	config := testConfig(t)
	awkward := "a, b [1] " + strings.Repeat("l", 200)
	config.ScratchDir = filepath.Join(config.ScratchDir, awkward)
	require.NoError(t, os.Mkdir(config.ScratchDir, 0o700))
	carried := filepath.Join(t.TempDir(), awkward)
	require.NoError(t, os.WriteFile(carried, []byte("along"), 0o600))
	config.Files = []string{carried}
	l := boot(t, config)

	t.Run("is a KVM host with the given files", func(t *testing.T) {
		assert.False(t, platform.Local().Lab)
		assert.Equal(t, "tsc\nalong", output(t, l, shell("test -c /dev/kvm && test -f "+platform.File+
			" && cat /sys/devices/system/clocksource/clocksource0/current_clocksource '"+carried+"'")))
		left, err := os.ReadDir(config.ScratchDir)
		require.NoError(t, err)
		assert.Empty(t, left)
	})

	t.Run("keeps the host's time", func(t *testing.T) {
		now, err := strconv.ParseInt(output(t, l, part("clock")), 10, 64)
		require.NoError(t, err)
		assert.WithinDuration(t, time.Now(), time.Unix(0, now), 5*time.Second)
	})

	t.Run("has all threads on one core", func(t *testing.T) {
		tasks, err := os.ReadDir(fmt.Sprintf("/proc/%d/task", l.process.PID()))
		require.NoError(t, err)
		sets := map[unix.CPUSet]bool{}
		for _, task := range tasks {
			tid, _ := strconv.Atoi(task.Name())
			var set unix.CPUSet
			require.NoError(t, unix.SchedGetaffinity(tid, &set))
			assert.Equal(t, 1, set.Count())
			sets[set] = true
		}
		assert.Len(t, sets, 1)
	})

	t.Run("streams and exit codes", func(t *testing.T) {
		input := bytes.Repeat([]byte("0123456789abcdef"), 200_000)
		var stdout, stderr bytes.Buffer
		command := shell(`cat; echo "$PWD $WORD" >&2; exit 7`)
		command.Dir, command.Env = "/new/dir", []string{"WORD=hello"}
		command.Stdin, command.Stdout, command.Stderr = bytes.NewReader(input), &stdout, &stderr
		code, err := l.Run(t.Context(), command)
		require.NoError(t, err)
		assert.Equal(t, 7, code)
		assert.True(t, bytes.Equal(input, stdout.Bytes()), "got %d of %d bytes", stdout.Len(), len(input))
		assert.Equal(t, "/new/dir hello\n", stderr.String())

		_, err = l.Run(t.Context(), Command{Path: "/absent"})
		require.ErrorIs(t, err, fs.ErrNotExist)
		assert.Equal(t, "left\n", output(t, l, shell("sleep 3600 & echo left")), "an orphan holds the pipes")
	})

	t.Run("cancelling", func(t *testing.T) {
		ctx, cancel := context.WithCancel(t.Context())
		patient, stubborn := background(ctx, t, l, part("patient")), background(ctx, t, l, part("stubborn"))
		cancel()
		for want, got := range map[int]outcome{0: patient(), 128 + int(syscall.SIGKILL): stubborn()} {
			require.ErrorIs(t, got.err, context.Canceled)
			assert.Equal(t, want, got.code)
			assert.Equal(t, "terminated\n", got.rest)
		}
	})

	t.Run("learns of the time that a busy host withholds", func(t *testing.T) {
		var core unix.CPUSet
		require.NoError(t, unix.SchedGetaffinity(l.process.PID(), &core))
		ctx, cancel := context.WithTimeout(t.Context(), patience)
		defer cancel()
		rival := exec.CommandContext(ctx, "/bin/sh", "-c", "while :; do :; done")
		require.NoError(t, rival.Start())
		defer func() { cancel(); _ = rival.Wait() }()
		require.NoError(t, unix.SchedSetaffinity(rival.Process.Pid, &core))
		code, err := l.Run(ctx, part("starved"))
		require.NoError(t, err)
		assert.Zero(t, code)
		assert.GreaterOrEqual(t, l.RunDelay(), time.Second)
	})

	t.Run("copies in and out", func(t *testing.T) {
		source, back := sparseTree(t), filepath.Join(t.TempDir(), "back")
		require.NoError(t, l.CopyIn(t.Context(), source, "/copy/tree"))
		require.NoError(t, l.CopyOut(t.Context(), "/copy/tree", back))
		requireSparseTree(t, back)

		require.ErrorIs(t, l.CopyOut(t.Context(), "/absent", back), fs.ErrNotExist)
		require.ErrorIs(t, l.CopyIn(t.Context(), "/absent", "/copy"), fs.ErrNotExist)
		require.ErrorIs(t, l.CopyOut(t.Context(), Self, filepath.Join(carried, "below")), syscall.ENOTDIR)
		require.ErrorContains(t, l.CopyIn(t.Context(), source, Self+"/below"), "not a directory")
	})

	t.Run("a killed QEMU fails every call", func(t *testing.T) {
		output(t, l, shell("echo last words >/dev/console"))
		require.Eventually(t, func() bool { return strings.Contains(l.console.quote(), "last words") }, patience, 10*time.Millisecond)
		pending := background(t.Context(), t, l, part("patient"))
		require.NoError(t, unix.Kill(l.process.PID(), unix.SIGKILL))
		err := pending().err
		require.ErrorIs(t, err, ErrDied)
		require.ErrorContains(t, err, "last words")
		require.ErrorIs(t, l.CopyOut(t.Context(), Self, t.TempDir()), ErrDied)
	})
}

func TestWatchdogSparesAnIdleLabAndKillsAFrozenOne(t *testing.T) {
	l := boot(t, testConfig(t))
	// A second watchdog with a short beat, which a boot would not survive.
	const beat = 250 * time.Millisecond
	l.watching.Go(func() { l.watch(beat) })
	time.Sleep((maxSilentBeats + 4) * beat)
	pending := background(t.Context(), t, l, part("patient"))

	require.NoError(t, unix.Kill(l.process.PID(), unix.SIGSTOP))
	err := pending().err
	require.ErrorIs(t, err, ErrDied)
	require.ErrorContains(t, err, "silent")
	assert.Equal(t, "signal: killed", l.process.Ending())
}

func TestQEMUEndsWithItsOwner(t *testing.T) {
	// Adopting QEMU spares it the SIGHUP that a stopped orphan gets, which would end it too.
	require.NoError(t, unix.Prctl(unix.PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0))
	defer func() { assert.NoError(t, unix.Prctl(unix.PR_SET_CHILD_SUBREAPER, 0, 0, 0, 0)) }()
	owner := exec.CommandContext(t.Context(), "/proc/self/exe")
	owner.Env = append(os.Environ(), "LAB_TEST_PART=owner")
	owner.Stderr = os.Stderr
	stdout, err := owner.StdoutPipe()
	require.NoError(t, err)
	require.NoError(t, owner.Start())
	var pid int
	_, err = fmt.Fscan(stdout, &pid)
	require.NoError(t, err)
	pidfd, err := unix.PidfdOpen(pid, 0)
	require.NoError(t, err)
	defer unix.Close(pidfd)
	defer func() { _ = unix.PidfdSendSignal(pidfd, unix.SIGKILL, nil, 0) }()
	// Stopped, the lab cannot power itself off when its channel closes.
	require.NoError(t, unix.PidfdSendSignal(pidfd, unix.SIGSTOP, nil, 0))

	require.NoError(t, owner.Process.Kill())
	require.Error(t, owner.Wait())
	require.Eventually(t, func() bool {
		exited, _ := unix.Wait4(pid, nil, unix.WNOHANG, nil)
		return exited == pid
	}, patience, 10*time.Millisecond)
}

func TestStartSaysWhatIsWrong(t *testing.T) {
	t.Run("QEMU refuses", func(t *testing.T) {
		config := testConfig(t)
		config.CPU = "no-such-model"
		_, err := Start(t.Context(), config)
		require.ErrorIs(t, err, ErrDied)
		require.ErrorContains(t, err, "no-such-model")
	})
	t.Run("missing file", func(t *testing.T) {
		config := testConfig(t)
		config.Files = []string{"/absent"}
		_, err := Start(t.Context(), config)
		require.ErrorIs(t, err, fs.ErrNotExist)
	})
	t.Run("no QEMU", func(t *testing.T) {
		config := testConfig(t)
		t.Setenv("PATH", t.TempDir())
		_, err := Start(t.Context(), config)
		require.ErrorContains(t, err, "apt-get install qemu-system-x86")
	})
}
