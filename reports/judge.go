package reports

import (
	"cmp"
	"slices"
)

// Judge derives each case's basis from its checks, and everything about a requirement's result from the cases.
func (r *Report) Judge() {
	for i := range r.Cases {
		r.Cases[i].Basis = r.Cases[i].basis()
	}
	for i, q := range r.Requirements {
		r.Requirements[i] = r.judge(q)
	}
}

func (r *Report) judge(stated Requirement) Requirement {
	q := Requirement{ID: stated.ID, Level: stated.Level, Title: stated.Title, ProvidedBy: ByTarget}
	var outcomes []Outcome
	var checks []Check
	var lacks []Lack
	onTrust := false
	for _, c := range r.deciding(q.ID) {
		outcome := c.outcomeFor(q.ID)
		outcomes = append(outcomes, outcome)
		switch outcome {
		case Pass, Fail, Partial, NotShown:
			checks = append(checks, c.checksFor(q.ID)...)
			onTrust = onTrust || c.OnTrust && c.lists(q.ID)
			if c.ProvidedBy == ByHarness && (len(c.ProvidedFor) == 0 || slices.Contains(c.ProvidedFor, q.ID)) {
				q.ProvidedBy = ByHarness
			}
		case Blocked:
			q.BlockedBy = cmp.Or(q.BlockedBy, c.BlockedBy)
		case Unsupported, Unavailable:
			lacks = append(lacks, c.Lacks)
		}
	}
	q.Outcome = combine(outcomes)
	switch {
	case q.Outcome == NotShown && r.MigratedFrom != 0:
		// A stored report keeps its verdicts, and older schemas called this partial.
		q.Outcome = Partial
	case (q.Outcome == Pass || q.Outcome == Partial) && len(checks) > 0 && !anyHeld(checks):
		// Notes fail nothing, and show nothing either.
		q.Outcome = NotShown
	}
	q.Severity, q.Harm = worst(r.checksFor(q.ID))
	if q.Outcome == Unavailable && slices.Contains(lacks, LacksFeature) {
		// No other host would give the VMM the feature.
		q.Outcome = Unsupported
	}
	if q.Outcome != Blocked {
		q.BlockedBy = ""
	}
	if slices.Contains([]Outcome{Pass, Fail, Partial}, q.Outcome) {
		q.Basis = basisOf(checks, onTrust)
	}
	if slices.ContainsFunc(r.deciding(q.ID), func(c Case) bool { return c.sawBroken(q.ID) }) {
		q.Basis = Observed
	}
	if slices.Contains([]Outcome{Partial, NotShown, Skipped, Unavailable, Unsupported}, q.Outcome) {
		q.Lacks = firstOf(lacks, LacksFeature, LacksHost, LacksControl)
	}
	return q
}

// casesOf returns the cases that list a requirement, and those that found it broken or unproven on their way.
func (r *Report) casesOf(requirement string) []Case {
	var cases []Case
	for _, c := range r.Cases {
		if c.lists(requirement) || c.blames(requirement) || c.leavesUnproven(requirement) {
			cases = append(cases, c)
		}
	}
	return cases
}

// checksFor returns the checks of a requirement in all cases.
func (r *Report) checksFor(requirement string) (checks []Check) {
	for _, c := range r.Cases {
		checks = append(checks, c.checksFor(requirement)...)
	}
	return checks
}

func anyHeld(checks []Check) bool {
	return slices.ContainsFunc(checks, func(check Check) bool { return check.Held })
}

// deciding is casesOf without the cases that do not apply and the optional ones that could not run, unless the
// requirement has no others.
func (r *Report) deciding(requirement string) []Case {
	cases := r.casesOf(requirement)
	dispensable := func(c Case) bool {
		return (c.Outcome == NotApplicable || c.Optional && c.couldNotRun()) && !c.blames(requirement)
	}
	if slices.ContainsFunc(cases, func(c Case) bool { return !dispensable(c) }) {
		return slices.DeleteFunc(cases, dispensable)
	}
	return cases
}

// outcomeFor is what the case shows of one requirement among those that it concerns.
func (c Case) outcomeFor(requirement string) Outcome {
	switch {
	case c.blames(requirement):
		return Fail
	case c.broke():
		return Error
	case !c.ran():
		return c.Outcome
	case c.Outcome == Blocked || c.BlockedBy != "":
		return Blocked
	case c.leavesUnproven(requirement) && anyHeld(c.checksFor(requirement)):
		return Partial
	case c.leavesUnproven(requirement), (c.attributed() || c.Outcome == NotShown) && len(c.checksFor(requirement)) == 0:
		return NotShown
	}
	return Pass
}

// blamed returns the requirements that the case's missed checks name, whatever its outcome. A failure that names
// no requirement blames all that the case lists.
func (c Case) blamed() []string {
	var ids []string
	unnamed := false
	for _, check := range c.Evidence.Checks {
		switch {
		case !check.Fails():
		case check.Requirement == "":
			unnamed = true
		default:
			ids = append(ids, check.Requirement)
		}
	}
	if c.Outcome == Fail && (unnamed || len(ids) == 0 && c.BlockedBy == "") {
		ids = append(ids, c.Requirements...)
	}
	return distinct(ids)
}

func (c Case) blames(requirement string) bool { return slices.Contains(c.blamed(), requirement) }

// sawBroken says whether a miss that the guest or the host showed fails the requirement, whatever the adapter said.
func (c Case) sawBroken(requirement string) bool {
	return !c.OnTrust && slices.ContainsFunc(c.Evidence.Checks, func(check Check) bool {
		return check.Fails() && check.Requirement == requirement && (check.Source == FromGuest || check.Source == FromHost)
	})
}

func (c Case) lists(requirement string) bool { return slices.Contains(c.Requirements, requirement) }

func (c Case) leavesUnproven(requirement string) bool {
	return slices.ContainsFunc(c.Unproven, func(u Unproven) bool { return u.Requirement == requirement })
}

// attributed reports whether the case's checks name their requirements, which is optional.
func (c Case) attributed() bool {
	return slices.ContainsFunc(c.Evidence.Checks, func(check Check) bool { return check.Requirement != "" })
}

func (c Case) checksFor(requirement string) []Check {
	return slices.DeleteFunc(slices.Clone(c.Evidence.Checks), func(check Check) bool {
		return check.Requirement != requirement && (check.Requirement != "" || !c.lists(requirement))
	})
}

func (c Case) basis() Basis {
	if !c.ran() {
		return ""
	}
	return basisOf(c.Evidence.Checks, c.OnTrust)
}

// basisOf never calls a result observed unless every check says who saw it.
func basisOf(checks []Check, onTrust bool) Basis {
	switch {
	case onTrust || slices.ContainsFunc(checks, func(check Check) bool { return check.Source == FromAdapter }):
		return Reported
	case len(checks) == 0 || slices.ContainsFunc(checks, func(check Check) bool { return check.Source == "" }):
		return ""
	}
	return Observed
}

func combine(outcomes []Outcome) Outcome {
	switch first := firstOf(outcomes, Fail, Error, Blocked, Partial, Pass, NotShown, Skipped, Unavailable, Unsupported, NotApplicable); {
	case first == "":
		return Uncovered
	case first == Pass && slices.ContainsFunc(outcomes, func(o Outcome) bool { return o != Pass }):
		return Partial
	default:
		return first
	}
}

// firstOf returns the first of ranked that is among values, or the zero value.
func firstOf[V ~string](values []V, ranked ...V) V {
	for _, value := range ranked {
		if slices.Contains(values, value) {
			return value
		}
	}
	return ""
}
