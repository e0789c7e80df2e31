package cpu

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/clonecheck/clonecheck/guestagent/probe"
	"github.com/clonecheck/clonecheck/harness"
	"github.com/clonecheck/clonecheck/harness/platform"
	"github.com/clonecheck/clonecheck/reports"
	"github.com/clonecheck/clonecheck/suites/rig"
)

// vpSystem is the privileged state of one vCPU, as the guest reads it.
type vpSystem struct {
	msrs   map[uint32]uint64
	cpuid  probe.Leaves
	dumped map[string]string
}

// system is the privileged state of each online vCPU.
type system struct {
	vps []vpSystem
	// unmarked names the registers that did not read back as their pattern, so that their loss cannot show.
	unmarked []string
	// untested names the speculation controls that the guest does not have.
	untested []string
}

// markSystem writes patterns to each vCPU, and reads them back with the rest of its state and the MSRs in sweep.
func markSystem(source *rig.VM, online int, sweep []span) system {
	cpuid := rig.Ask(source, probe.ReadCPUID, 0)
	requireXSAVE(source.T, cpuid)
	readMSRs := func(vp int, spans []span) map[uint32]uint64 {
		return rig.Ask(source, probe.ReadMSRs, probe.MSRRead{VP: vp, Ranges: spans})
	}
	// Most of a sweep faults, which is slow, so it is made once and the vCPUs then read only what it found.
	found := readMSRs(0, append(steady(sweep), one(mtrrCapabilities), one(archCapabilities)))
	offered := offer{cpuid, found[mtrrCapabilities], found[archCapabilities]}
	offered.dropUnpromised(found)
	defined := offeredMSRs(offered)
	rig.Ask(source, probe.SetBreakpoints, rig.None)

	marked := system{untested: absentControls(defined)}
	for vp := range online {
		wanted, writes := planMarks(vp, defined, readMSRs(vp, each(defined)))
		if len(rig.Ask(source, probe.WriteMSRs, probe.MSRWrite{VP: vp, Values: writes})) == 0 {
			source.T.Brokenf("VP %d took no write to any MSR; the guest's kernel may be in lockdown", vp)
		}
		judged := maps.Clone(found)
		maps.Copy(judged, wanted)
		state := readVP(source, vp, each(judged))
		marked.vps = append(marked.vps, state)
		marked.unmarked = append(marked.unmarked, state.unmarked(vp, defined, wanted)...)
	}
	slices.Sort(marked.unmarked)
	marked.unmarked = slices.Compact(marked.unmarked)
	return marked
}

// planMarks returns what each register is to hold, and the writes that bring it about.
func planMarks(vp int, defined map[uint32]definedMSR, now map[uint32]uint64) (wanted, writes map[uint32]uint64) {
	wanted, writes = map[uint32]uint64{}, map[uint32]uint64{}
	for index, group := range defined {
		if wanted[index] = group.wanted(vp, index, now[index]); wanted[index] != now[index] {
			writes[index] = wanted[index]
		}
	}
	// The task priority blocks this interrupt, which then waits in the APIC for ever.
	if vp > 0 {
		writes[selfIPI], wanted[lowRequests] = uint64(0x20+vp%16), 1<<(vp%16)
	}
	return wanted, writes
}

// unmarked names each group with a register that is unreadable, is at its reset value or ignored its write.
func (s vpSystem) unmarked(vp int, defined map[uint32]definedMSR, wanted map[uint32]uint64) (names []string) {
	for index, want := range wanted {
		value, readable := s.msrs[index]
		if index == lowRequests {
			if value&want == 0 {
				names = append(names, "a pending interrupt")
			}
		} else if group := defined[index]; !readable || value != want || value == group.reset {
			names = append(names, group.name)
		}
	}
	// Linux hands out the four registers in an order of its own.
	dumped := slices.Collect(maps.Values(s.dumped))
	for register := range 4 {
		if !slices.Contains(dumped, fmt.Sprintf("%016x", probe.BreakpointAddress(vp, register))) {
			names = append(names, "debug registers")
		}
	}
	return names
}

// requireXSAVE ends the case for a guest whose kernel has not turned XSAVE on: the probes are made of it.
func requireXSAVE(t *harness.T, cpuid probe.Leaves) {
	const osxsave = 1 << 27
	switch {
	case cpuid["1.0"][2]&osxsave != 0:
	case t.Platform.Has(platform.HidesXSAVE):
		t.Unavailablef("the guest has no XSAVE, which a lab on an old QEMU hides from most VMMs; put QEMU 10 first on PATH")
	default:
		t.Unsupportedf(reports.LacksFeature, "the target does not offer its guests XSAVE")
	}
}

func each[Value any](msrs map[uint32]Value) []span { return spansOf(slices.Sorted(maps.Keys(msrs))) }

func readVP(vm *rig.VM, vp int, spans []span) vpSystem {
	return vpSystem{
		msrs:   rig.Ask(vm, probe.ReadMSRs, probe.MSRRead{VP: vp, Ranges: spans}),
		cpuid:  rig.Ask(vm, probe.ReadCPUID, vp),
		dumped: rig.Ask(vm, probe.ReadPrivileged, vp),
	}
}

// checkKept compares a clone with its source, and returns the clone's state and whether it lost nothing that does harm.
func (s system) checkKept(clone *rig.VM) (now system, kept bool) {
	t := clone.T
	if len(s.unmarked) > 0 {
		t.Unprovenf("that these survive, since they held no pattern before the boundary: %s", strings.Join(s.unmarked, "; "))
	}
	if len(s.untested) > 0 {
		t.Notef("These speculation controls are untested, since this guest's CPU does not offer them: %s.", strings.Join(s.untested, ", "))
	}
	now.unmarked = s.unmarked
	var losses []loss
	judged := 0
	for vp, before := range s.vps {
		after := readVP(clone, vp, each(before.msrs))
		losses = slices.Concat(losses, changedMSRs(t.Description.Backend, vp, before.msrs, after.msrs),
			changedLeaves(vp, before.cpuid, after.cpuid), changedNamed(vp, before.dumped, after.dumped))
		judged += len(before.msrs) + len(before.cpuid) + len(before.dumped)
		now.vps = append(now.vps, after)
	}
	return now, checkLosses(t.Checker, fmt.Sprintf("%s: the system registers of %d VPs", clone.Name, len(s.vps)), judged, losses)
}
