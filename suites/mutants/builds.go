package mutants

import (
	"context"
	"sync"

	"github.com/clonecheck/clonecheck/harness/adapter"
)

// byOtherBuild says, by a snapshot's path, whether its latest restore is the other build's.
var byOtherBuild sync.Map

// withOtherBuild has the adapter claim that a second build makes its restores.
func withOtherBuild(a *target) {
	a.describe = func(d *adapter.Description) { d.OtherBuild = "next" }
	a.editRestore(func(_ context.Context, r *adapter.RestoreRequest) {
		byOtherBuild.Store(r.Snapshot, !r.Controls.SwapBuilds)
	})
}

// inOtherBuild turns a fault into one that only the restores of that second build have.
func inOtherBuild(fault func(*machine)) func(*machine) {
	return restoring(func(m *machine) {
		if other, _ := byOtherBuild.Load(m.Snapshot); other == true {
			fault(m)
		}
	})
}

var buildMutants = []Mutant{{
	ID: "other-build-misreads", Title: "Another build accepts a snapshot, and loses a page of it",
	Requirements: of("LIFE-8"), Aim: of("life/other-build"),
	target: withOtherBuild, vm: inOtherBuild(losingOnePage),
}}
