package e2e_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestDemoShowsWhatRepeats(t *testing.T) {
	output := run(t, 0, "demo")
	for row, verdicts := range map[string][2]string{
		"generation ID":      {"differs", "differs"},
		"host name":          {"REPEATS", "differs"},
		"machine ID":         {"REPEATS", "differs"},
		"boot ID":            {"REPEATS", "differs"},
		"kernel draw":        {`\w+`, "differs"}, // Without repair, the draw races the kernel's own reseed.
		"cached generator":   {"REPEATS", "REPEATS"},
		"repaired generator": {"REPEATS", "differs"},
	} {
		assert.Regexp(t, `(?m)^`+row+` +\w+ +\w+ +`+verdicts[0]+` +\w+ +\w+ +`+verdicts[1]+`$`, output)
	}
	assert.Regexp(t, `wall-clock error +-[1-9]\S+s +-[1-9]\S+s +\S+s +\S+s`, output)
}
