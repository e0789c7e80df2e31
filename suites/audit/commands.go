package audit

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/clonecheck/clonecheck/internal/scan"
	"github.com/clonecheck/clonecheck/reports"
	"github.com/clonecheck/clonecheck/reports/auditreport"
)

// compareCommand gives the verdict on a command's runs in the two clones. Drawn says that something differs in
// them which is no time, counter or part of the clone's identity.
func (s *side) compareCommand(index int) (_ verdict, reason string, drawn bool) {
	a, b := s.clones[0].Outputs[index], s.clones[1].Outputs[index]
	if failure := cmp.Or(a.Error, b.Error); failure != "" {
		return auditreport.Fails, failure, false
	}
	if runs := min(len(a.Runs), len(b.Runs)); slices.Equal(a.Runs[:runs], b.Runs[:runs]) {
		return auditreport.Repeats, "Its output is the same in both clones.", false
	}
	own, constant := s.shared(a.Fields, b.Fields)
	if len(own) > 0 {
		return auditreport.Repeats, place(own[0]) + " differs between two boots, and comes in both clones.", false
	}
	explained := [][]scan.Field{b.Fields}
	for _, name := range scan.Usual[scan.IdentityKind] {
		explained = append(explained, s.files[1][name].Fields)
	}
	known := digestsOf(explained...)
	drawn = slices.ContainsFunc(a.Fields, func(field scan.Field) bool { return !known[field.Digest] })
	if at := slices.IndexFunc(constant, func(field scan.Field) bool { return field.Random }); at >= 0 {
		return auditreport.Suspect, place(constant[at]) + " looks like a token, and is the same in every clone of every boot.", drawn
	}
	return auditreport.Differs, "", drawn
}

func (j *judgement) judgeCommands() {
	for i, command := range j.Commands {
		r := row{Kind: "command", Name: command, Recipe: scan.CommandRecipe}
		var drawn bool
		r.Raw, _, _ = j.raw.compareCommand(i)
		r.Repaired, r.Detail, drawn = j.repaired.compareCommand(i)
		if said := cmp.Or(j.repaired.clones[0].Outputs[i].Said, j.repaired.clones[1].Outputs[i].Said); said != "" {
			j.result.Said = append(j.result.Said, reports.Printable(fmt.Sprintf("The check %s said: %s", command, said)))
		}
		cold := slices.Contains(j.repaired.source.Cold, command) || slices.Contains(j.raw.source.Cold, command)
		if cold && r.Raw == auditreport.Fails && r.Repaired != auditreport.Fails {
			// It needs what a repair brings.
			j.result.List("what this check would make before the snapshot, where it fails", []string{command})
		}
		switch {
		case r.Repaired != auditreport.Differs:
		case cold && r.Raw != auditreport.Fails:
			r.Repaired = auditreport.Unproven
			r.Detail = "it failed before the snapshot and works later, so the snapshot lacks what it makes; give --until, or give it as a --warm-up too, which waits longer"
		case !drawn && r.Raw != auditreport.Repeats:
			r.Repaired, r.Detail = auditreport.Unproven, "it proves nothing, since only times, counters and short words differ in it; have it print a token"
		case !drawn:
			r.Detail = "Only the clone's identity or short words differ in it, so it proves nothing of a generator."
		case r.Raw == auditreport.Differs:
			r.Detail = "It differs without repair too. If it draws in a process of its own, it proves nothing of the workload."
		}
		j.add(r)
	}
}
