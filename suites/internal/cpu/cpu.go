// Package cpu has the cases for CPU state and compatibility. Each architecture lists its own in Cases.
package cpu

import (
	"github.com/clonecheck/clonecheck/harness"
	"github.com/clonecheck/clonecheck/harness/adapter"
	"github.com/clonecheck/clonecheck/suites/internal/inject"
	"github.com/clonecheck/clonecheck/suites/rig"
)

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
