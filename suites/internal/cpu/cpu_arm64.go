package cpu

import (
	"github.com/clonecheck/clonecheck/harness"
	"github.com/clonecheck/clonecheck/harness/adapter"
	"github.com/clonecheck/clonecheck/internal/arch"
	"github.com/clonecheck/clonecheck/suites/internal/inject"
)

// Cases lists the group's cases.
var Cases = []harness.Case{
	{
		ID: "cpu/busy-registers", Title: "General, vector and SVE registers and pointer-authentication keys survive on a VP that was running",
		Requirements: []string{"CPU-1"}, Run: busyRegisters,
	},
	{
		ID: "cpu/halted-and-offline", Title: "Halted VPs wake and work, and offline ones can be started",
		Requirements: []string{"CPU-1"}, Run: haltedAndOffline,
	},
	{
		ID: "cpu/system-state", Title: "The GIC's redistributor and the debug registers survive on each VP",
		Requirements: []string{"CPU-1"}, Run: systemState,
	},
	{
		ID: "cpu/second-generation", Title: "Registers survive a snapshot of a clone too",
		Requirements: []string{"CPU-1", "LIFE-3"}, Run: secondGeneration,
	},
	inject.Case(lesserHost, harness.Case{
		ID: "cpu/lesser-host", Title: "A host that lacks any one feature of the guest's is refused",
		Requirements: []string{"CPU-2"}, Needs: []adapter.Capability{adapter.MaskHost},
	}),
	foreignStateCase,
	{
		ID: "cpu/profile-v2", Title: "A guest with profile x86-64-v2 restores on a host that is masked down to it",
		Requirements: []string{"CPU-4"}, Architecture: arch.AMD64,
	},
}
