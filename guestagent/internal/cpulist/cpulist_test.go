package cpulist

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestParse(t *testing.T) {
	for text, want := range map[string][]int{"0\n": {0}, "0-2,5\n": {0, 1, 2, 5}, "0,254-255": {0, 254, 255}} {
		cpus, err := Parse(text)
		require.NoError(t, err)
		assert.Equal(t, want, cpus)
	}
	for _, text := range []string{"", "0,", "0-", "-1", "a", "0-1-2", "0-99999999999"} {
		_, err := Parse(text)
		assert.ErrorContains(t, err, "not a list of CPUs", text)
	}
}
