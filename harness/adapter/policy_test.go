package adapter

import (
	"encoding/json"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestAPauseFollowsTheRestoresPolicyUnlessItHasItsOwn(t *testing.T) {
	for text, counts := range map[string]bool{
		`{"name":"p","advances":["*"]}`:                       true,
		`{"name":"p","advances":[]}`:                          false,
		`{"name":"p","advances":["*"],"pause_advances":[]}`:   false,
		`{"name":"p","advances":[],"pause_advances":["tsc"]}`: true,
	} {
		var policy ClockPolicy
		require.NoError(t, json.Unmarshal([]byte(text), &policy))
		assert.Equal(t, counts, policy.InPause().Counts("tsc"), text)
		again, err := json.Marshal(policy)
		require.NoError(t, err)
		assert.JSONEq(t, text, string(again))
	}
}
