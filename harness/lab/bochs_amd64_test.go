package lab

import (
	"context"
	"crypto/rand"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/clonecheck/clonecheck/harness/lab/internal/emulator"
	"github.com/clonecheck/clonecheck/harness/platform"
	"github.com/clonecheck/clonecheck/reports"
)

func init() {
	archParts["undeclare"] = func() { fmt.Print(os.Remove(platform.File)) }
}

func intelConfig(t *testing.T) Config {
	config := testConfig(t)
	var err error
	config.Emulator, err = Fetch(t.Context(), Intel, os.Stderr)
	require.NoError(t, err)
	return config
}

func TestTheIntelLab(t *testing.T) {
	l := boot(t, intelConfig(t))
	labTime := l.process.(emulator.Counter).Time
	describe := func(t *testing.T) (host platform.Platform) {
		require.NoError(t, json.Unmarshal([]byte(output(t, l, part("platform"))), &host))
		assert.Equal(t, []any{reports.Emulated, "bochs", platform.HardwareBounds, "GenuineIntel"}, []any{host.Environment, host.Emulator, host.Bounds, host.Vendor})
		return host
	}

	t.Run("has two CPUs with APICv, and all its RAM", func(t *testing.T) {
		host := describe(t)
		assert.True(t, host.Lab)
		assert.Empty(t, host.Defects)
		assert.Subset(t, host.Flags, []string{"vmx", "ept", "avx512f", "xsaves"})
		assert.Equal(t, "0-1\nY\n", output(t, l, shell("cat /sys/devices/system/cpu/online /sys/module/kvm_intel/parameters/enable_apicv")))
		assert.Regexp(t, `^MemTotal: +4\d{6} kB`, output(t, l, shell("cat /proc/meminfo")))
	})

	t.Run("its only socket is the channel", func(t *testing.T) {
		descriptors, err := filepath.Glob(fmt.Sprintf("/proc/%d/fd/*", l.process.PID()))
		require.NoError(t, err)
		var sockets []string
		for _, path := range descriptors {
			if target, _ := os.Readlink(path); strings.HasPrefix(target, "socket:") {
				sockets = append(sockets, filepath.Base(path))
			}
		}
		assert.Equal(t, []string{"3"}, sockets)
	})

	t.Run("copies in and out", func(t *testing.T) {
		there, back, data := filepath.Join(t.TempDir(), "there"), filepath.Join(t.TempDir(), "back"), make([]byte, 16<<20+1)
		_, _ = rand.Read(data)
		require.NoError(t, os.WriteFile(there, data, 0o644))
		require.NoError(t, l.CopyIn(t.Context(), there, "/copy"))
		require.NoError(t, l.CopyOut(t.Context(), "/copy", back))
		got, err := os.ReadFile(back)
		require.NoError(t, err)
		assert.Equal(t, sha256.Sum256(data), sha256.Sum256(got), "the copy differs")
	})

	t.Run("idle time is at most a second ahead of real time", func(t *testing.T) {
		start := time.Now()
		output(t, l, shell("sleep 3"))
		assert.Greater(t, time.Since(start), 1900*time.Millisecond)
	})

	t.Run("time without a core does not count", func(t *testing.T) {
		const timeout = time.Second
		require.NoError(t, unix.Kill(l.process.PID(), unix.SIGSTOP))
		before := labTime()
		ctx, cancel := l.WithTimeout(t.Context(), timeout, nil)
		defer cancel()
		time.Sleep(2 * timeout)
		assert.NoError(t, ctx.Err()) //nolint:testifylint // The lab must be continued all the same.
		assert.Less(t, labTime()-before, timeout/2)
		require.NoError(t, unix.Kill(l.process.PID(), unix.SIGCONT))
		<-ctx.Done()
		require.ErrorIs(t, context.Cause(ctx), context.DeadlineExceeded)
		assert.Greater(t, labTime()-before, timeout*9/10)
	})

	t.Run("a program that was started by hand knows Bochs", func(t *testing.T) {
		require.Equal(t, "<nil>", output(t, l, part("undeclare")))
		assert.False(t, describe(t).Lab)
	})

	t.Run("a panic ends it", func(t *testing.T) {
		_, err := l.Run(t.Context(), shell("echo c >/proc/sysrq-trigger"))
		require.ErrorIs(t, err, ErrDied)
		require.ErrorContains(t, err, "Bochs ended")
	})
}

func TestAnotherIntelCPU(t *testing.T) {
	config := intelConfig(t)
	config.MemoryMiB, config.CPU = 512, config.Emulator.OtherCPU("max,count=1,ips=500000000", platform.LesserModel)
	l := boot(t, config)

	var host platform.Platform
	require.NoError(t, json.Unmarshal([]byte(output(t, l, part("platform"))), &host))
	assert.True(t, host.Has(platform.SingleCPU))
	assert.NotContains(t, host.Flags, "avx2")
	kHz, err := strconv.Atoi(output(t, l, part("tsc")))
	require.NoError(t, err)
	assert.InEpsilon(t, 500_000, kHz, 0.001)
}
