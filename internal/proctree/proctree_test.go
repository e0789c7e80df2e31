package proctree

import (
	"fmt"
	"os"
	"os/exec"
	"syscall"
	"testing"

	"github.com/prometheus/procfs"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestDescendantsIncludeOtherSessionsAndTheAdopted(t *testing.T) {
	// Each shell and its child end with their input.
	start := func() (shell, child int) {
		cmd := exec.Command("sh", "-c", "exec 3<&0; cat <&3 & echo $!; wait")
		cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
		input, err := cmd.StdinPipe()
		require.NoError(t, err)
		output, err := cmd.StdoutPipe()
		require.NoError(t, err)
		require.NoError(t, cmd.Start())
		t.Cleanup(func() {
			input.Close()
			_ = cmd.Wait()
		})
		_, err = fmt.Fscan(output, &child)
		require.NoError(t, err)
		return cmd.Process.Pid, child
	}
	descendants := func(root int, adopted func(procfs.ProcStat) bool) []int {
		pids, err := Descendants(root, adopted)
		require.NoError(t, err)
		return pids
	}
	first, firstChild := start()
	second, secondChild := start()

	assert.ElementsMatch(t, []int{first, firstChild, second, secondChild}, descendants(os.Getpid(), nil))
	assert.Equal(t, []int{firstChild}, descendants(first, nil))
	isSecond := func(stat procfs.ProcStat) bool { return stat.PID == second }
	assert.ElementsMatch(t, []int{firstChild, second, secondChild}, descendants(first, isSecond))
}
