package rundelay

import (
	"os"
	"os/exec"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"
)

func TestDescendantsThatShareACoreAreKeptWaiting(t *testing.T) {
	if _, err := os.Stat("/proc/self/schedstat"); err != nil {
		t.Skip("this kernel does not count run delays")
	}
	meter := Descendants(func() time.Duration { return 0 })
	assert.Zero(t, meter())
	var allowed, one unix.CPUSet
	require.NoError(t, unix.SchedGetaffinity(0, &allowed))
	for core := 0; one.Count() == 0; core++ {
		if allowed.IsSet(core) {
			one.Set(core)
		}
	}
	for range 2 {
		spinner := exec.CommandContext(t.Context(), "sh", "-c", "while :; do :; done")
		require.NoError(t, spinner.Start())
		t.Cleanup(func() { _ = spinner.Wait() })
		require.NoError(t, unix.SchedSetaffinity(spinner.Process.Pid, &one))
	}
	require.Eventually(t, func() bool { return meter() > 50*time.Millisecond }, time.Minute, 20*time.Millisecond)
}

func TestDescendantsGrowAtLeastAsTheirFloorDoes(t *testing.T) {
	floor := time.Hour
	meter := Descendants(func() time.Duration { return floor })
	floor += time.Second
	assert.Equal(t, time.Second, meter())
}
