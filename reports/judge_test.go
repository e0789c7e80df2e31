package reports

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
)

// withOutcomes makes requirement R-1 with cases r/0, r/1 and so on. A trailing ? makes a case optional.
func withOutcomes(outcomes string) *Report {
	r := &Report{Requirements: []Requirement{{ID: "R-1", Level: Core}}}
	for i, word := range strings.Fields(outcomes) {
		outcome, optional := strings.CutSuffix(word, "?")
		r.Cases = append(r.Cases, Case{ID: fmt.Sprint("r/", i), Requirements: []string{"R-1"}, Outcome: Outcome(outcome), Optional: optional})
	}
	return r
}

func TestJudge(t *testing.T) {
	for outcomes, want := range map[string]Outcome{
		"": Uncovered, "pass pass": Pass, "pass fail error": Fail, "pass error": Error, "pass ?": Error, "pass partial": Error,
		"pass skipped": Partial, "pass unavailable": Partial, "pass unsupported": Partial,
		"pass unavailable?": Pass, "pass unsupported?": Pass, "pass skipped?": Partial, "pass fail?": Fail,
		"unavailable?": Unavailable, "unsupported": Unsupported, "unsupported unavailable": Unavailable, "unavailable skipped": Skipped,
	} {
		r := withOutcomes(outcomes)
		r.Judge()
		assert.Equal(t, want, r.Requirements[0].Outcome, outcomes)
	}
}

func TestOnlyAVerdictMakesARequirementHarnessProvided(t *testing.T) {
	for outcomes, want := range map[string]Provider{"pass pass": ByHarness, "pass fail": ByHarness, "pass skipped": ByTarget} {
		r := withOutcomes(outcomes)
		r.Cases[1].ProvidedBy = ByHarness
		r.Judge()
		assert.Equal(t, want, r.Requirements[0].ProvidedBy, outcomes)
	}
}

func TestTheHarnessIsCreditedOnlyWithItsShare(t *testing.T) {
	r := withOutcomes("pass pass")
	for share, want := range map[string]Provider{r.Requirements[0].ID: ByHarness, "OTHER-1": ByTarget} {
		r.Cases[1].ProvidedBy, r.Cases[1].ProvidedFor = ByHarness, []string{share}
		r.Judge()
		assert.Equal(t, want, r.Requirements[0].ProvidedBy, share)
	}
}
