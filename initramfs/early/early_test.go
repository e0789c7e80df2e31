package early

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestParseParams(t *testing.T) {
	for line, want := range map[string]Params{
		"quiet clonecheck.role=lab\n":                     {"role": "lab"},
		"clonecheck.id=none clonecheck.id=a=b":            {"id": "a=b"},
		"not.clonecheck.role=lab clonecheck.agent":        {"agent": ""},
		"clonecheck.id=a -- clonecheck.id=b":              {"id": "a"},
		`clonecheck.cgroup="à b" x="-- clonecheck.id=no"`: {"cgroup": "à b"},
		"": {},
	} {
		assert.Equal(t, want, ParseParams(line), line)
	}
	assert.Equal(t, "acpi", Params{"id": ""}.Get("id", "acpi"))
	assert.Equal(t, "none", Params{"id": "none"}.Get("id", "acpi"))
}

func TestATestIsNotInit(t *testing.T) { assert.Empty(t, Role()) }

func FuzzParseParams(f *testing.F) {
	f.Add(`quiet clonecheck.agent clonecheck.id="a b" -- clonecheck.role=lab`)
	f.Fuzz(func(t *testing.T, line string) {
		if strings.Count(line, `"`)%2 == 0 {
			assert.Equal(t, ParseParams(line), ParseParams(line+" -- clonecheck.role=late"))
		}
	})
}
