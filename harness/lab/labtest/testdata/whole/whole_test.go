package whole

import (
	"os"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/clonecheck/clonecheck/harness/lab/labtest"
	"github.com/clonecheck/clonecheck/harness/platform"
)

func TestMain(m *testing.M) { labtest.Main(m) }

func TestPasses(t *testing.T) {
	require.True(t, platform.Local().Lab)
	data, err := os.ReadFile("testdata/file")
	require.NoError(t, err)
	require.Equal(t, "carried\n", string(data))
	require.Equal(t, 2, double(1))
}

func TestFails(t *testing.T) { t.Fatal("as intended") }
