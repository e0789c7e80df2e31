package mixed

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/clonecheck/clonecheck/harness/lab/labtest"
	"github.com/clonecheck/clonecheck/harness/platform"
)

func TestMain(m *testing.M) { labtest.MainOnHost(m) }

func TestOnHost(t *testing.T) { require.False(t, platform.Local().Lab) }

func TestPasses(t *testing.T) {
	labtest.Run(t, func(t *testing.T) { require.True(t, platform.Local().Lab) })
}

func TestFails(t *testing.T) {
	labtest.Run(t, func(t *testing.T) { t.Fatal("as intended") })
}

func TestMissingInLab(t *testing.T) {
	if !platform.Local().Lab {
		t.Run("only here", func(t *testing.T) { labtest.Run(t, func(*testing.T) {}) })
	}
}
