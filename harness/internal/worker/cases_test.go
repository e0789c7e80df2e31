package worker

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/clonecheck/clonecheck/harness"
	"github.com/clonecheck/clonecheck/reports"
)

func TestAVariantIsUnavailableOnAHostWithoutItsFlags(t *testing.T) {
	s := &caseService{cases: []harness.Case{{ID: "a"}}}
	result, err := s.runCase(t.Context(), Job{Case: "a", Variant: Variant{HostFlags: []string{"none", "neither"}}})
	require.NoError(t, err)
	assert.Equal(t, reports.Unavailable, result.Case.Outcome)
	assert.Equal(t, "this host's CPU has no none or neither", result.Case.Reason)
}
