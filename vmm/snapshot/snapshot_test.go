package snapshot

import (
	"bufio"
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"
	"golang.org/x/sys/unix"

	"github.com/clonecheck/clonecheck/vmm/internal/guestmem"
)

// fixture was written by the first release. It must open for ever, so never write it again.
const fixture = "testdata/format-1"

// TestMain lets the test binary be a process that writes snapshots until it is killed.
func TestMain(m *testing.M) {
	if len(os.Args) == 3 && os.Args[1] == "write-into" {
		for i := range 10_000 {
			fmt.Println()
			if err := write(context.Background(), filepath.Join(os.Args[2], fmt.Sprint(os.Getpid(), "-", i)), 64<<10); err != nil {
				panic(err)
			}
		}
		return
	}
	os.Exit(m.Run())
}

// write saves the fixture's state with memory of which only the first and last page are in use.
func write(ctx context.Context, dir string, size uint64) error {
	saved, err := Open(fixture)
	if err != nil {
		return err
	}
	defer saved.Close()
	memory, err := guestmem.New(size)
	if err != nil {
		return err
	}
	defer memory.Close()
	memory.Bytes()[0], memory.Bytes()[size/2], memory.Bytes()[size-1] = 1, 0, 2
	draft, err := NewDraft(dir)
	if err != nil {
		return err
	}
	defer draft.Close()
	if err := draft.WriteMemory(ctx, memory); err != nil {
		return err
	}
	return draft.Publish(&saved.State)
}

func verify(dir string) error {
	saved, err := Open(dir)
	if err != nil {
		return err
	}
	defer saved.Close()
	return saved.VerifyMemory()
}

func fixtureBody(t testing.TB) string {
	raw, err := os.ReadFile(filepath.Join(fixture, stateFile))
	require.NoError(t, err)
	_, body, _ := strings.Cut(string(raw), "\n")
	return body
}

func sealed(body string) []byte {
	return []byte(fmt.Sprintf(headerForm, 1, digest([]byte(body))) + body)
}

// flatten maps the path of each value in a JSON text to that value.
func flatten(t *testing.T, text []byte) map[string]any {
	decoder := json.NewDecoder(bytes.NewReader(text))
	decoder.UseNumber()
	var root any
	require.NoError(t, decoder.Decode(&root))
	values := map[string]any{}
	var walk func(path string, node any)
	walk = func(path string, node any) {
		switch node := node.(type) {
		case map[string]any:
			for key, child := range node {
				walk(path+"."+key, child)
			}
		case []any:
			for i, child := range node {
				walk(fmt.Sprint(path, ".", i), child)
			}
		default:
			values[path] = node
		}
	}
	walk("", root)
	return values
}

func TestTheFirstFormatOpensWhole(t *testing.T) {
	saved, err := Open(fixture)
	require.NoError(t, err)
	defer saved.Close()
	require.NoError(t, saved.VerifyMemory())
	require.NoError(t, saved.State.CheckVPs())
	read, err := json.Marshal(saved.State)
	require.NoError(t, err)
	assert.Subset(t, flatten(t, read), flatten(t, []byte(fixtureBody(t))))
}

func TestDamageIsRefusedWithItsCause(t *testing.T) {
	body := fixtureBody(t)
	state := func(content []byte) func(string) error {
		return func(dir string) error { return os.WriteFile(filepath.Join(dir, stateFile), content, 0o600) }
	}
	changed := func(from, to string) func(string) error {
		require.Contains(t, body, from)
		return state(sealed(strings.Replace(body, from, to, 1)))
	}
	resized := func(name string, size int64) func(string) error {
		return func(dir string) error { return os.Truncate(filepath.Join(dir, name), size) }
	}
	for name, test := range map[string]struct {
		damage func(dir string) error
		cause  string
	}{
		"no folder":       {os.RemoveAll, "not a snapshot"},
		"empty state":     {resized(stateFile, 0), "not a snapshot header"},
		"cut state":       {resized(stateFile, 500), "checksum does not match"},
		"huge state":      {resized(stateFile, 1<<40), "over the limit"},
		"one changed bit": {state(bytes.Replace(sealed(body), []byte(`"online":1`), []byte(`"online":3`), 1)), "checksum does not match"},
		"newer format":    {state([]byte("clonecheck-snapshot 3 blake3:00\nanything")), "format 3, newer than"},
		"not JSON":        {state(sealed("{")), "corrupt"},
		"null":            {state(sealed("null")), "invalid"},
		"no memory":       {changed(`"bytes":12288`, `"bytes":0`), "memory size"},
		"odd memory":      {changed(`"bytes":12288`, `"bytes":12289`), "memory size"},
		"absurd memory":   {changed(`"bytes":12288`, `"bytes":9223372036854775808`), "up to 1 TiB"},
		"countless VPs":   {changed(`"vps":[`, `"vps":[`+strings.Repeat("{},", 300_000)), "over the limit"},
		"unknown policy":  {changed(`"frozen"`, `"sideways"`), "sideways"},
		"stopped TSC":     {changed(`"tsc_khz":1000000`, `"tsc_khz":0`), "TSC rate"},
		"cut memory":      {resized(memoryFile, pageSize), "truncated"},
		"missing memory":  {func(dir string) error { return os.Remove(filepath.Join(dir, memoryFile)) }, "memory"},
		"a FIFO": {func(dir string) error {
			os.Remove(filepath.Join(dir, stateFile))
			return unix.Mkfifo(filepath.Join(dir, stateFile), 0o600)
		}, "not a regular file"},
	} {
		t.Run(name, func(t *testing.T) {
			dir := filepath.Join(t.TempDir(), "s")
			require.NoError(t, os.CopyFS(dir, os.DirFS(fixture)))
			require.NoError(t, test.damage(dir))
			_, err := Open(dir)
			require.ErrorContains(t, err, test.cause)
			assert.ErrorContains(t, err, dir)
		})
	}
}

