package cpu

import (
	"github.com/clonecheck/clonecheck/harness"
	"github.com/clonecheck/clonecheck/harness/adapter"
	"github.com/clonecheck/clonecheck/harness/platform"
	"github.com/clonecheck/clonecheck/suites/internal/inject"
)

var (
	altering = []adapter.Capability{adapter.AlterSnapshot, adapter.MaskHost}
	profiles = []adapter.Capability{adapter.CPUProfiles, adapter.MaskHost}
)

// Cases lists the group's cases.
var Cases = []harness.Case{
	{
		ID: "cpu/busy-registers", Title: "General, x87 and vector registers survive on VPs that were running",
		Requirements: []string{"CPU-1"}, Run: busyRegisters,
	},
	{
		ID: "cpu/halted-and-offline", Title: "Halted VPs wake and work, and offline ones can be started",
		Requirements: []string{"CPU-1"}, Run: haltedAndOffline,
	},
	{
		ID: "cpu/system-state", Title: "MSRs, the local APIC, debug and control registers and CPUID survive on each VP",
		Requirements: []string{"CPU-1"}, Run: systemState,
	},
	{
		ID: "cpu/ring-0-state", Title: "A VP that halted in ring 0 stays halted, and keeps its tables, segments and control registers",
		Requirements: []string{"CPU-1"}, Run: ringZeroState,
	},
	{
		ID: "cpu/pending-nmi", Title: "An NMI that waits behind another stays masked, and is then delivered once",
		Requirements: []string{"CPU-1"}, Run: pendingNMI,
	},
	{
		ID: "cpu/interrupt-in-flight", Title: "An interrupt that has left the local APIC, and has not reached its handler, is delivered as it was",
		Requirements: []string{"CPU-1"}, Optional: true, Run: interruptInFlight,
	},
	{
		ID: "cpu/second-generation", Title: "Registers and CPUID survive a snapshot of a clone too",
		Requirements: []string{"CPU-1", "LIFE-3"}, Run: secondGeneration,
	},
	{
		ID: "cpu/amx", Title: "AMX tiles survive",
		Requirements: []string{"CPU-1"}, HostFlag: "amx_tile", Run: components("AMX configuration", "AMX tiles"),
	},
	{
		ID: "cpu/avx-512", Title: "The masks and all 32 registers of AVX-512 survive",
		Requirements: []string{"CPU-1"}, HostFlag: "avx512f", Run: components("AVX-512 masks", "AVX-512 upper halves", "AVX-512 upper registers"),
	},
	{
		ID: "cpu/many-vps", Title: "Each of 16 VPs keeps its own state",
		Requirements: []string{"CPU-1"}, Long: true, Run: manyVPs,
	},
	{
		ID: "cpu/each-mismatch", Title: "Each kind of mismatch is refused, and all are listed together",
		Requirements: []string{"CPU-2"}, Needs: altering, Run: eachMismatch,
	},
	inject.Case(lesserHost, harness.Case{
		ID: "cpu/lesser-host", Title: "A host that lacks any one feature of the guest's is refused",
		Requirements: []string{"CPU-2"}, Needs: []adapter.Capability{adapter.MaskHost},
	}),
	{
		ID: "cpu/lesser-model", Title: "A second host whose CPU really lacks features of the guest's is refused",
		Requirements: []string{"CPU-2"}, Optional: true, Run: leaveWhole, Moved: refusedOnArrival,
	},
	{
		ID: "cpu/other-vendor", Title: "A second host whose CPU is from another vendor is refused",
		Requirements: []string{"CPU-2"}, Optional: true, Run: leaveWhole, Moved: refusedByOtherVendor, MovedTo: platform.OtherVendor,
	},
	foreignStateCase,
	inject.Case(profile("x86-64-v2", levelTwo), harness.Case{
		ID: "cpu/profile-v2", Title: "A guest with profile x86-64-v2 restores on a host that is masked down to it",
		Requirements: []string{"CPU-4"}, Needs: profiles,
	}),
	inject.Case(profile("x86-64-v3", levelThree), harness.Case{
		ID: "cpu/profile-v3", Title: "A guest with profile x86-64-v3 restores on a host that is masked down to it",
		Requirements: []string{"CPU-4"}, Needs: profiles, HostFlag: "avx2",
	}),
	{
		ID: "cpu/other-model", Title: "A guest with profile x86-64-v2 restores on a second host whose CPU is another model",
		Requirements: []string{"CPU-4"}, Needs: []adapter.Capability{adapter.CPUProfiles}, Optional: true, Run: leaveWithProfile, Moved: restoredOnArrival,
	},
}
