package suites

import (
	"slices"

	"github.com/clonecheck/clonecheck/harness"
	"github.com/clonecheck/clonecheck/suites/internal/bench"
	"github.com/clonecheck/clonecheck/suites/internal/demo"
	"github.com/clonecheck/clonecheck/suites/internal/soak"
)

// WithDemos is All, and the cases behind the commands that check no requirement. The ID of each starts with
// its command's name, and it leaves its findings in its notes.
func WithDemos() harness.Suite {
	suite := All()
	suite.Cases = slices.Concat(suite.Cases, demo.Cases, bench.Cases, []harness.Case{soak.Case})
	return suite
}

// Each plan steers the cases of one command. It must be saved for the guest before they run.
type (
	// AuditPlan is for `audit`.
	AuditPlan = demo.Plan
	// BenchPlan is for `bench`.
	BenchPlan = bench.Plan
	// SoakPlan is for `soak`.
	SoakPlan = soak.Plan
)

// BenchFigure is each note of a case of `bench`, as JSON.
type BenchFigure = bench.Figure
