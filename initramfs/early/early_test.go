package early

import (
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestRole(t *testing.T) {
	for cmdline, want := range map[string]string{
		"quiet clonecheck.role=lab\n":             "lab",
		"clonecheck.role=lab clonecheck.role=new": "new",
		"not.clonecheck.role=lab":                 "",
		"quiet -- clonecheck.role=lab":            "",
		"":                                        "",
	} {
		assert.Equal(t, want, parseRole(cmdline), cmdline)
	}
	assert.Empty(t, Role(), "a test is not init")
}
