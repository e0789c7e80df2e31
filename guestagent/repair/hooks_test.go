package repair

import (
	"context"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/clonecheck/clonecheck/guestagent/protocol"
)

// hookDir writes shell scripts, and returns their folder and a function that reads what they wrote to $LOG.
func hookDir(t *testing.T, scripts map[string]string) (dir string, log func() string) {
	dir, logFile := t.TempDir(), filepath.Join(t.TempDir(), "log")
	t.Setenv("LOG", logFile)
	for name, script := range scripts {
		require.NoError(t, os.WriteFile(filepath.Join(dir, name), []byte("#!/bin/sh\nexec >>\"$LOG\"\n"+script+"\n"), 0o700))
	}
	return dir, func() string {
		text, _ := os.ReadFile(logFile)
		return strings.Join(strings.Fields(string(text)), " ")
	}
}

func TestProgramsRunByNameWithTheirEvent(t *testing.T) {
	dir, log := hookDir(t, map[string]string{
		"10-a":    "echo a $1 $CLONECHECK_HOSTNAME $CLONECHECK_MACHINE_ID $CLONECHECK_BOOT_ID $CLONECHECK_GENERATION",
		"20-b":    "echo b",
		".hidden": "echo hidden",
	})
	require.NoError(t, os.Mkdir(filepath.Join(dir, "15-folder"), 0o700))
	restored := Event{Kind: PostRestore, Generation: protocol.Generation{0xab}, Identity: protocol.Identity{Hostname: "h", MachineID: "m", BootID: "i"}}
	for _, event := range []Event{{Kind: PreSnapshot}, {Kind: PostResume}, restored} {
		require.NoError(t, DirectoryHook(dir)(t.Context(), event))
	}
	assert.Equal(t, "b a pre-snapshot a post-resume b a post-restore h m i ab"+strings.Repeat("0", 30)+" b", log())
	assert.NoError(t, DirectoryHook(filepath.Join(dir, "absent"))(t.Context(), restored))
}

func TestAProgramThatFailsOrCannotRunStopsTheRest(t *testing.T) {
	dir, log := hookDir(t, map[string]string{"a": "echo no key >&2; exit 3", "b": "echo b"})
	run := func() error { return DirectoryHook(dir)(t.Context(), Event{Kind: PostRestore}) }
	require.ErrorContains(t, run(), "post-restore hook "+dir+`/a: exit status 3; its standard error ends with "no key"`)
	require.NoError(t, os.Chmod(filepath.Join(dir, "a"), 0o600))
	require.ErrorIs(t, run(), os.ErrPermission)
	assert.Empty(t, log())
}

func TestADaemonMayKeepItsHooksStandardError(t *testing.T) {
	dir, log := hookDir(t, map[string]string{"a": `(until [ -e "$LOG.go" ]; do sleep 0.05; done; echo >&2; echo alive) &`})
	require.NoError(t, DirectoryHook(dir)(t.Context(), Event{Kind: PostRestore}))
	require.NoError(t, os.WriteFile(os.Getenv("LOG")+".go", nil, 0o600))
	assert.Eventually(t, func() bool { return log() == "alive" }, time.Minute, time.Millisecond)
}

func TestAProgramAndItsChildrenEndWithTheRequest(t *testing.T) {
	dir, log := hookDir(t, map[string]string{"a": "sleep 100 2>&1 & echo $!; wait"})
	ctx, cancel := context.WithCancel(t.Context())
	go func() {
		assert.Eventually(t, func() bool { return log() != "" }, time.Minute, time.Millisecond)
		cancel()
	}()
	require.ErrorIs(t, DirectoryHook(dir)(ctx, Event{Kind: PreSnapshot}), context.Canceled)
	assert.Eventually(t, func() bool {
		command, _ := os.ReadFile("/proc/" + log() + "/cmdline")
		return len(command) == 0
	}, 30*time.Second, time.Millisecond)
}
