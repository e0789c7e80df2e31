package cpu

import (
	"fmt"
	"maps"
	"slices"

	"github.com/clonecheck/clonecheck/guestagent/probe"
	"github.com/clonecheck/clonecheck/harness"
	"github.com/clonecheck/clonecheck/reports"
	"github.com/clonecheck/clonecheck/suites/rig"
)

// msrRanges is swept for registers that can be read, so that no list has to keep up with a hypervisor. The
// x2APIC's registers are among them.
var msrRanges = [][2]uint32{
	{0, 0x3ff}, {0x400, 0x47f}, {0x6a0, 0x6af}, {0x800, 0x83f}, {0xd90, 0xda0}, {0x40000000, 0x400000ff},
	{0x4b564d00, 0x4b564d0f}, {0xc0000080, 0xc0000110}, {0xc0010000, 0xc001014f}, {0xc0011020, 0xc001102f},
}

// moving is the registers that change by themselves, or with the thread that reads them.
var moving = [][2]uint32{
	{0x10, 0x10},             // TSC
	{0xe7, 0xe8},             // MPERF, APERF
	{0x80a, 0x80a},           // APIC processor priority
	{0x810, 0x827},           // APIC in-service, trigger and request bits
	{0x830, 0x830},           // APIC interrupt command
	{0x838, 0x839},           // APIC timer counts
	{0x40000010, 0x40000010}, // Hyper-V run time
	{0x40000020, 0x40000020}, // Hyper-V reference time
	{0x40000071, 0x40000071}, // Hyper-V interrupt command
	{0x400000b0, 0x400000b7}, // Hyper-V timers
	{0x400000f0, 0x400000f0}, // Hyper-V idle, which halts its reader
	{0xc00000e7, 0xc00000e9}, // AMD's read-only performance counters
	{0xc0000100, 0xc0000100}, // FS base
	{0xc0000102, 0xc0000102}, // the thread's GS base
}

// steady cuts the moving registers out of ranges.
func steady(ranges [][2]uint32) (kept [][2]uint32) {
	for _, span := range ranges {
		for index := span[0]; index <= span[1]; index++ {
			switch last := len(kept) - 1; {
			case slices.ContainsFunc(moving, func(m [2]uint32) bool { return m[0] <= index && index <= m[1] }):
			case last >= 0 && kept[last][1] == index-1:
				kept[last][1] = index
			default:
				kept = append(kept, [2]uint32{index, index})
			}
		}
	}
	return kept
}

// msrPattern is values that a 64-bit Linux guest does not depend on, different on each VP.
func msrPattern(vp int) map[uint32]uint64 {
	n := uint64(vp + 1)
	return map[uint32]uint64{
		0x175:      0x5e5e0000 | n<<4,  // SYSENTER_ESP
		0x176:      0x5e1b0000 | n<<4,  // SYSENTER_EIP
		0x20e:      n<<24 | 6,          // the base of the last variable MTRR, which is not enabled
		0x833:      1<<16 | 0x40 + n,   // the APIC's thermal vector, masked
		0x4b564d05: n & 1,              // KVM's poll control
		0xc0000083: 0x7c57a0000000 | n, // CSTAR
	}
}

// vpSystem is the privileged state of one VP, as the guest reads it.
type vpSystem struct {
	msrs   map[uint32]uint64
	cpuid  probe.Leaves
	dumped map[string]string
}

// system is that of each online VP.
type system []vpSystem

// markSystem writes a pattern to each VP and reads all its state. Without ranges, it reads the pattern's
// MSRs alone.
func markSystem(source *rig.VM, online int, ranges [][2]uint32) system {
	t := source.T
	requireXSAVE(source)
	sweep := steady(ranges)
	rig.Ask(source, probe.SetBreakpoints, rig.None)
	var marked system
	for vp := range online {
		pattern := msrPattern(vp)
		written := rig.Ask(source, probe.WriteMSRs, probe.MSRWrite{VP: vp, Values: pattern})
		if sweep == nil {
			for _, index := range written {
				sweep = append(sweep, [2]uint32{index, index})
			}
		}
		state := readVP(source, vp, sweep)
		if state.msrs[0xc0000083] != pattern[0xc0000083] {
			t.Brokenf("VP %d did not take a pattern in its MSRs; the guest's kernel may be in lockdown", vp)
		}
		// Most of a sweep faults, which is slow, so the other VPs read only what VP 0 has.
		if vp == 0 {
			sweep = each(state.msrs)
		} else {
			maps.Copy(state.msrs, leavePending(source, vp))
		}
		marked = append(marked, state)
	}
	return marked
}

