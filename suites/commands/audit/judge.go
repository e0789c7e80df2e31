package audit

import (
	"fmt"
	"slices"
	"strings"

	"github.com/clonecheck/clonecheck/guestagent/probe/inspect"
	"github.com/clonecheck/clonecheck/reports"
	"github.com/clonecheck/clonecheck/reports/auditreport"
)

type (
	row     = auditreport.Row
	verdict = auditreport.Verdict
	digests = map[inspect.Digest]bool
)

func digestsOf(lists ...[]inspect.Field) digests {
	set := digests{}
	for _, field := range slices.Concat(lists...) {
		set[field.Digest] = true
	}
	return set
}

// side is a boot, indexed, beside the other boot.
type side struct {
	*boot
	// files has those of the source, and then those of each clone.
	files [3]map[string]inspect.File
	// fields has every field of the boot. One that the other boot has too is no instance's own.
	fields digests
	other  *side
}

func index(b *boot) *side {
	s := &side{boot: b}
	var lists [][]inspect.Field
	for i, report := range b.reports() {
		s.files[i] = map[string]inspect.File{}
		for _, file := range report.Files {
			s.files[i][file.Name], lists = file, append(lists, file.Fields)
		}
		for _, output := range report.Outputs {
			lists = append(lists, output.Fields)
		}
		for _, process := range report.Processes {
			for _, fields := range process.Environment {
				lists = append(lists, fields)
			}
		}
	}
	s.fields = digestsOf(lists...)
	return s
}

func (b *boot) reports() []inspect.Report {
	return []inspect.Report{b.source, b.clones[0], b.clones[1]}
}

// shared splits the fields that both clones have into those of this boot alone, and those of every boot.
func (s *side) shared(a, b []inspect.Field) (own, constant []inspect.Field) {
	inB := digestsOf(b)
	for _, field := range a {
		switch {
		case !inB[field.Digest]:
		case s.other.fields[field.Digest]:
			constant = append(constant, field)
		default:
			own = append(own, field)
		}
	}
	return own, constant
}

func place(field inspect.Field) string {
	if field.Line == 0 {
		return "A value in its name or its binary data"
	}
	return fmt.Sprintf("The value at line %d, column %d", field.Line, field.Column)
}

type judgement struct {
	*Plan
	raw, repaired *side
	result        auditreport.Result
}

// add applies --allow, for which the row also goes by the given names.
func (j *judgement) add(r row, names ...string) {
	if r.Repaired.IsFinding() {
		if r.Evidence = "proven"; r.Repaired == auditreport.Suspect {
			r.Evidence = "suspected"
		}
		if slices.ContainsFunc(append(names, r.Name), j.allows) {
			r.Repaired = auditreport.Allowed
		}
	} else {
		r.Recipe = ""
	}
	r.Name, r.Detail = reports.Printable(r.Name), reports.Printable(r.Detail)
	if r.Repaired == auditreport.Fails || r.Repaired == auditreport.Unproven {
		j.result.NotAudited = append(j.result.NotAudited, r.Name+": "+r.Detail)
	}
	j.result.Rows = append(j.result.Rows, r)
}

func (p *Plan) judge(raw, repaired *boot, restless bool) auditreport.Result {
	j := &judgement{Plan: p, raw: index(raw), repaired: index(repaired)}
	j.raw.other, j.repaired.other = j.repaired, j.raw
	j.judgeFiles()
	j.judgeProcesses()
	j.judgeCommands()

	gaps := []string{
		"what the workload does only with a network, a disk or requests, or later than the snapshot",
		"generators seeded from a clock, a PID or RDRAND, except in the runtimes that the audit knows, and 32-bit programs",
		fmt.Sprintf("secrets that are built into the image, except private keys in the first %d MiB of a file that is no program or archive", inspect.MaxKeyFile>>20),
	}
	if cut := repaired.clones[0].Cut; len(cut) > 0 {
		gaps = append(gaps, fmt.Sprintf("all but the first %d MiB of %d files that the guest wrote: %s",
			inspect.MaxSearched>>20, len(cut), reports.Printable(strings.Join(cut[:min(len(cut), 5)], ", "))))
	}
	if restless {
		gaps = append(gaps, "the guest at rest: it never became idle. If it was still starting, give --until or --settle")
	}
	j.result.NotExamined = gaps
	j.result.Conclude()
	return j.result
}
