package e2e_test

import (
	"context"
	"io"
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/clonecheck/clonecheck/harness/lab"
	"github.com/clonecheck/clonecheck/initramfs/kernel"
)

// cloneACloneDirectly runs the program inside a lab, where it takes the path that it takes on a host with
// KVM: its VMs are in its own process, and no snapshot is copied.
func cloneACloneDirectly(t *testing.T, snapshot string) {
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	defer cancel()
	found, err := kernel.Find(ctx, kernel.Options{Fetch: true})
	require.NoError(t, err)
	emulator, err := lab.Fetch(ctx, lab.AMD, os.Stderr)
	require.NoError(t, err)
	host, err := lab.Start(ctx, lab.Config{Kernel: found, Emulator: emulator, Programs: []string{clonecheck}})
	require.NoError(t, err)
	defer host.Close()
	require.NoError(t, host.CopyIn(ctx, snapshot, "/tmp/first"))
	start := func(line string, stdin io.Reader) *process {
		p := &process{t: t, ended: make(chan struct{})}
		go func() {
			defer close(p.ended)
			code, err := host.Run(ctx, lab.Command{
				Path: clonecheck, Args: strings.Fields(line), Dir: "/tmp", Stdin: stdin, Stdout: &p.output, Stderr: &p.output,
			})
			assert.NoError(t, err)
			assert.Zero(t, code, "%s\n%s", line, &p.output)
		}()
		return p
	}
	finish := func(p *process) string {
		<-p.ended
		return p.output.String()
	}

	keys, keyboard, err := os.Pipe()
	require.NoError(t, err)
	defer keys.Close()
	defer keyboard.Close()
	clone := start("vm restore first --control vm.sock --until answer=after", keys)
	defer func() {
		cancel()
		<-clone.ended
	}()
	hostName := clone.await(`host name (\S+)\.`)[1]
	finish(start("vm snapshot second --control vm.sock", nil))
	_, err = keyboard.WriteString("after\n")
	require.NoError(t, err)
	assert.NotContains(t, finish(clone), "Using the lab")

	assert.Contains(t, finish(start("vm check second", nil)), "can be restored on this host")
	grandchild := finish(start("vm restore second", strings.NewReader("ping\n")))
	assert.Contains(t, grandchild, "answer=ping hooked=clone-")
	assert.NotContains(t, grandchild, hostName)
	assert.Contains(t, finish(start("vm restore second --clones 2 --for 0s", nil)), "Started clone 2")
}