// requireXSAVE ends the case for a guest whose kernel has not turned XSAVE on: the probes are made of it.
func requireXSAVE(vm *rig.VM) {
	const osxsave = 1 << 27
	switch {
	case rig.Ask(vm, probe.ReadCPUID, 0)["1.0"][2]&osxsave != 0:
	case vm.T.Environment == reports.Emulated:
		vm.T.Unavailablef("the guest has no XSAVE; a lab on QEMU 7.2 hides it from the guests of most VMMs, and one on QEMU 10 does not")
	default:
		vm.T.Unsupportedf(reports.LacksFeature, "the target does not offer its guests XSAVE")
	}
}

// leavePending raises a VP's task priority and sends it an interrupt that this blocks, which then waits in
// its APIC for ever. Linux uses such low vectors only for devices, and those interrupt VP 0.
func leavePending(vm *rig.VM, vp int) map[uint32]uint64 {
	const taskPriority, requests, selfIPI = 0x808, 0x821, 0x83f
	vector := uint64(0x20 + vp%16)
	for _, values := range []map[uint32]uint64{{taskPriority: 0x20}, {selfIPI: vector}} {
		if len(rig.Ask(vm, probe.WriteMSRs, probe.MSRWrite{VP: vp, Values: values})) == 0 {
			vm.T.Notef("VP %d has no x2APIC, so its APIC cannot be read from user space and is not checked.", vp)
			return nil
		}
	}
	return rig.Ask(vm, probe.ReadMSRs, probe.MSRRead{VP: vp, Ranges: [][2]uint32{{taskPriority, taskPriority}, {requests, requests}}})
}

func each(msrs map[uint32]uint64) (ranges [][2]uint32) {
	for _, index := range slices.Sorted(maps.Keys(msrs)) {
		ranges = append(ranges, [2]uint32{index, index})
	}
	return ranges
}

func readVP(vm *rig.VM, vp int, ranges [][2]uint32) vpSystem {
	return vpSystem{
		msrs:   rig.Ask(vm, probe.ReadMSRs, probe.MSRRead{VP: vp, Ranges: ranges}),
		cpuid:  rig.Ask(vm, probe.ReadCPUID, vp),
		dumped: rig.Ask(vm, probe.ReadPrivileged, vp),
	}
}

// changes describes each entry that differs or is on one side only, in order.
func changes[Key, Value comparable](before, after map[Key]Value, form string) (found []string) {
	for key, old := range before {
		if now, ok := after[key]; !ok {
			found = append(found, fmt.Sprintf(form+" is gone", key))
		} else if now != old {
			found = append(found, fmt.Sprintf(form+" is "+valueForm(now)+", not "+valueForm(old), key, now, old))
		}
	}
	for key := range after {
		if _, ok := before[key]; !ok {
			found = append(found, fmt.Sprintf(form+" is new", key))
		}
	}
	slices.Sort(found)
	return found
}

func valueForm(value any) string {
	if _, isText := value.(string); isText {
		return "%s"
	}
	return "%#x"
}

func (s system) checkKept(clone *rig.VM) {
	t := clone.T
	for vp, before := range s {
		after := readVP(clone, vp, each(before.msrs))
		harness.Equal(t, fmt.Sprintf("changes on VP %d in %d MSRs and APIC registers", vp, len(before.msrs)), "[]", fmt.Sprint(changes(before.msrs, after.msrs, "MSR %#x")))
		harness.Equal(t, fmt.Sprintf("changes on VP %d in %d CPUID leaves", vp, len(before.cpuid)), "[]", fmt.Sprint(changes(before.cpuid, after.cpuid, "leaf %s")))
		harness.Equal(t, fmt.Sprintf("changes on VP %d in %v", vp, slices.Sorted(maps.Keys(before.dumped))), "[]", fmt.Sprint(changes(before.dumped, after.dumped, "%s")))
	}
}
