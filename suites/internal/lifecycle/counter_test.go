package lifecycle

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/clonecheck/clonecheck/guestagent/probe"
)

func records(count int) string {
	var text []byte
	for number := range count {
		text = probe.AppendRecord(text, number, probe.BurstDigest)
	}
	return string(text)
}

func TestABreakIsNamedAsWhatItIs(t *testing.T) {
	changed := func(from, to string) string { return strings.Replace(records(30), from, to, 1) }
	for text, want := range map[string]counterBreaks{
		records(30):                  {},
		changed("{24:", "{224:"):     {slips: []string{`the byte '2' came twice: "{224:89abcdef}" in place of "{24:89abcdef}"`}},
		changed("}{7:", "}}{7:"):     {slips: []string{`the byte '}' came twice, before "{7:89abcdef}"`}},
		changed("{3:89", "{3:9"):     {slips: []string{`the byte '8' was lost: "{3:9abcdef}" in place of "{3:89abcdef}"`}},
		changed("{28:89abcdef}", ""): {worse: `"{29:89abcdef}" in place of "{28:89abcdef}"`},
		"":                           {worse: `"" in place of "{0:89abcdef}"`},
	} {
		assert.Equal(t, want, findBreaks(text), "%q", text)
	}
}

func FuzzOnlyWholeRecordsHaveNoBreak(f *testing.F) {
	f.Add(records(3))
	f.Fuzz(func(t *testing.T, text string) {
		breaks := findBreaks(text)
		assert.Equal(t, text != "" && text == records(strings.Count(text, "{")), breaks.slips == nil && breaks.worse == "")
	})
}

func TestOnlyTheEarlyPartOfABurstCounts(t *testing.T) {
	assert.True(t, inBurst(records(probe.BurstRecords+2)+"{14:8"))
	assert.False(t, inBurst(records(probe.BurstRecords)))
	assert.False(t, inBurst(records(probe.BurstRecords-2)+"{10:8"))
	assert.False(t, inBurst("~~"))
}
