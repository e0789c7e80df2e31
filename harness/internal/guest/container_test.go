package guest

import (
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestAnImagesVariablesReplaceDockersDefaults(t *testing.T) {
	assert.ElementsMatch(t, []string{"PATH=" + defaultPath, "HOSTNAME=name", "HOME=/home"}, environment([]string{"HOME="}, "name", "/home"))
	assert.ElementsMatch(t, []string{"PATH=/opt", "HOSTNAME=0.0.0.0", "HOME=/app", "A=", "B=2"},
		environment([]string{"PATH=/opt", "HOSTNAME=0.0.0.0", "C=1", "C", "HOME=/app", "A=", "B=1", "B=2"}, "name", "/home"))
}
