package entropy

import (
	"encoding/base64"
	"encoding/json"
	"fmt"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/clonecheck/clonecheck/suites/rig"
)

func TestFindSeed(t *testing.T) {
	seed := rig.Known("seed", 64)
	asJSON, err := json.Marshal(seed)
	require.NoError(t, err)
	for _, text := range []string{
		"a " + string(seed[40:]), fmt.Sprintf("%X", seed), fmt.Sprintf("% x", seed), fmt.Sprintf("%d", seed), string(asJSON),
		base64.URLEncoding.EncodeToString(slices.Concat([]byte("x"), seed)),
	} {
		assert.NotEmpty(t, findSeed([]byte(text), seed), "%q", text)
		assert.Empty(t, findSeed([]byte(text), rig.Known("other", 64)))
	}
	assert.Empty(t, findSeed([]byte(rig.Digest(seed)), seed))
}

func TestRepeats(t *testing.T) {
	seed := rig.Known("seed", 64)
	assert.False(t, repeatsItself(seed))
	assert.True(t, repeatsItself(slices.Concat(seed[:32], seed[:32])))
	assert.True(t, repeatsItself(slices.Concat(seed[:48], make([]byte, 16))))
	assert.True(t, sharesRun(seed[20:36], seed))
	assert.False(t, sharesRun(rig.Known("other", 64), seed))
}
