package selftest

import (
	"hash/crc32"
	"slices"

	"github.com/clonecheck/clonecheck/harness"
)

// casesFor returns the cases that a mutant may meet in a round, in order: those that it aims at, its bystanders,
// and unless each needs a control the others of its requirements. Later rounds only repeat the catch.
func (r *Run) casesFor(subject Subject, round int) []string {
	ids := slices.Clone(subject.Aim)
	if round == 0 {
		ids = append(ids, r.bystanders(subject)...)
	}
	for _, c := range r.Cases {
		if isOwn(subject, c) && !r.Control && !slices.Contains(ids, c.ID) {
			ids = append(ids, c.ID)
		}
	}
	return ids
}

// bystanders returns the cases of other requirements that a mutant must meet, so that false accusations show.
// Unless the run is thorough that is one, chosen by a hash of its ID, so --run does not change the choice.
func (r *Run) bystanders(subject Subject) []string {
	var foreign []string
	for _, c := range r.Cases {
		if !isOwn(subject, c) {
			foreign = append(foreign, c.ID)
		}
	}
	if r.Thorough {
		return foreign
	}
	groups := r.Bystanders
	if subject.Variant.OwnTemplates && len(groups) > 1 {
		groups = groups[len(groups)-1:]
	}
	cheap := slices.DeleteFunc(slices.Concat(groups...), func(id string) bool { return !slices.Contains(foreign, id) })
	if len(cheap) == 0 {
		return nil
	}
	return []string{cheap[int(crc32.ChecksumIEEE([]byte(subject.Variant.Name)))%len(cheap)]}
}

func isOwn(subject Subject, c harness.Case) bool {
	return slices.ContainsFunc(c.Requirements, func(id string) bool { return slices.Contains(subject.Requirements, id) })
}

// isNeeded says whether a case must still run against a mutant, given what earlier ones have shown.
func (r *Run) isNeeded(subject Subject, mutant Mutant, id string, round int) bool {
	if slices.Contains(subject.Aim, id) || round == 0 && (r.Thorough || slices.Contains(r.bystanders(subject), id)) {
		return true
	}
	return !subject.MustPass && !mutant.caughtIn(round)
}
