package mixed

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/clonecheck/clonecheck/harness/lab"
	"github.com/clonecheck/clonecheck/harness/lab/labtest"
)

func TestMain(m *testing.M) { labtest.MainOnHost(m) }

func TestOnHost(t *testing.T) { require.False(t, lab.Inside()) }

func TestPasses(t *testing.T) {
	labtest.Run(t, func(t *testing.T) { require.True(t, lab.Inside()) })
}

func TestFails(t *testing.T) {
	labtest.Run(t, func(t *testing.T) { t.Fatal("as intended") })
}

func TestMissingInLab(t *testing.T) {
	if !lab.Inside() {
		t.Run("only here", func(t *testing.T) { labtest.Run(t, func(*testing.T) {}) })
	}
}
