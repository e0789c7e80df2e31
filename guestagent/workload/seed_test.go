package workload

import (
	"crypto/sha256"
	"math/rand/v2"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func open(t *testing.T, path string, salt []byte) *Source {
	source, err := NewSource(path, salt)
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, source.Close()) })
	return source
}

func TestTheFirstDrawAfterANewSeedComesFromIt(t *testing.T) {
	path := filepath.Join(t.TempDir(), "run", "seed")
	require.NoError(t, LeaveSeed(path, nil))
	source, seeds := open(t, path, []byte("salt")), map[string]bool{}
	for range 3 {
		left, err := os.ReadFile(path)
		require.NoError(t, err)
		require.Len(t, left, 32)
		seeds[string(left)] = true
		want := rand.NewChaCha8(sha256.Sum256(append(left, "salt"...)))
		for range 100 {
			require.Equal(t, want.Uint64(), source.Uint64())
		}
		require.NoError(t, LeaveSeed(path, []byte("the same each time")))
	}
	assert.Len(t, seeds, 3)
}

func TestSourcesOfOneSeedHaveStreamsOfTheirOwn(t *testing.T) {
	path := filepath.Join(t.TempDir(), "seed")
	require.NoError(t, LeaveSeed(path, nil))
	one, another := open(t, path, nil), open(t, path, nil)
	assert.NotEqual(t, one.Uint64(), another.Uint64())
}

func TestThereIsNoSourceWithoutAWholeSeed(t *testing.T) {
	path := filepath.Join(t.TempDir(), "seed")
	_, err := NewSource(path, nil)
	require.ErrorContains(t, err, "the agent creates it")
	require.NoError(t, os.WriteFile(path, make([]byte, 31), 0o600))
	_, err = NewSource(path, nil)
	assert.ErrorContains(t, err, "no whole seed")
}
