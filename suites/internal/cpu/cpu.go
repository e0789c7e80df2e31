// Package cpu has the cases for CPU state and compatibility. Each architecture lists its own in Cases.
package cpu

import (
	"runtime"
	"slices"

	"github.com/clonecheck/clonecheck/harness"
	"github.com/clonecheck/clonecheck/harness/adapter"
	"github.com/clonecheck/clonecheck/suites/internal/inject"
	"github.com/clonecheck/clonecheck/suites/rig"
)

// Harms that do not depend on the architecture.
var (
	lostInterrupts = harness.Critical("Interrupts are lost or go astray, and the guest hangs.")
	lostDebugging  = harness.Minor("Hardware breakpoints, watchpoints and branch traces stop working.")
	// lostData is also the harm of a register that is in use by whatever code was running.
	lostData           = harness.Critical("The code that was running crashes, or goes on with wrong data.")
	missingInstruction = harness.Major("The clone runs on a CPU without an instruction that it was promised, and whatever uses that one crashes.")
)

// portable lists the cases that each architecture has in a form of its own.
var portable = []string{"cpu/busy-registers", "cpu/halted-and-offline", "cpu/system-state", "cpu/second-generation", "cpu/lesser-host", foreignStateCase.ID}

// Marked returns Cases, in which all others are for this program's architecture alone.
func Marked() []harness.Case {
	cases := slices.Clone(Cases)
	for i, c := range cases {
		if c.Architecture == "" && !slices.Contains(portable, c.ID) {
			cases[i].Architecture = runtime.GOARCH
		}
	}
	return cases
}

var foreignStateCase = harness.Case{
	ID: "cpu/foreign-state", Title: "Another backend's state, an unknown version and unsupported state are refused",
	Requirements: []string{"CPU-3"}, Needs: []adapter.Capability{adapter.AlterSnapshot}, Run: foreignState,
}

func foreignState(t *harness.T) {
	template := rig.Template(t, rig.Plain)
	baseline := template.Baseline()
	t.Weigh(harness.Major("A clone runs with state that its hypervisor has misread or left out."))
	for _, alteration := range []adapter.Alteration{adapter.AlterBackend, adapter.AlterBackendVersion, adapter.AlterBackendState, adapter.AlterMSRState} {
		inject.Altered(template, alteration).CheckRefused(baseline, string(alteration), rig.RestoreRequest{}, adapter.CauseBackendState)
	}
	t.Weigh(harness.Major("A sound snapshot cannot be restored."))
	inject.CheckCopyRestores(template, rig.RestoreRequest{}, adapter.CauseBackendState)
}
