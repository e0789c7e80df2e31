package inspect

import (
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func newReader(patterns ...string) *reader {
	return &reader{Plan: Plan{Key: "key", Patterns: patterns, Patience: time.Minute}, times: []time.Time{time.Unix(1_800_000_000, 0)}}
}

func TestTimesAndCountersAreNoFields(t *testing.T) {
	for _, text := range []string{
		"1800000000", "1800000123.123456789", "at=1800000000123", "1800000000123456789", "1830000000\n",
		"2027-01-15T08:00:00.123456789Z", "08:00:00,123456789 started", "20270115T080000Z", "20270115080000",
		"pid 4711", "used:1048576", "main at 0x7f12ab34cd56", "",
	} {
		assert.Empty(t, newReader().fields([]byte(text), inOutput), text)
	}
}

func TestSecretsAreFieldsWhateverIsBesideThem(t *testing.T) {
	r := newReader()
	for _, secret := range []string{
		"0f3a9c1e5b7d2468", "12345678-1234-4123-8123-123456789012", "0.8372615409823741", "dGhpcyBpcyBhIHNlY3JldA",
		"k#9v!x2$(q7m@z&4p-w8^e1r",
	} {
		alone, beside := r.fields([]byte(secret), inFile), r.fields(fmt.Appendf(nil, "a: 1\r\nid = \"%s\" at 08:00:00\r\n", secret), inFile)
		require.Len(t, alone, 1, secret)
		require.Len(t, beside, 1, secret)
		assert.Equal(t, alone[0].Digest, beside[0].Digest)
		assert.Equal(t, 2, beside[0].Line)
	}
	assert.Len(t, r.fields([]byte("9c1e5b7d\n"), inFile), 1, "a short ID that is all of its file")
	assert.Empty(t, r.fields([]byte("dir=tmp.Xk29fLq0Za\n"), inFile), "a temporary name")
}

func TestRandomBytesAreFields(t *testing.T) {
	random := rand.NewChaCha8([32]byte{})
	for _, size := range []int{16, 32, 64, 512} {
		for range 200 {
			key := make([]byte, size)
			_, _ = random.Read(key)
			require.NotEmpty(t, newReader().fields(key, inFile), "%x", key)
		}
	}
	assert.Empty(t, newReader().fields([]byte(strings.Repeat("\x01\x02\x00\x00\x00\x00\x00\x00", 64)), inFile), "a table of counters")
}

func TestADigestDependsOnTheKey(t *testing.T) {
	other := newReader()
	other.Key = "other"
	assert.NotEqual(t, newReader().digest([]byte("123456")), other.digest([]byte("123456")))
}

func TestShortWordsCountOnlyAsASeriesThatLooksDrawn(t *testing.T) {
	runs := func(values ...int) (texts [][]byte) {
		for i, value := range values {
			texts = append(texts, fmt.Appendf(nil, "run %d at 08:00:%02d, up %.2f, threw %d\n", 100+i, (57+i)%60, 0.37*float64(i), value))
		}
		return texts
	}
	r := newReader()
	thrown := r.describeRuns(runs(3, 1, 6, 6, 2, 5, 1, 4)).Fields
	require.Len(t, thrown, 1)
	assert.NotEqual(t, thrown, r.describeRuns(runs(3, 1, 6, 6, 2, 5, 1, 5)).Fields)
	assert.Empty(t, r.describeRuns(runs(9, 8, 7, 6, 5, 4, 3, 2)).Fields)
	assert.Empty(t, r.describeRuns(runs(3, 1, 6)).Fields)
}

func TestACommandRunsManyTimesUnlessItFails(t *testing.T) {
	r := newReader()
	r.Dir, r.Env = t.TempDir(), []string{"WORD=0f3a9c1e5b7d2468"}
	output := r.sampleCommand("echo $WORD")
	assert.Len(t, output.Runs, mostRuns)
	assert.Len(t, output.Fields, 1)
	assert.Len(t, r.sampleCommand("set -C; echo >once && echo first").Runs, 1)
	assert.Equal(t, `exit status 5, saying "no"`, r.sampleCommand("echo no >&2; exit 5").Error)
	assert.Equal(t, "it wrote nothing", r.sampleCommand("true").Error)
}

func FuzzFields(f *testing.F) {
	for _, seed := range []string{"12345678-1234-4123-8123-12345678901", "08:00:00.1", "\xff\x00abc", "0x7f"} {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, content []byte) {
		for _, field := range newReader().fields(content, inOutput) {
			assert.NotZero(t, field.Digest)
			assert.LessOrEqual(t, field.Column, len(content))
		}
	})
}
