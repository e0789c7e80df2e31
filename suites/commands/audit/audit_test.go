package audit

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/clonecheck/clonecheck/guestagent/probe"
	"github.com/clonecheck/clonecheck/suites/commands/internal/clones"
)

func TestACommandDiffersOnlyIfItAnsweredInBothClones(t *testing.T) {
	answered := []probe.Sample{{Name: "token", Digest: "01"}}
	for _, other := range []probe.Sample{{Name: "token"}, {Name: "token", Error: "exit status 1"}} {
		for _, both := range []pair{{answered, {other}}, {{other}, answered}} {
			verdict, trouble := both.verdict("token", true)
			assert.NotEqual(t, clones.Differs, verdict)
			assert.NotEmpty(t, trouble)
		}
	}
	verdict, trouble := pair{answered, {{Name: "token", Digest: "02"}}}.verdict("token", true)
	assert.Equal(t, clones.Differs, verdict)
	assert.Empty(t, trouble)
}
