package suites

import (
	"slices"

	"github.com/clonecheck/clonecheck/harness"
	"github.com/clonecheck/clonecheck/suites/internal/demo"
)

// WithDemos is All, and the cases behind the commands that check no requirement. Each has its command's
// name as its ID, and leaves its findings in its notes.
func WithDemos() harness.Suite {
	suite := All()
	suite.Cases = slices.Concat(suite.Cases, demo.Cases)
	return suite
}

// AuditPlan steers the case "audit". It must be saved for the guest before that case runs.
type AuditPlan = demo.Plan
