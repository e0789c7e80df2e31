package mutants

import (
	"context"
	"os"
	"slices"
	"sync"

	"github.com/clonecheck/clonecheck/harness/adapter"
)

// seenFromOutside gives the case that must also catch a fault with the observer's controls. The fault
// host-limit-on-online is not among them: under the observer KVM itself refuses the vCPU, which is a sound refusal.
var seenFromOutside = [][2]string{
	{"no-compatibility-check", "cpu/lesser-host"},
	{"profile-ignored", "cpu/profile-v2"},
	{"no-read-back", "clk/read-back"},
	{"offline-not-read-back", "clk/read-back"},
	{"resumed-before-read-back", "clk/read-back"},
	{"load-error-swallowed", "life/restore-faults"},
	{"one-vp-started-early", "life/resume-faults"},
	{"failed-vp-ignored", "life/resume-faults"},
	{"vp-outlives-failure", "life/resume-faults"},
	{"partial-snapshot-left", "life/capture-faults"},
	{"source-left-paused", "life/capture-faults"},
}

// fromOutside returns the mutants that prove the observer: its verdicts must be those of the built-in controls.
func fromOutside(all []Mutant) []Mutant {
	outside := []Mutant{
		{
			ID: "sound-from-outside", Title: "The in-tree VMM is judged with the observer's controls", Kind: Conforming, Outside: true,
			Requirements: of("VP-2", "CPU-2", "CPU-4", "CLK-4", "LIFE-1", "LIFE-2", "LIFE-7"),
			Aim: of("vp/over-host-limit", "cpu/lesser-host", "cpu/profile-v2", "clk/read-back", "life/restore-faults", "life/resume-faults",
				"life/capture-faults", "life/undo-fails", "life/capture-undo-fails", "life/damaged-snapshot"),
		},
		{
			ID: "exits-to-refuse", Title: "The adapter is the VMM, and exits with its error in place of a refusal", Kind: Conforming, Outside: true,
			Requirements: of("VP-2"), Aim: of("vp/over-host-limit"),
			target: onFailedRestore(func(_ adapter.RestoreRequest, failure *adapter.Error) {
				_, _ = os.Stderr.WriteString(failure.Message + "\n")
				os.Exit(1)
			}),
		},
		{
			ID: "cause-unnamed", Title: "A refusal says only that the restore failed", Outside: true,
			Requirements: of("VP-2"), Also: of("REP-5", "CPU-2", "CLK-4", "LIFE-1"), Aim: of("vp/over-host-limit"),
			target: onFailedRestore(func(_ adapter.RestoreRequest, failure *adapter.Error) { failure.Message = "it failed" }),
		},
		{
			ID: "first-generation-only", Title: "A clone cannot be captured, and the target says so", Kind: Conforming,
			Requirements: of("GEN-1", "LIFE-4"), Aim: of("gen/fresh-id", "life/access-once"),
			target: firstGeneration,
		},
	}
	for _, pair := range seenFromOutside {
		m := all[slices.IndexFunc(all, func(m Mutant) bool { return m.ID == pair[0] })]
		m.ID, m.Title, m.Aim, m.Outside = m.ID+"-from-outside", m.Title+", judged from outside", of(pair[1]), true
		outside = append(outside, m)
	}
	return outside
}

// firstGeneration refuses to capture a VM that it has restored.
func firstGeneration(a *target) {
	var restored sync.Map
	a.describe = func(d *adapter.Description) { d.Disclaims = []adapter.Capability{adapter.CapturesClones} }
	a.editRestore(func(_ context.Context, r *adapter.RestoreRequest) { restored.Store(r.VM, true) })
	a.snapshot = func(ctx context.Context, r adapter.SnapshotRequest) error {
		if _, clone := restored.Load(r.VM); clone {
			return &adapter.Error{Message: "a clone cannot be captured", Cause: adapter.CauseRequest}
		}
		return a.Target.Snapshot(ctx, r)
	}
}
