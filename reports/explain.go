package reports

import (
	"fmt"
	"slices"
	"strings"
)

// Plain replaces [] and <nil> with readable text.
func Plain(value string) string {
	switch value {
	case "[]":
		return "none"
	case "<nil>":
		return "no error"
	}
	return value
}

// Explain says in sentences why a requirement has its outcome. The result is raw text.
func (r *Report) Explain(q Requirement) string {
	sentences := []string{map[Outcome]string{
		Pass:          "Every check held.",
		Fail:          "The VMM broke this requirement.",
		Blocked:       "This could not be judged, because the VMM broke " + q.BlockedBy + " first. That says nothing against this requirement.",
		Partial:       "No check failed, but only a part of the requirement was shown.",
		NotShown:      "Nothing failed, but no check held either, so nothing of this requirement was shown.",
		NotApplicable: "The tested configuration does not have the device or the mode that this is about.",
		Error:         "The test itself broke, so nothing is known about the VMM.",
		Skipped:       "Its cases were not run.",
		Uncovered:     "The suite has no case for it.",
	}[q.Outcome], map[Lack]string{
		LacksFeature: "The VMM lacks a feature that this needs.",
		LacksControl: "The VMM may well keep this requirement, but its adapter gives no way to test all of it.",
		LacksHost:    "The host could not run all of its cases.",
	}[q.Lacks]}
	switch {
	case q.Severity == Note && q.Outcome == Pass:
		sentences[0] = "Every check held, but for notes, which fail nothing."
	case q.Severity == Note && q.Outcome == Partial:
		sentences[0] = "Only a part of the requirement was shown. Its notes fail nothing."
	case q.Severity != "" && q.Outcome == Fail:
		sentences[0] += fmt.Sprintf(" The worst harm is %s. %s", q.Severity, q.Harm)
	}
	if q.Lacks == "" && (q.Outcome == Unsupported || q.Outcome == Unavailable) {
		sentences = append(sentences, "Its cases could not run.")
	}
	if q.ProvidedBy == ByHarness && q.Outcome == Fail {
		sentences = append(sentences, "The harness played the host's side of the handshake, but the fault is the VMM's.")
	} else if q.ProvidedBy == ByHarness {
		sentences = append(sentences, "The test harness did a part of the work here, so the VMM's users must do that themselves.")
	}
	if q.Basis == Reported {
		sentences = append(sentences, "The result rests in part on what the VMM's adapter said, which nothing outside it confirmed.")
	}
	if len(r.deciding(q.ID)) < len(r.casesOf(q.ID)) {
		sentences = append(sentences, "A case that is optional or does not apply was not run, which leaves the outcome as it is.")
	}
	return strings.Join(slices.DeleteFunc(sentences, func(s string) bool { return s == "" }), " ")
}

// reasonFor says what a case has to do with a requirement's outcome, or nothing if it passed.
func (c Case) reasonFor(requirement string) string {
	missed := worstMissed(c.checksFor(requirement))
	switch outcome := c.outcomeFor(requirement); {
	case len(missed) > 0 && missed[0].Severity == Note:
		return "A note on " + missed[0].What + ": " + missed[0].Harm
	case len(missed) > 0 && missed[0].Expected == "success":
		return missed[0].Observed
	case len(missed) > 0:
		return missed[0].What + ": expected " + Plain(missed[0].Expected) + ", observed " + Plain(missed[0].Observed)
	case outcome == Pass || outcome == Partial:
		return ""
	}
	return c.Reason
}
