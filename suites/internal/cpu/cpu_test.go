package cpu

import (
	"bytes"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/clonecheck/clonecheck/guestagent/probe"
)

// amxReading is what a VP with AMX reports when nothing was lost.
func amxReading() probe.PatternResult {
	result := probe.PatternResult{Busy: true, OnVP: true}
	for class, size := range map[string]int{"SSE": 260, "AMX configuration": 64, "AMX tiles": 8192} {
		pattern := bytes.Repeat([]byte{0xa5}, size)
		result.Classes = append(result.Classes, probe.Registers{Class: class, Loaded: pattern, Read: slices.Clone(pattern)})
	}
	return result
}

func tiles(result probe.PatternResult) *probe.Registers {
	return &result.Classes[slices.Index(classNames(result), "AMX tiles")]
}

func TestJudgingAMXReadings(t *testing.T) {
	assert.Empty(t, differences(amxReading()))

	truncated := amxReading()
	clear(tiles(truncated).Read[1280:])
	assert.Equal(t, []string{"AMX tiles at byte 1280 is 0000000000000000, not a5a5a5a5a5a5a5a5"}, differences(truncated))

	lastByte := amxReading()
	tiles(lastByte).Read[8191] ^= 1
	assert.Equal(t, []string{"AMX tiles at byte 8191 is a4, not a5"}, differences(lastByte))

	empty := amxReading()
	*tiles(empty) = probe.Registers{Class: "AMX tiles"}
	assert.Len(t, differences(empty), 1, "two empty readings are not a match")
}

func TestAMXMustBeOnEveryVP(t *testing.T) {
	assert.Empty(t, missingClasses([]probe.PatternResult{amxReading(), amxReading()}, "AMX tiles"))
	assert.Equal(t, []string{"AMX tiles"}, missingClasses([]probe.PatternResult{amxReading(), {}}, "AMX tiles"))
	assert.Equal(t, []string{"AMX tiles"}, missingClasses(nil, "AMX tiles"))
}

func TestChanges(t *testing.T) {
	before := map[uint32]uint64{1: 10, 2: 20, 3: 30}
	assert.Empty(t, changes(before, before, "MSR %#x"))
	assert.Equal(t, []string{"MSR 0x2 is 0x0, not 0x14", "MSR 0x3 is gone", "MSR 0x4 is new"},
		changes(before, map[uint32]uint64{1: 10, 2: 0, 4: 1}, "MSR %#x"))
}

func TestSteadyLeavesOutOnlyWhatMoves(t *testing.T) {
	assert.Equal(t, [][2]uint32{{0, 0xf}, {0x11, 0xe6}, {0xe9, 0xff}}, steady([][2]uint32{{0, 0xff}}))
}
