package compare

import (
	"bytes"
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/clonecheck/clonecheck/guestagent/fingerprint"
	"github.com/clonecheck/clonecheck/reports/auditreport"
)

type digests = []fingerprint.Digest

func machineID(value fingerprint.Digest) fingerprint.Item {
	return fingerprint.Item{Kind: "identity", Name: "/etc/machine-id", Values: digests{value}}
}

// resultOf has a clone for each item: a, b and so on.
func resultOf(t *testing.T, allowed []string, items ...fingerprint.Item) auditreport.Result {
	c := Comparison{Allowed: allowed}
	for i, item := range items {
		require.NoError(t, c.Add(string(rune('a'+i)), &fingerprint.Fingerprint{Run: fingerprint.Digest(i), Items: []fingerprint.Item{item}}))
	}
	return c.Result()
}

func TestARowSaysWhichClonesShareEachValue(t *testing.T) {
	result := resultOf(t, nil, machineID(1), machineID(2), machineID(1), machineID(3), machineID(2), machineID(2))
	assert.Equal(t, auditreport.Findings, result.Outcome)
	require.Len(t, result.Rows, 1)
	assert.Equal(t, [][]string{{"a", "c"}, {"b", "e", "f"}}, result.Rows[0].SharedBy)
	assert.Contains(t, result.String(), "/etc/machine-id (proven; harm: identity): It is the same in a and c; in b, e and f.")
}

func TestAllowExcusesARepeatAndNoGap(t *testing.T) {
	allowed, denied := []string{"/etc/*-id"}, machineID(2)
	denied.Problem = fingerprint.Denied
	assert.Equal(t, auditreport.Pass, resultOf(t, allowed, machineID(1), machineID(1)).Outcome)
	assert.Equal(t, auditreport.Findings, resultOf(t, nil, machineID(1), machineID(1), denied).Outcome)
	result := resultOf(t, allowed, machineID(1), machineID(1), denied)
	assert.Equal(t, auditreport.Incomplete, result.Outcome)
	assert.Contains(t, result.String(), "Not compared: /etc/machine-id: in c, permission was denied")
}

func TestFingerprintsThatWouldDifferAnywayAreRefused(t *testing.T) {
	for cause, second := range map[string]fingerprint.Fingerprint{
		"the same fingerprint": {}, "different keys": {Run: 1, Key: 1}, "different --check": {Run: 1, Plan: 1},
	} {
		var c Comparison
		require.NoError(t, c.Add("a", &fingerprint.Fingerprint{}))
		require.ErrorContains(t, c.Add("b", &second), cause)
	}
	key, err := fingerprint.ReadKey(strings.NewReader("8f3a61c09be2475d1a7c53e8f40b96d2"))
	require.NoError(t, err)
	require.ErrorContains(t, (&Comparison{Key: key}).Add("a", &fingerprint.Fingerprint{}), "another key")
	forged := fingerprint.Fingerprint{Key: key.ID(), Items: []fingerprint.Item{{Sealed: []byte("a")}}}
	assert.ErrorContains(t, (&Comparison{Key: key}).Add("a", &forged), "does not open")
}

func TestATokenInANameIsMasked(t *testing.T) {
	assert.Equal(t, "curl -H 'Authorization: Bearer *'\n/run/*/configuration", masked("curl -H 'Authorization: Bearer 0f3a9c1e5b7d2468'\n/run/4821-9930-1174/configuration"))
}

func FuzzMasked(f *testing.F) {
	f.Add("a\nk#9v!x2$(q7m@z&4p-w8^e1r 1,\n2")
	f.Fuzz(func(t *testing.T, name string) { assert.LessOrEqual(t, len(masked(name)), len(name)) })
}

// BenchmarkCompare reads clones that each have 20 files, and one check with 32 tokens. Half of each is the same in all.
func BenchmarkCompare(b *testing.B) {
	for _, clones := range []int{2, 5000} {
		b.Run(fmt.Sprint(clones), func(b *testing.B) {
			texts := make([]bytes.Buffer, clones)
			for i := range texts {
				next := fingerprint.Digest(0)
				draw := func(count int) (list digests) {
					for range count {
						next++
						list = append(list, next<<32|fingerprint.Digest(i)*(next&1))
					}
					return list
				}
				f := fingerprint.Fingerprint{Schema: fingerprint.Schema, Run: fingerprint.Digest(i), Items: []fingerprint.Item{
					{Kind: "seed", Name: fingerprint.KernelDraws, Values: draw(32)}, {Kind: "command", Name: "check 1", Draws: draw(32)},
				}}
				for file := range 20 {
					f.Items = append(f.Items, fingerprint.Item{Kind: "key", Name: fmt.Sprint(file), Keys: draw(1)})
				}
				require.NoError(b, f.Write(&texts[i]))
			}
			for b.Loop() {
				var c Comparison
				for i := range texts {
					f, err := fingerprint.Read(bytes.NewReader(texts[i].Bytes()))
					require.NoError(b, err)
					require.NoError(b, c.Add(fmt.Sprint(i), f))
				}
				result := c.Result()
				require.Len(b, result.Findings(), 12)
			}
		})
	}
}
