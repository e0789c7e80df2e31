package rig

import (
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestANameIsFoundInAnySpellingButNotAcrossWords(t *testing.T) {
	words := []string{"sse4_1", "fma", "adx", "error 117", "cpuid"}
	for said, want := range map[string]bool{
		"the host lacks SSE4.1": true, "no SSE 4.1 here": true, "SetCpuid failed": true, "failed (os error 117)": true, `"error 117"`: true,
		"creation of machine failed": false, "cannot load x87 state": false, "": false,
	} {
		assert.Equal(t, want, names(said, words), said)
	}
}
