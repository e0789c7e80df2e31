package harness

import (
	"slices"

	"github.com/clonecheck/clonecheck/reports"
)

// Harm is what the failure of a check does to an ordinary Linux guest. It never depends on which VMM fails.
type Harm struct {
	Severity reports.Severity
	// Effect is one sentence on what the guest suffers.
	Effect string
}

// Critical is the harm of a guest that crashes, hangs, loses data, or shares memory, disk or its kernel's random state.
func Critical(effect string) Harm { return Harm{reports.Critical, effect} }

// Major is the harm of a guest that runs, but wrongly.
func Major(effect string) Harm { return Harm{reports.Major, effect} }

// Minor is harm that needs a rare feature or clock source, or a failure that only injection causes.
func Minor(effect string) Harm { return Harm{reports.Minor, effect} }

// Note is a difference that harms no guest, or a missing precaution. A check with it fails nothing.
func Note(effect string) Harm { return Harm{reports.Note, effect} }

// unweighed is the harm of a check for which neither it nor its requirement names one. No --fail-on lets it pass.
var unweighed = Critical("The suite does not say what this does to a guest, so it counts as the worst.")

// weight returns the Checker's own harm, or else its requirement's. A check that ends the case cannot be a note.
func (c Checker) weight(endsCase bool) Harm {
	usable := func(harm Harm) bool {
		return harm.Severity.Validate() == nil && (!endsCase || harm.Severity != reports.Note)
	}
	requirements := c.t.session.Requirements
	at := slices.IndexFunc(requirements, func(r Requirement) bool { return r.ID == c.requirement })
	switch {
	case usable(c.harm):
		return c.harm
	case at >= 0 && usable(requirements[at].Harm):
		return requirements[at].Harm
	}
	return unweighed
}
