package auditprobe

import (
	"bufio"
	"bytes"
	"cmp"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// startPython returns the process, and the first line that it prints. $PYTHON names another interpreter.
func startPython(t *testing.T, name, script string) (thread, string) {
	file := filepath.Join(t.TempDir(), name)
	require.NoError(t, os.WriteFile(file, []byte(script), 0o644))
	cmd := exec.Command(cmp.Or(os.Getenv("PYTHON"), "python3"), file)
	_, err := cmd.StdinPipe()
	require.NoError(t, err)
	output, err := cmd.StdoutPipe()
	require.NoError(t, err)
	require.NoError(t, cmd.Start())
	t.Cleanup(func() { _, _ = cmd.Process.Kill(), cmd.Wait() })
	line, err := bufio.NewReader(output).ReadString('\n')
	require.NoError(t, err)
	return thread(cmd.Process.Pid), strings.TrimSpace(line)
}

func TestEachPythonThreadHasItsOwnFrames(t *testing.T) {
	process, _ := startPython(t, "café.py", `import os, queue, threading
threading.Thread(target=lambda: queue.Queue().get()).start()
def serve(): print(flush=True); os.read(0, 1)
serve()
`)
	if _, err := os.Stat(mapFile(process, process.mappings()[0])); err != nil {
		t.Skip("reading /proc/PID/map_files needs CAP_SYS_ADMIN")
	}
	require.EventuallyWithT(t, func(t *assert.CollectT) {
		var seen []string
		for _, of := range process.siblings() {
			module, from := pythonModules(of.pythonFrames(of.mappings()), nil)
			seen = append(seen, filepath.Base(module)+" "+filepath.Base(from))
		}
		assert.ElementsMatch(t, []string{"café.py .", "threading café.py"}, seen)
	}, 5*time.Second, 10*time.Millisecond)
}

func TestTheModuleThatDrew(t *testing.T) {
	const lib = "/usr/lib/python3.11/"
	app, seed, bits := pythonFrame{"/app/a.py", "get"}, pythonFrame{lib + "random.py", "seed"}, pythonFrame{lib + "random.py", "getrandbits"}
	for want, frames := range map[string][]pythonFrame{
		"/app/a.py ":             {seed, app},
		"tempfile /app/a.py":     {seed, {lib + "tempfile.py", "rng"}, app},
		"random /app/a.py":       {seed, {lib + "random.py", "<module>"}, {"<frozen importlib._bootstrap>", "_load"}, {lib + "tempfile.py", "<module>"}, app},
		"numpy.random /app/a.py": {bits, app},
		"flask.sessions ":        {{"/venv/lib/python3.12/site-packages/flask/sessions/__init__.py", "open"}},
		" ":                      nil,
	} {
		module, from := pythonModules(slices.Values(frames), func() bool { return true })
		assert.Equal(t, want, module+" "+from)
	}
}

func TestWhatAnEndedThreadLeftIsNotInUse(t *testing.T) {
	process, line := startPython(t, "a.py", `import ctypes, os, threading
libc = ctypes.CDLL(None)
libc.malloc.restype = libc.pthread_self.restype = ctypes.c_void_p
def work():
    global found
    chunks = [libc.malloc(size) for size in (48, 48, 48, 3000, 3000)]
    for chunk in chunks[:2] + chunks[3:4]: libc.free(ctypes.c_void_p(chunk))
    found = chunks + [libc.pthread_self()]
thread = threading.Thread(target=work); thread.start(); thread.join()
print(*found, flush=True); os.read(0, 1)
`)
	var addresses []uint64
	for word := range strings.FieldsSeq(line) {
		addresses = append(addresses, must(strconv.ParseUint(word, 10, 64)))
	}
	memory := must(os.Open(process.file("mem")))
	defer memory.Close()
	require.Eventually(t, func() bool { return len(process.siblings()) == 1 }, 5*time.Second, time.Millisecond)
	h := heap{memory: memory, chunks: map[uint64][]extent{}, pools: map[uint64][]extent{}}
	for i, free := range []bool{true, true, false, true, false} {
		assert.Equal(t, free, h.isFree(addresses[i]+24), i)
	}
	top := addresses[5] &^ (pageSize - 1)
	stack := process.read(top, pageSize)
	assert.True(t, isEndedStack(stack, top))
	stack[addresses[5]-top+glibcTID], stack[addresses[5]-top+glibcTID+3] = 7, 0
	assert.False(t, isEndedStack(stack, top))
}

func TestACommandLineShowsNoSecret(t *testing.T) {
	stat := func(name string) (fs.FileInfo, error) {
		if slices.Contains([]string{"/app/a.py", "/etc/a.conf", "app.py", "hunter", "hunter.2", "/run/s-0f3a9c1e"}, name) {
			return nil, nil
		}
		return nil, fs.ErrNotExist
	}
	for line, want := range map[string]string{
		"python3 /app/a.py hunter -m hunter":                           "python3 /app/a.py * -m *",
		"python3 -u -m http.server 8000":                               "python3 -u -m http.server *",
		"python3 app:main root:hunter":                                 "python3 app:main *",
		"python3 -phunter --token=hunter --config=/etc/a.conf":         "python3 * --token=* --config=/etc/a.conf",
		"python3 --password hunter.2 --pass --hunter --key /app/a.py":  "python3 --password * --pass * --key /app/a.py",
		"python3 postgres://a:hunter@db A=hunter /run/s-0f3a9c1e /a/b": "python3 * * /run/s-* *",
		"hunter": "python3",
	} {
		assert.Equal(t, want, commandLine("python3", strings.Fields(line), stat))
	}
	assert.Equal(t, "python3", commandLine("python3", []string{"python3: token hunter"}, stat))
}

func FuzzPython(f *testing.F) {
	f.Add(drawn(1, 512))
	f.Add(bytes.Repeat([]byte{8, 0, 0, 0, 0, 0, 0, 0}, 64))
	f.Fuzz(func(t *testing.T, memory []byte) {
		python, frames := interpreter{pythonLayout: pythonLayouts[12], codeType: 8}, 0
		python.walk(peeker{bytes.NewReader(memory)}, 0, 1, func(pythonFrame) bool { frames++; return true })
		assert.LessOrEqual(t, frames, 256)
		python.text(peeker{bytes.NewReader(memory)}, 0)
		(&heap{memory: bytes.NewReader(memory)}).threadChunks(0)
		isEndedStack(memory, 0)
		assert.NotEmpty(t, commandLine("a", strings.Split(string(memory), "\x00"), func(string) (fs.FileInfo, error) { return nil, fs.ErrNotExist }))
	})
}
