package lab

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestALabOnTheChosenEmulator(t *testing.T) {
	large := filepath.Join(t.TempDir(), "large")
	require.NoError(t, os.WriteFile(large, []byte("first line\n"), 0o644))
	require.NoError(t, os.Truncate(large, 129<<20))
	config := testConfig(t)
	config.Emulator, config.Files = FindEmulator(t.Context(), os.Stderr), []string{large}
	l := boot(t, config)

	assert.Regexp(t, `cpu family\s+: 15\nmodel\s+: 107\n`, output(t, l, shell("cat /proc/cpuinfo")), "stored snapshots have this CPU")
	assert.Equal(t, "first line\n", output(t, l, shell("read -r line <"+large+`; echo "$line"`)), "a file that is too large to pack")
}
