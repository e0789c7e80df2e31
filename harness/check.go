package harness

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/clonecheck/clonecheck/reports"
)

// Checker records checks of one requirement from one source. T embeds the default one, whose source is the
// guest and whose requirement is the case's only one, or the one that T.About last named.
type Checker struct {
	t           *T
	requirement string
	source      reports.Source
	subjects    []string
	harm        Harm
}

// About names the requirement of the checks that follow, those in helpers included, and gives them its harm. In a
// case with several requirements, a check that has none from About or For ends the case as an error.
func (t *T) About(requirement string) { t.requirement, t.harm = requirement, Harm{} }

// Weigh sets the harm of the checks that follow, those in helpers included, until the next About or Weigh.
func (t *T) Weigh(harm Harm) { t.harm = harm }

// For returns a Checker of another requirement, with that requirement's harm. The case need not list it.
func (c Checker) For(requirement string) Checker {
	if requirement != c.requirement {
		c.requirement, c.harm = requirement, Harm{}
	}
	return c
}

// Risking returns a Checker whose failed checks do this harm, in place of their requirement's.
func (c Checker) Risking(harm Harm) Checker {
	c.harm = harm
	return c
}

// FromHost returns a Checker of what the harness saw on the host: /proc, files, sockets or its own clock.
func (c Checker) FromHost() Checker {
	c.source = reports.FromHost
	return c
}

// FromAdapter returns a Checker of what the adapter says: an error, a result or a status.
func (c Checker) FromAdapter() Checker {
	c.source = reports.FromAdapter
	return c
}

// Concerning returns a Checker whose failed checks have these subjects, by which known-failing lists and diffs tell
// one failure of a case from another. The default is the check's own words, so one whose words hold a measurement needs this.
func (c Checker) Concerning(subjects ...string) Checker {
	c.subjects = subjects
	return c
}

// charged returns the requirement to record. It is empty in Session.Do.
func (c Checker) charged(what string) string {
	if c.t.command {
		return ""
	}
	if c.requirement == "" {
		c.t.Brokenf("%q names no requirement, and the case lists %v: call About or For", what, c.t.result.Requirements)
	}
	return c.requirement
}

// Check records an assertion, and returns whether it passed. The case goes on either way, unless its time is up
// or the adapter has died: a failure then shows nothing, and ends the case as an error.
func (c Checker) Check(what string, held bool, expected, observed any) bool {
	t, harm := c.t, c.weight(false)
	check := reports.Check{
		Requirement: c.charged(what), Source: cmp.Or(c.source, reports.FromGuest),
		What: clip(what), Expected: clip(fmt.Sprint(expected)), Observed: clip(fmt.Sprint(observed)), Held: held,
		Severity: harm.Severity,
	}
	if !held {
		if err := cmp.Or(context.Cause(t.ctx), t.target.client.Err()); err != nil {
			t.Brokenf("the case was cut short at %q: %v", what, err)
		}
		check.Subjects, check.Harm = c.subjectsOf(what), clip(harm.Effect)
		if vm := t.examined.Load(); vm != nil {
			check.VM = *vm
		}
	}
	t.result.Evidence.Checks = append(t.result.Evidence.Checks, check)
	return held
}

// Recorder is a *T or a Checker.
type Recorder interface {
	Check(what string, held bool, expected, observed any) bool
	Concerning(subjects ...string) Checker
}

// Equal checks that two values are the same.
func Equal[V comparable](c Recorder, what string, expected, observed V) bool {
	return c.Check(what, expected == observed, expected, observed)
}

// None checks that a list is empty. Each item is a subject of the failure; see Subjecter.
func None[V any](c Recorder, what string, found []V) bool {
	if len(found) == 0 {
		return c.Check(what, true, "none", "none")
	}
	items, subjects := make([]string, len(found)), make([]string, len(found))
	for i, item := range found {
		items[i], subjects[i] = fmt.Sprint(item), itemSubject(what, item)
	}
	return c.Concerning(subjects...).Check(what, false, "none", strings.Join(items, "; "))
}

// Failf records a failed check and ends the case. It is for a step that must work and did not, so it
// is never a note: it then has its requirement's harm.
func (c Checker) Failf(format string, args ...any) {
	if c.subjects == nil {
		c = c.Concerning(stepSubject(format, args))
	}
	c.t.Must(c.Risking(c.weight(true)).Check(reports.FailedStep, false, "success", fmt.Sprintf(format, args...)))
}

// Must ends the case if held, the result of a check, is false. That check must be more than a note.
func (t *T) Must(held bool) {
	if !held {
		// The failed check decides the outcome, so this reason shows only if there is none.
		t.Brokenf("Must was given false, but no check failed that is more than a note")
	}
}

// Within checks a measurement that began at since against a bound. If a stall or run-queue delay on
// the host explains why it is over the bound, that shows nothing of the target, and ends the case as an error.
func (c Checker) Within(what string, bound Bound, observed time.Duration, since time.Time) bool {
	t := c.t
	if t.fills {
		t.Brokenf("%q has a bound, so its case must not have Fills", what)
	}
	limit := bound.In(t.Platform)
	if observed > limit {
		const form = "%s was %v, over the bound of %v, but the host itself stalled for %v meanwhile"
		stall := t.load.stalledWithin(observed, since)
		if stall >= max(observed-limit, limit/2) {
			t.Brokenf(form, what, observed, limit, stall)
		}
		lost := time.Duration(float64(observed) * t.load.delayShare(since))
		if lost >= observed-limit {
			t.Brokenf(form, what, observed, limit, lost)
		}
		t.Notef("The host does not explain %s: it stalled for %v, and withheld %v.", what, stall.Round(time.Millisecond), lost.Round(time.Millisecond))
	}
	return c.Check(what, observed <= limit, fmt.Sprintf("at most %v (%s)", limit, bound.Name), observed.Round(time.Microsecond))
}

// Unprovenf records a part of the requirement that the case could not show. The case goes on and may pass, but
// the requirement is then partial. If none of its checks held, it is not shown.
func (c Checker) Unprovenf(format string, args ...any) {
	what := clip(fmt.Sprintf(format, args...))
	part := reports.Unproven{Requirement: c.charged(what), What: what}
	if !slices.Contains(c.t.result.Unproven, part) {
		c.t.result.Unproven = append(c.t.result.Unproven, part)
	}
}

// ProvidedByHarness says that the harness does what the requirement asks of the VMM. It marks the case only if
// the case lists that requirement.
func (c Checker) ProvidedByHarness() {
	provideFor(&c.t.result, c.requirement)
}

func provideFor(result *reports.Case, requirements ...string) {
	for _, requirement := range requirements {
		if slices.Contains(result.Requirements, requirement) && !slices.Contains(result.ProvidedFor, requirement) {
			result.ProvidedBy, result.ProvidedFor = reports.ByHarness, append(result.ProvidedFor, requirement)
		}
	}
}
