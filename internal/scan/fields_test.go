package scan

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/cespare/xxhash/v2"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func testScanner() *Scanner {
	return &Scanner{Hash: xxhash.Sum64, Times: []time.Time{time.Unix(1_800_000_000, 0)}, LastPID: 5000, Uptime: 12 * time.Second}
}

// atLeast returns the fields of content that are of the class or a likelier one.
func atLeast(class Class, content string, least Lengths) []Field {
	return slices.DeleteFunc(testScanner().Fields([]byte(content), least, "state"), func(f Field) bool { return f.Class > class })
}

func TestTimesAndCountersAreNoFields(t *testing.T) {
	for _, text := range []string{
		"1800000000", "1800000123.123456789", "at=1800000000123", "1800000000123456789", "1830000000\n",
		"2027-01-15T08:00:00.123456789Z", "08:00:00,123456789 started", "20270115T080000Z", "20270115080000",
		"pid 4711", "used:1048576", "main at 0x7f12ab34cd56", "",
	} {
		assert.Empty(t, atLeast(Short, text, ForOutput), text)
	}
}

func TestSecretsAreFieldsWhateverIsBesideThem(t *testing.T) {
	for _, secret := range []string{
		"0f3a9c1e5b7d2468", "12345678-1234-4123-8123-123456789012", "0.8372615409823741", "dGhpcyBpcyBhIHNlY3JldA",
		"k#9v!x2$(q7m@z&4p-w8^e1r",
	} {
		alone, beside := atLeast(Token, secret, ForFile), atLeast(Token, fmt.Sprintf("a: 1\r\nid = \"%s\" at 08:00:00\r\n", secret), ForFile)
		require.Len(t, alone, 1, secret)
		require.Len(t, beside, 1, secret)
		assert.Equal(t, alone[0].Digest, beside[0].Digest)
		assert.Equal(t, 2, beside[0].Line)
	}
	assert.Len(t, atLeast(Short, "9c1e5b7d\n", ForFile), 1, "a short ID that is all of its file")
	assert.Empty(t, atLeast(Number, "dir=tmp.Xk29fLq0Za\n", ForFile), "a temporary name")
}

func TestAValueIsAFieldInAnySpelling(t *testing.T) {
	padded := func(value string) string { return strings.Repeat("\x00", 64) + value + strings.Repeat("\x00", 64) }
	for class, texts := range map[Class][]string{
		Token: {
			"4821-9930-1174", "KQZW-PLMA-XRTB", "52:54:00:9a:3f:c1", " 9a 3f c1 07 e2 55", "QWHZKPLMXRTBNVCD",
			"[201, 17, 93, 240, 8, 166, 54, 129, 77, 231, 12, 198, 145, 63, 219, 100]",
			"\xff\xfe0\x00f\x003\x00a\x009\x00c\x001\x00e\x005\x00b\x007\x00d\x00", padded("0f3a9c1e5b7d2468"),
		},
		Short: {"node=a3f9c1", "483920\n", "pin: 7351", "t aB3x-k_9Qz2-Lm0p", "A3F9C1", "pw k#x!Qv$z", "\x9a\x3f\xc1\x07", padded("a3f9c107")},
		Vague: {"node 48392017465", "name correct-horse", padded("\x9a\x3f\xc1\x07\xe2\x55\xb8\x6d")},
	} {
		for _, text := range texts {
			assert.NotEmpty(t, atLeast(class, text, ForFile), "%q", text)
		}
	}
}

func TestMeasuresAreNoIDs(t *testing.T) {
	for _, text := range []string{
		"4711\n", "pid=123456", "took 123456789", "123456 kB", "bytes_total: 99887766", "1500ms", "7f12ab34c000-7f12ab34d000", "11500000000\n",
		"2027-01-15 08:00:00", "10 20 30 40 50", "port 43211", "worker-4711", "input3", "TERM=vt220",
	} {
		for _, field := range atLeast(Vague, text, ForFile) {
			assert.NotRegexp(t, `\d`, text[field.Column-1:][:field.Length], text)
		}
	}
}

func TestWordsAndNamesArePlain(t *testing.T) {
	for plain, texts := range map[bool][]string{
		true:  {"connected", "Wednesday", "base64url", "python311", "XMLHttpRequest", "000000000000", "internationalization"},
		false: {"12345abc", "k3x9q2zp", "483920174659", "52:54:00:9a:3f:c1", "qWzKpLmXrT", "0f3a9c1e5b7d2468"},
	} {
		for _, text := range texts {
			fields := atLeast(Token, text, ForOutput)
			require.Len(t, fields, 1, text)
			assert.Equal(t, plain, fields[0].Plain, text)
		}
	}
}

func TestRandomBytesAreFields(t *testing.T) {
	random := rand.NewChaCha8([32]byte{})
	for _, size := range []int{16, 32, 64, 512} {
		for range 200 {
			key := make([]byte, size)
			_, _ = random.Read(key)
			require.NotEmpty(t, atLeast(Token, string(key), ForFile), "%x", key)
		}
	}
	assert.Empty(t, atLeast(Measure, strings.Repeat("\x01\x02\x00\x00\x00\x00\x00\x00", 64), ForFile), "a table of counters")
}

func TestShortWordsCountOnlyAsASeriesThatLooksDrawn(t *testing.T) {
	runs := func(values ...int) (texts [][]byte) {
		for i, value := range values {
			texts = append(texts, fmt.Appendf(nil, "run %d at 08:00:%02d, up %.2f, threw %d\n", 100+i, (57+i)%60, 0.37*float64(i), value))
		}
		return texts
	}
	r := testScanner()
	thrown := r.describeRuns(runs(3, 1, 6, 6, 2, 5, 1, 4)).Fields
	require.Len(t, thrown, 1)
	assert.NotEqual(t, thrown, r.describeRuns(runs(3, 1, 6, 6, 2, 5, 1, 5)).Fields)
	assert.Empty(t, r.describeRuns(runs(9, 8, 7, 6, 5, 4, 3, 2)).Fields)
	assert.Empty(t, r.describeRuns(runs(3, 1, 6)).Fields)
}

func TestACommandRunsManyTimesUnlessItFails(t *testing.T) {
	r := testScanner()
	shell := Shell{Dir: t.TempDir(), Env: []string{"WORD=0f3a9c1e5b7d2468"}, Patience: time.Minute}
	output := r.Sample(shell, "echo $WORD")
	assert.Len(t, output.Runs, mostRuns)
	assert.Len(t, output.Fields, 1)
	assert.Len(t, r.Sample(shell, "set -C; echo >once && echo first").Runs, 1)
	assert.Equal(t, Output{Error: "exit status 5", Said: "no"}, r.Sample(shell, "echo no >&2; exit 5"))
	assert.True(t, r.describeRuns([][]byte{make([]byte, MaxOutput+1)}).Cut)
	assert.Equal(t, "it wrote nothing", r.Sample(shell, "true").Error)
}

func FuzzFields(f *testing.F) {
	for _, seed := range []string{"12345678-1234-4123-8123-12345678901", "08:00:00.1", "\xff\x00abc", "0x7f"} {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, content []byte) {
		for _, field := range testScanner().Fields(content, ForOutput, "") {
			assert.NotZero(t, field.Digest)
			assert.LessOrEqual(t, field.Column, len(content))
		}
	})
}
