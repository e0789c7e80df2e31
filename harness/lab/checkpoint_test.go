package lab

import (
	"bufio"
	"io"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestLabsFromOneCheckpointKeepItsCommandAndDrawApart(t *testing.T) {
	config, path := testConfig(t), filepath.Join(t.TempDir(), "a checkpoint")
	var err error
	config.Emulator, err = Fetch(t.Context(), "", os.Stderr)
	require.NoError(t, err)
	count := func(l *Lab) string {
		counter := shell(`n=0; while read -r _; do n=$((n + 1)); echo $n; done`)
		theirInput, input := io.Pipe()
		output, theirOutput := io.Pipe()
		counter.Stdin, counter.Stdout, counter.Keep = theirInput, theirOutput, true
		go func() {
			_, err := l.Run(t.Context(), counter)
			theirOutput.CloseWithError(err)
		}()
		_, err := io.WriteString(input, "\n")
		require.NoError(t, err)
		line, err := bufio.NewReader(output).ReadString('\n')
		require.NoError(t, err)
		return line
	}
	source := boot(t, config)
	assert.Equal(t, "1\n", count(source))
	require.NoError(t, source.Save(t.Context(), path))

	config.Checkpoint, err = os.Open(path)
	require.NoError(t, err)
	defer config.Checkpoint.Close()
	var draws []string
	for range 2 {
		clone := boot(t, config)
		assert.Equal(t, "2\n", count(clone))
		draws = append(draws, output(t, clone, Command{Path: "/bin/cat", Args: []string{"/proc/sys/kernel/random/uuid"}}))
	}
	assert.NotEqual(t, draws[0], draws[1])
}
