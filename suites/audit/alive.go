package audit

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/clonecheck/clonecheck/guestagent/probe/auditprobe"
	"github.com/clonecheck/clonecheck/reports"
	"github.com/clonecheck/clonecheck/reports/auditreport"
)

// role is what a process and its successor have in common, although a restart may change the arguments.
type role struct {
	name, program string
	worker        bool
}

// roles sorts the live processes of a reading. The agent and systemd restart systemd's own, and some end when idle.
func roles(live []auditprobe.Live) map[role][]auditprobe.Live {
	all := map[role][]auditprobe.Live{}
	for _, process := range live {
		if process.Name != "sleep" && !isSystemd(process.Program) {
			r := role{process.Name, strings.TrimSuffix(process.Program, " (deleted)"), process.Worker}
			all[r] = append(all[r], process)
		}
	}
	return all
}

// lost returns the processes of a role that a repaired clone lacks, although they live on in clones without repair.
func (j *judgement) lost(r role, source []auditprobe.Live, clone auditprobe.Report) (lost []auditprobe.Live, left int) {
	// What a request has started comes back only with the next request, if it was a worker or its server was restarted.
	source = slices.DeleteFunc(slices.Clone(source), func(process auditprobe.Live) bool {
		return process.Warm && (process.Worker || !slices.ContainsFunc(clone.Alive, func(p auditprobe.Live) bool { return p.PID == process.Parent && (p.Old || p.PID == 1) }))
	})
	steady := len(source)
	for _, report := range j.raw.reports() {
		steady = min(steady, len(roles(report.Alive)[r]))
	}
	have := roles(clone.Alive)[r]
	if len(have) >= steady {
		return nil, len(have)
	}
	// Those whose command line no process has are named first.
	slices.SortStableFunc(source, func(a, b auditprobe.Live) int {
		same := func(process auditprobe.Live) int {
			return min(0, slices.IndexFunc(have, func(p auditprobe.Live) bool { return p.Command == process.Command }))
		}
		return same(a) - same(b)
	})
	return source[:steady-len(have)], len(have)
}

// judgeWorkload says whether the workload has outlived its repair. A process that a hook has ended keeps nothing, so it
// would otherwise pass.
func (j *judgement) judgeWorkload() {
	workload := &auditreport.Workload{Alive: true, Commands: len(j.Commands) + len(j.WarmUps)}
	workload.Working = j.judgeWarmUps()
	for i := range j.Commands {
		if j.repaired.clones[0].Outputs[i].Error+j.repaired.clones[1].Outputs[i].Error == "" {
			workload.Working++
		}
	}
	source := roles(j.repaired.source.Alive)
	for _, r := range slices.SortedFunc(maps.Keys(source), func(a, b role) int { return cmp.Compare(fmt.Sprint(a), fmt.Sprint(b)) }) {
		lost, left := j.lost(r, source[r], j.repaired.clones[0])
		if more, fewer := j.lost(r, source[r], j.repaired.clones[1]); len(more) > len(lost) {
			lost, left = more, fewer
		}
		name := r.name + ":ended"
		if lost == nil || slices.ContainsFunc(j.result.Rows, func(known row) bool {
			return known.Name == reports.Printable(name) && known.Repaired != auditreport.Note
		}) {
			continue
		}
		ended := row{
			Kind: "process", Name: name, Raw: auditreport.NotCompared, Repaired: auditreport.Missing,
			Detail: "It runs in the source and in clones without repair. In a repaired clone it has ended, is stopped or keeps failing.",
			Recipe: "Give it a handler for the signal that a hook sends it, or a supervisor that starts it again. If it takes long to start again, give --settle. " +
				"If clones do not need it, give --allow with this row's whole name.",
		}
		for _, process := range lost {
			ended.CommandLines = append(ended.CommandLines, process.Command)
		}
		if r.worker && (left > 0 || workload.Commands > 0 && workload.Working == workload.Commands) {
			// A server may start its workers on demand.
			ended.Repaired, ended.Detail = auditreport.Note, fmt.Sprintf("A repaired clone lacks %d of its forked workers.", len(lost))
		}
		workload.Alive = workload.Alive && ended.Repaired == auditreport.Note
		j.add(ended)
	}
	j.result.Workload = workload
}

// judgeStrays reports what a warm-up or a check has left running. The probe started it, so it is neither traced nor held.
func (j *judgement) judgeStrays() {
	strays := map[string]bool{}
	for _, process := range j.repaired.source.Processes {
		if process.Commanded && process.Name != "sleep" {
			strays[process.Name] = true
		}
	}
	for _, name := range sortedKeys(strays) {
		r := row{
			Kind: "process", Name: name + ":left running", Raw: auditreport.NotCompared, Repaired: auditreport.Fails, CommandLines: j.commandLines(name),
			Detail: "a warm-up or a check started it, so the audit did not see what it read; start it from the workload, or end it in that command",
		}
		if j.allows(name) || j.allows(r.Name) {
			r.Repaired = auditreport.Allowed
		}
		j.add(r)
	}
}
