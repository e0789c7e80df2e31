package cpu

import (
	"fmt"
	"maps"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/clonecheck/clonecheck/guestagent/probe"
	"github.com/clonecheck/clonecheck/reports"
)

func amxReading() probe.PatternResult {
	return probe.PatternResult{Classes: []probe.Registers{{Class: "SSE"}, {Class: "AMX tiles"}}}
}

func TestAMXMustBeOnEveryVP(t *testing.T) {
	assert.Empty(t, missingClasses([]probe.PatternResult{amxReading(), amxReading()}, "AMX tiles"))
	assert.Equal(t, []string{"AMX tiles"}, missingClasses([]probe.PatternResult{amxReading(), {}}, "AMX tiles"))
	assert.Equal(t, []string{"AMX tiles"}, missingClasses(nil, "AMX tiles"))
}

func TestEqualLossesAreSaidOnce(t *testing.T) {
	var losses []loss
	for vp := range 3 {
		before := map[uint32]uint64{0x200: 1, 0x201: 2, 0x202: 3, 0x250: uint64(vp), 0x2ff: 6}
		losses = append(losses, changedMSRs("kvm", vp, before, map[uint32]uint64{0x200: 0, 0x201: 0, 0x202: 0, 0x250: 0})...)
	}
	assert.Len(t, groupBy(losses, func(l loss) family { return l.family }), 1)
	assert.Equal(t, "MTRRs", losses[0].name)
	assert.Equal(t, "MSR 0x200", losses[0].register, "known-failing lists hold this")
	assert.Equal(t, "MSRs 0x200-0x202 on VPs 0-2: now 0x0 (MSR 0x200 was 0x1 on VP 0); MSR 0x2ff on VPs 0-2: now absent (MSR 0x2ff was 0x6 on VP 0); "+
		"MSR 0x250 on VPs 1-2: now 0x0 (MSR 0x250 was 0x1 on VP 1)", describe(losses))
}

func TestANewOrChangedRegisterIsALoss(t *testing.T) {
	before := map[string]string{"CR0": "33", "DR0": "7e57"}
	assert.Empty(t, changedNamed(0, before, before))
	assert.Equal(t, "DR0 on VP 1: now 0 (DR0 was 7e57 on VP 1); DR7 on VP 1: now 400 (DR7 was absent on VP 1)",
		describe(changedNamed(1, before, map[string]string{"CR0": "33", "DR0": "0", "DR7": "400"})))
}

func TestEachMSRIsWeighedByItsLoss(t *testing.T) {
	for index, want := range map[uint32]reports.Severity{
		0x2ff: reports.Note, decodeConfig: reports.Note, 0xc0010117: reports.Minor, specCtrl: reports.Major, 0x176: reports.Critical,
		0xda0: reports.Critical, 0x832: reports.Critical, 0x277: reports.Minor, 0x1234: reports.Major,
	} {
		assert.Equal(t, want, msrFamilyOf("kvm", index).harm.Severity, "%#x", index)
	}
	assert.Equal(t, reports.Major, msrFamilyOf("mshv", 0x2ff).harm.Severity, "only KVM and TCG are known to ignore MTRRs")
	for index := range everyMSR() {
		assert.NotEqual(t, unknownMSRs, msrFamilyOf("kvm", index), "%#x", index)
	}
}

func TestSpeculationControlsGetOnlyTheBitsThatTheCPUHas(t *testing.T) {
	for _, c := range []struct {
		intel, amd uint32
		want       map[uint32]uint64
	}{
		{0, 0, map[uint32]uint64{}},
		{1 << 26, 0, map[uint32]uint64{specCtrl: ibrs}},
		{1<<26 | 1<<27 | 1<<31, 0, map[uint32]uint64{specCtrl: stibp | ssbd}},
		{0, 1<<24 | 1<<25, map[uint32]uint64{specCtrl: ssbd}},
		{0, 1 << 25, map[uint32]uint64{virtSpecCtrl: ssbd}},
	} {
		defined := offeredMSRs(offer{cpuid: probe.Leaves{"7.0": {3: c.intel}, "80000008.0": {1: c.amd}}})
		_, writes := planMarks(0, defined, nil)
		maps.DeleteFunc(writes, func(index uint32, _ uint64) bool { return msrFamilyOf("kvm", index).harm != lostMitigation })
		assert.Equal(t, c.want, writes)
		assert.Len(t, absentControls(defined), len(speculationMSRs)-len(c.want))
	}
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
		"0.0": {1: 0x756e6547}, "7.0": {3: 1 << 27}, "80000008.0": {1: 1 << 25},
	}, 0x508, 1 << 7})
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
