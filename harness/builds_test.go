package harness

import (
	"context"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/clonecheck/clonecheck/harness/adapter"
	"github.com/clonecheck/clonecheck/reports"
)

const otherBuildVariable = "STUB_OTHER_BUILD"

// Restore stands for two builds. The other one leaves out the entropy, and fails as the snapshot's name says.
func (stubTarget) Restore(_ context.Context, r adapter.RestoreRequest) (adapter.RestoreResult, error) {
	other := !r.Controls.SwapBuilds
	switch {
	case r.Snapshot == "damaged", other && r.Snapshot == "foreign":
		return adapter.RestoreResult{}, &adapter.Error{Message: "wrong version", Cause: adapter.CauseSnapshot, Refused: true}
	case other && r.Snapshot == "slow":
		return adapter.RestoreResult{}, &adapter.Error{Message: "too late", Cause: adapter.CauseDeadline, Refused: true}
	}
	return adapter.RestoreResult{EntropyLeftOut: other}, nil
}

func TestOnlyWhatFailsAcrossBuildsIsChargedToThem(t *testing.T) {
	restoring := func(snapshot string) func(*T) {
		return func(t *T) {
			result, err := t.Target.Restore(t.Context(), adapter.RestoreRequest{Request: adapter.Request{VM: "clone"}, Snapshot: snapshot})
			t.Must(t.Check("the restore", err == nil, "success", err))
			Equal(t, "the entropy", false, result.EntropyLeftOut)
			miss(t)
		}
	}
	t.Setenv(otherBuildVariable, "2.0")
	session := newSession(t)
	for _, test := range []struct {
		snapshot string
		outcome  reports.Outcome
		charged  []string
	}{
		{"sound", reports.Fail, []string{"the entropy"}},
		{"damaged", reports.Fail, nil},
		{"slow", reports.Fail, []string{"the restore"}},
		{"foreign", reports.NotApplicable, nil},
	} {
		result := runCase(t, session, restoring(test.snapshot))
		var charged []string
		for _, check := range result.Evidence.Checks {
			if check.Requirement == AcrossBuilds {
				charged = append(charged, check.Subjects...)
			}
		}
		assert.Equal(t, test.outcome, result.Outcome, test.snapshot)
		assert.Equal(t, test.charged, charged, test.snapshot)
	}
}
