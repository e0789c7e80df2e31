package e2e_test

import (
	"bytes"
	"context"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// patience is only reached by a hang.
const patience = 5 * time.Minute

// transcript is output that can be read while it grows.
type transcript struct {
	mu   sync.Mutex
	text bytes.Buffer
}

func (tr *transcript) Write(p []byte) (int, error) {
	tr.mu.Lock()
	defer tr.mu.Unlock()
	return tr.text.Write(p)
}

func (tr *transcript) String() string {
	tr.mu.Lock()
	defer tr.mu.Unlock()
	return tr.text.String()
}

// process is one run of the program, with both of its outputs in one transcript.
type process struct {
	*exec.Cmd
	t      *testing.T
	output transcript
	ended  chan struct{}
}

// command prepares a run in the current folder.
func command(t *testing.T, arguments ...string) *process {
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	t.Cleanup(cancel)
	p := &process{Cmd: exec.CommandContext(ctx, clonecheck, arguments...), t: t, ended: make(chan struct{})}
	p.Stdout, p.Stderr = &p.output, &p.output
	return p
}

func (p *process) start() *process {
	require.NoError(p.t, p.Start())
	go func() {
		defer close(p.ended)
		_ = p.Wait() // The exit code is read from ProcessState.
	}()
	return p
}

// await returns the submatches of the pattern, once the output has it.
func (p *process) await(pattern string) []string {
	p.t.Helper()
	expression := regexp.MustCompile(pattern)
	for ended := false; ; {
		if match := expression.FindStringSubmatch(p.output.String()); match != nil {
			return match
		}
		require.False(p.t, ended, "no %q in:\n%s", pattern, &p.output)
		select {
		case <-p.ended:
			ended = true
		case <-time.After(20 * time.Millisecond):
		}
	}
}

// exits requires the exit code, and returns the output.
func (p *process) exits(code int) string {
	p.t.Helper()
	<-p.ended
	p.t.Logf("%v\n%s", p.Args[1:], &p.output)
	require.Equal(p.t, code, p.ProcessState.ExitCode())
	assert.NotContains(p.t, p.output.String(), "goroutine ", "a stack trace")
	return p.output.String()
}

func run(t *testing.T, code int, arguments ...string) string {
	t.Helper()
	return command(t, arguments...).start().exits(code)
}

func write(t *testing.T, path, content string) {
	require.NoError(t, os.MkdirAll(filepath.Dir(path), 0o755))
	require.NoError(t, os.WriteFile(path, []byte(content), 0o755))
}

func names(t *testing.T, dir string) (found []string) {
	entries, err := os.ReadDir(dir)
	require.NoError(t, err)
	for _, entry := range entries {
		found = append(found, entry.Name())
	}
	return found
}
