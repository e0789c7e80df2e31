package process

import (
	"context"
	"os/exec"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestAProgramRunsUntilItsProcessExecutesAnother(t *testing.T) {
	cmd := exec.Command("sh", "-c", "echo; read line; exec cat")
	input, err := cmd.StdinPipe()
	require.NoError(t, err)
	output, err := cmd.StdoutPipe()
	require.NoError(t, err)
	require.NoError(t, cmd.Start())
	defer func() { input.Close(); assert.NoError(t, cmd.Wait()) }()
	_, err = output.Read(make([]byte, 1))
	require.NoError(t, err)

	program, err := OpenProgram(cmd.Process.Pid)
	require.NoError(t, err)
	defer program.Close()
	assert.True(t, program.Runs())
	assert.True(t, program.Runs(), "a second look")

	_, err = input.Write([]byte("\n"))
	require.NoError(t, err)
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	require.NoError(t, Await(ctx, func() bool { return !program.Runs() }))
	assert.False(t, HasEnded(cmd.Process.Pid))
}
