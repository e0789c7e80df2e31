package cpu

import (
	"fmt"
	"maps"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/clonecheck/clonecheck/guestagent/probe"
)

func amxReading() probe.PatternResult {
	return probe.PatternResult{Classes: []probe.Registers{{Class: "SSE"}, {Class: "AMX tiles"}}}
}

func TestAMXMustBeOnEveryVP(t *testing.T) {
	assert.Empty(t, missingClasses([]probe.PatternResult{amxReading(), amxReading()}, "AMX tiles"))
	assert.Equal(t, []string{"AMX tiles"}, missingClasses([]probe.PatternResult{amxReading(), {}}, "AMX tiles"))
	assert.Equal(t, []string{"AMX tiles"}, missingClasses(nil, "AMX tiles"))
}

func TestChanges(t *testing.T) {
	before := map[uint32]uint64{1: 10, 2: 20, 3: 30}
	assert.Empty(t, changes(before, before, "MSR %#x"))
	assert.Equal(t, []change{{"MSR 0x2", "is 0x0, not 0x14"}, {"MSR 0x3", "is gone"}, {"MSR 0x4", "is new"}},
		changes(before, map[uint32]uint64{1: 10, 2: 0, 4: 1}, "MSR %#x"))
}

func TestSteadyLeavesOutWhatMoves(t *testing.T) {
	assert.Equal(t, []span{{0, 0xf}, {0x11, 0x1f}}, steady([]span{{0, 0x1f}}))
	for _, counter := range []uint32{0xc1, 0xc8, 0x309, 0x30b, 0x38e, 0xc0010004} {
		assert.False(t, within(steady(sweptMSRs), counter), "%#x", counter)
	}
}

func everyMSR() map[uint32]definedMSR {
	return offeredMSRs(offer{probe.Leaves{
		"1.0": {3: 1<<11 | 1<<12}, "80000001.0": {3: 1 << 27}, "40000000.0": {1: 0x4b4d564b}, "40000001.0": {0: 1 << 12},
	}, 0x508})
}

func TestTheSweepReadsNoWriteOnlyAPICRegister(t *testing.T) {
	for _, index := range []uint32{0x80b, 0x831, selfIPI} {
		assert.False(t, within(steady(sweptMSRs), index), "%#x", index)
	}
	assert.True(t, within(steady(sweptMSRs), 0x83e))
}

func TestEachDefinedMSRIsSweptAndNoPatternIsItsResetValue(t *testing.T) {
	offered := everyMSR()
	for _, group := range definedMSRs {
		for _, index := range indices(group.spans) {
			assert.Contains(t, offered, index)
			assert.True(t, within(steady(sweptMSRs), index), "%#x", index)
			for vp := 0; vp < 16 && group.pattern != nil; vp++ {
				pattern := group.wanted(vp, index, group.reset)
				assert.NotEqual(t, group.reset, pattern, "%#x on VP %d", index, vp)
			}
		}
	}
}

func TestOnlyARegisterThatReadsBackItsPatternIsMarked(t *testing.T) {
	const vp = 1
	defined, now := everyMSR(), map[uint32]uint64{}
	for index, group := range defined {
		if now[index] = group.reset; group.pattern == nil {
			now[index]++
		}
	}
	wanted, _ := planMarks(vp, defined, now)
	unmarked := func(change func(vpSystem)) []string {
		state := vpSystem{msrs: maps.Clone(wanted), dumped: map[string]string{}}
		for register := range 4 {
			state.dumped[fmt.Sprint("DR", register)] = fmt.Sprintf("%016x", probe.BreakpointAddress(vp, register))
		}
		change(state)
		return slices.Compact(state.unmarked(vp, defined, wanted))
	}
	assert.Empty(t, unmarked(func(vpSystem) {}))
	assert.Equal(t, []string{"fixed MTRRs"}, unmarked(func(s vpSystem) { s.msrs[0x250] = 0 }), "a write that was ignored")
	assert.Equal(t, []string{"KVM's poll control"}, unmarked(func(s vpSystem) { delete(s.msrs, 0x4b564d05) }), "a read that faults")
	assert.Equal(t, []string{"a pending interrupt"}, unmarked(func(s vpSystem) { s.msrs[lowRequests] = 0 }))
	assert.Equal(t, []string{"debug registers"}, unmarked(func(s vpSystem) { clear(s.dumped) }))
	wanted[0x80f] = 0xff
	assert.Equal(t, []string{"APIC spurious vector"}, unmarked(func(vpSystem) {}), "a register that the kernel left at reset")
}

func TestTSCAdjustIsJudgedOnlyWhereItIsOffered(t *testing.T) {
	for ebx, want := range map[uint32]int{0: 1, 1 << 1: 2} {
		msrs := map[uint32]uint64{0x3a: 1, 0x3b: 2}
		offer{cpuid: probe.Leaves{"7.0": {1: ebx}}}.dropUnpromised(msrs)
		assert.Len(t, msrs, want)
	}
}
