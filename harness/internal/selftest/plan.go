package selftest

import (
	"hash/crc32"
	"slices"

	"github.com/clonecheck/clonecheck/harness"
	"github.com/clonecheck/clonecheck/suites/mutants"
)

// casesFor returns the cases that a mutant may meet in a round, in order: those that it aims at, its bystanders,
// and the others of its requirements. Later rounds only repeat the catch.
func (r *Run) casesFor(subject Subject, round int) []string {
	ids := slices.Clone(subject.Aim)
	if round == 0 {
		ids = append(ids, r.bystanders(subject)...)
	}
	for _, c := range r.Cases {
		if isOwn(subject, c) && !slices.Contains(ids, c.ID) {
			ids = append(ids, c.ID)
		}
	}
	return ids
}

// bystanders returns the cases of other requirements that a mutant must meet, so that false accusations show.
// A hash of its ID chooses them, so a run with --run chooses as a whole run does.
func (r *Run) bystanders(subject Subject) (ids []string) {
	var foreign []string
	for _, c := range r.Cases {
		if !isOwn(subject, c) {
			foreign = append(foreign, c.ID)
		}
	}
	if r.Thorough {
		return foreign
	}
	hash := int(crc32.ChecksumIEEE([]byte(subject.Variant.Name)))
	for _, group := range r.Bystanders {
		group = slices.DeleteFunc(slices.Clone(group), func(id string) bool { return !slices.Contains(foreign, id) })
		if len(group) > 0 {
			ids = append(ids, group[hash%len(group)])
		}
	}
	// Each group costs such a mutant a boot.
	if subject.Variant.OwnTemplates && len(ids) > 1 {
		return ids[len(ids)-1:]
	}
	return ids
}

func isOwn(subject Subject, c harness.Case) bool {
	return slices.ContainsFunc(c.Requirements, func(id string) bool { return slices.Contains(subject.Requirements, id) })
}

// isNeeded says whether a case must still run against a mutant, given what earlier ones have shown.
func (r *Run) isNeeded(subject Subject, mutant Mutant, id string, round int) bool {
	if slices.Contains(subject.Aim, id) || round == 0 && (r.Thorough || slices.Contains(r.bystanders(subject), id)) {
		return true
	}
	return mustBeCaught(subject.Kind) && !mutant.caughtIn(round)
}

func mustBeCaught(kind mutants.Kind) bool { return kind == mutants.Fault || kind == mutants.Lie }
