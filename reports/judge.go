package reports

import "slices"

// Judge derives every requirement's outcome and provider from the cases.
func (r *Report) Judge() {
	for i := range r.Requirements {
		requirement := &r.Requirements[i]
		requirement.ProvidedBy = ByTarget
		var outcomes, excused []Outcome
		for _, c := range r.Cases {
			if !slices.Contains(c.Requirements, requirement.ID) {
				continue
			}
			if c.ProvidedBy == ByHarness && (c.Outcome == Pass || c.Outcome == Fail) {
				requirement.ProvidedBy = ByHarness
			}
			if c.Optional && (c.Outcome == Unavailable || c.Outcome == Unsupported) {
				excused = append(excused, c.Outcome)
			} else {
				outcomes = append(outcomes, c.Outcome)
			}
		}
		if len(outcomes) == 0 {
			outcomes = excused
		}
		requirement.Outcome = combine(outcomes)
	}
}

func combine(outcomes []Outcome) Outcome {
	if len(outcomes) == 0 {
		return Uncovered
	}
	ranOrDidNot := []Outcome{Pass, Skipped, Unavailable, Unsupported}
	switch {
	case slices.Contains(outcomes, Fail):
		return Fail
	case slices.ContainsFunc(outcomes, func(o Outcome) bool { return !slices.Contains(ranOrDidNot, o) }):
		return Error
	case !slices.ContainsFunc(outcomes, func(o Outcome) bool { return o != Pass }):
		return Pass
	case slices.Contains(outcomes, Pass):
		return Partial
	case slices.Contains(outcomes, Skipped):
		return Skipped
	case slices.Contains(outcomes, Unavailable):
		return Unavailable
	default:
		return Unsupported
	}
}
