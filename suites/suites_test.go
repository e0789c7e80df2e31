package suites_test

import (
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/clonecheck/clonecheck/harness"
	"github.com/clonecheck/clonecheck/reports"
	"github.com/clonecheck/clonecheck/suites"
	"github.com/clonecheck/clonecheck/suites/mutants"
)

func casesOf(requirement string) []harness.Case {
	return slices.DeleteFunc(suites.All().Cases, func(c harness.Case) bool { return !slices.Contains(c.Requirements, requirement) })
}

func mutantsOf(requirement string) []mutants.Mutant {
	return slices.DeleteFunc(mutants.All(), func(m mutants.Mutant) bool { return !slices.Contains(m.Requirements, requirement) })
}

func TestEachRequirementHasACaseThatAnyHostRunsAndAMutant(t *testing.T) {
	for _, r := range suites.All().Requirements {
		assert.True(t, slices.ContainsFunc(casesOf(r.ID), func(c harness.Case) bool { return !c.IsOptional() }), "cases of %s", r.ID)
		assert.True(t, slices.ContainsFunc(mutantsOf(r.ID), func(m mutants.Mutant) bool { return m.Kind == mutants.Fault }), "mutants of %s", r.ID)
	}
}

func TestEachCaseIsWellFormedAndAimedAt(t *testing.T) {
	var requirements, seen []string
	for _, r := range suites.All().Requirements {
		requirements = append(requirements, r.ID)
	}
	for _, c := range suites.All().Cases {
		assert.Regexp(t, `^[a-z]+/[a-z0-9-]+$`, c.ID)
		assert.NotContains(t, seen, c.ID)
		seen = append(seen, c.ID)
		assert.NotEmpty(t, c.Requirements, c.ID)
		assert.Subset(t, requirements, c.Requirements, c.ID)
		aimed := slices.ContainsFunc(mutants.All(), func(m mutants.Mutant) bool {
			return (m.Kind == mutants.Fault || m.Kind == mutants.Lie) && slices.Contains(m.Aim, c.ID)
		})
		assert.True(t, aimed, "no mutant aims at %s", c.ID)
	}
}

func TestEachMutantAimsAtCasesOfItsOwnRequirements(t *testing.T) {
	var seen []string
	for _, m := range slices.Concat(mutants.All(), mutants.ARM64) {
		assert.NotContains(t, seen, m.ID)
		seen = append(seen, m.ID)
		var own []string
		for _, requirement := range m.Requirements {
			for _, c := range casesOf(requirement) {
				own = append(own, c.ID)
			}
		}
		assert.NotEmpty(t, m.Aim, m.ID)
		assert.Subset(t, own, m.Aim, m.ID)
		for _, requirement := range m.Also {
			assert.NotEmpty(t, casesOf(requirement), "%s also breaks %s", m.ID, requirement)
			assert.NotEqual(t, mutants.Conforming, m.Kind, m.ID)
		}
	}
}

func TestEachFieldBugHasMutants(t *testing.T) {
	for _, bug := range fieldBugs {
		require.NotEmpty(t, bug.mutants, bug.link)
		for _, id := range bug.mutants {
			_, err := mutants.Find(id)
			assert.NoError(t, err)
		}
	}
}

func TestEachBystanderIsACase(t *testing.T) {
	for _, id := range slices.Concat(mutants.Bystanders...) {
		assert.True(t, slices.ContainsFunc(suites.All().Cases, func(c harness.Case) bool { return c.ID == id }), id)
	}
}

func TestEachRequirementHasAHarmThatFailsIt(t *testing.T) {
	for _, r := range suites.All().Requirements {
		assert.Contains(t, []reports.Severity{reports.Critical, reports.Major, reports.Minor}, r.Harm.Severity, r.ID)
		assert.Regexp(t, `^[A-Z].{20,}\.$`, r.Harm.Effect, r.ID)
	}
}

func TestTheQuickCasesCoverTheCore(t *testing.T) {
	for _, r := range suites.All().Requirements {
		if r.Level == reports.Core {
			assert.True(t, slices.ContainsFunc(casesOf(r.ID), func(c harness.Case) bool { return c.Quick && !c.IsOptional() }), r.ID)
		}
	}
}

func TestEachUsualTimeIsOfACase(t *testing.T) {
	require.NotEmpty(t, suites.UsualTimes())
	for id, usual := range suites.UsualTimes() {
		assert.True(t, slices.ContainsFunc(suites.All().Cases, func(c harness.Case) bool { return c.ID == id }), id)
		assert.GreaterOrEqual(t, usual, time.Millisecond, id)
	}
}