func TestVerifyMemoryNoticesAChangedOrMovedPage(t *testing.T) {
	for name, damage := range map[string]func([]byte){
		"changed": func(m []byte) { m[0]++ },
		"filled":  func(m []byte) { m[pageSize] = 1 },
		"moved":   func(m []byte) { copy(m[pageSize:], m[2*pageSize:]); clear(m[2*pageSize:]) },
	} {
		dir := filepath.Join(t.TempDir(), "s")
		require.NoError(t, os.CopyFS(dir, os.DirFS(fixture)))
		memory, err := os.ReadFile(filepath.Join(dir, memoryFile))
		require.NoError(t, err)
		damage(memory)
		require.NoError(t, os.WriteFile(filepath.Join(dir, memoryFile), memory, 0o600))
		assert.ErrorContains(t, verify(dir), "is corrupt", name)
	}
}

func TestASnapshotIsSparseAndPrivate(t *testing.T) {
	dir := filepath.Join(t.TempDir(), "s")
	require.NoError(t, write(t.Context(), dir+"/", 256<<20))
	require.NoError(t, verify(dir))
	var stat unix.Stat_t
	require.NoError(t, unix.Stat(filepath.Join(dir, memoryFile), &stat))
	assert.Less(t, stat.Blocks*512, int64(1<<20))
	assert.Zero(t, stat.Mode&0o077)
}

func TestNothingIsOverwrittenOrLeftBehind(t *testing.T) {
	parent := t.TempDir()
	dir := filepath.Join(parent, "s")
	// Of several that race for one name, one wins.
	var writers errgroup.Group
	won := make(chan struct{}, 8)
	for i := range cap(won) {
		writers.Go(func() error {
			if write(t.Context(), dir, 64<<10) == nil {
				won <- struct{}{}
			}
			return write(t.Context(), fmt.Sprint(dir, i), 64<<10)
		})
	}
	require.NoError(t, writers.Wait())
	assert.Len(t, won, 1)
	require.ErrorIs(t, write(t.Context(), dir, 64<<10), fs.ErrExist)
	require.ErrorContains(t, write(t.Context(), filepath.Join(parent, "absent", "s"), 64<<10), "cannot write a snapshot")
	cancelled, cancel := context.WithCancel(t.Context())
	cancel()
	require.ErrorIs(t, write(cancelled, dir+"-cancelled", 64<<10), context.Canceled)

	entries, err := os.ReadDir(parent)
	require.NoError(t, err)
	assert.Len(t, entries, 1+cap(won))
	for _, entry := range entries {
		assert.NoError(t, verify(filepath.Join(parent, entry.Name())))
	}
}

func TestAnotherProgramsLockOnTheFolderIsNoObstacle(t *testing.T) {
	parent, err := os.Open(t.TempDir())
	require.NoError(t, err)
	defer parent.Close()
	require.NoError(t, unix.Flock(int(parent.Fd()), unix.LOCK_EX))
	done := make(chan error, 1)
	go func() { done <- write(t.Context(), filepath.Join(parent.Name(), "s"), 64<<10) }()
	select {
	case err := <-done:
		require.NoError(t, err)
	case <-time.After(20 * time.Second):
		assert.Fail(t, "publishing waits for the lock")
	}
}

func TestAKilledWriterLeavesOnlyWholeSnapshots(t *testing.T) {
	parent := t.TempDir()
	hidden := func() []string {
		paths, _ := filepath.Glob(filepath.Join(parent, ".*"))
		return paths
	}
	// Each kill lands a little later in a capture, until some have hit the middle of a publication.
	for kills, hits := 0, 0; hits < 3; kills++ {
		require.Less(t, kills, 500, "no kill ever met a snapshot that was half written")
		writer := exec.CommandContext(t.Context(), "/proc/self/exe", "write-into", parent)
		progress, err := writer.StdoutPipe()
		require.NoError(t, err)
		require.NoError(t, writer.Start())
		_, err = bufio.NewReader(progress).Discard(2)
		require.NoError(t, err)
		time.Sleep(time.Duration(kills%20) * 200 * time.Microsecond)
		require.NoError(t, writer.Process.Kill())
		require.ErrorContains(t, writer.Wait(), "killed")
		hits += len(hidden())
	}
	visible, err := filepath.Glob(filepath.Join(parent, "[^.]*"))
	require.NoError(t, err)
	require.NotEmpty(t, visible)
	for _, dir := range visible {
		require.NoError(t, verify(dir))
	}
	require.NoError(t, write(t.Context(), filepath.Join(parent, "last"), 64<<10))
	assert.Empty(t, hidden(), "the next snapshot sweeps up")
}

// FuzzState seals its input, since a fuzzer would never get past the checksum.
func FuzzState(f *testing.F) {
	body := fixtureBody(f)
	for _, seed := range []string{body, body[:len(body)/2], strings.Replace(body, `"capacity":2`, `"capacity":-9223372036854775808`, 1), "null", ""} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, body string) {
		_, _ = decode([]byte(body))
		state, err := decode(sealed(body))
		if err != nil || state.CheckVPs() != nil {
			return
		}
		assert.Len(t, state.VPs, max(state.Topology.Capacity, 0))
		raw, err := encode(state)
		if err == nil {
			_, err = decode(raw)
			assert.NoError(t, err)
		}
	})
}
