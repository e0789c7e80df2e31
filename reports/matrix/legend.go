package matrix

import (
	"slices"

	"github.com/clonecheck/clonecheck/reports"
)

type explained struct {
	Cell    cell
	Meaning string
}

// legend has samples of those environments alone in which a run was made.
func legend(runs []*run) (entries []explained) {
	type result = reports.Requirement
	usual := runs[0].environment()
	for _, host := range []struct {
		reports.Environment
		meaning string
	}{
		{reports.BareMetal, "Every check passed, on bare metal."},
		{reports.Virtualized, "Every check passed, on a host that was itself a VM on real hardware."},
		{reports.Emulated, "Every check passed, on an emulated CPU. That shows behaviour, not timing."},
	} {
		if slices.ContainsFunc(runs, func(r *run) bool { return r.environment() == host.Environment }) {
			entries = append(entries, explained{outcomeCell(result{Outcome: reports.Pass}, host.Environment), host.meaning})
		}
	}
	for _, sample := range []struct {
		result
		meaning string
	}{
		{result{Outcome: reports.Pass, ProvidedBy: reports.ByHarness}, "The harness did a part of the work, which this VMM's users must do themselves."},
		{result{Outcome: reports.Pass, Basis: reports.Reported}, "Some of it rests on the adapter's word. The guest or the host showed the other results, except in a column that has no basis."},
		{result{Outcome: reports.Fail}, "The VMM broke this requirement."},
		{result{Outcome: reports.Blocked}, "It could not be judged, because the VMM first broke the requirement that the cell names."},
		{result{Outcome: reports.Partial}, "A part passed, and the rest did not run or could not be proven."},
		{result{Outcome: reports.Error}, "The harness broke, so nothing is known."},
		{result{Outcome: reports.Unsupported, Lacks: reports.LacksFeature}, "The VMM does not do it."},
		{result{Outcome: reports.Unsupported, Lacks: reports.LacksControl}, "The VMM may do it, but its adapter gives no way to test it."},
		{result{Outcome: reports.Unavailable, Lacks: reports.LacksHost}, "That host could not run it."},
		{result{Outcome: reports.Skipped}, "It was not selected, or its shard is missing."},
		{result{Outcome: reports.Uncovered}, "The suite has no case for it."},
	} {
		entries = append(entries, explained{outcomeCell(sample.result, usual), sample.meaning})
	}
	// These are explained only where a cell has them.
	for _, sample := range []struct {
		result
		meaning string
	}{
		{result{Outcome: reports.Fail, Severity: reports.Critical}, "The guest crashes, hangs, loses data, or shares memory, disk or its kernel's random state."},
		{result{Outcome: reports.Fail, Severity: reports.Major}, "The guest runs, but wrongly."},
		{result{Outcome: reports.Fail, Severity: reports.Minor}, "The guest suffers only under an unusual condition."},
		{result{Outcome: reports.Pass, Severity: reports.Note}, "A note is a difference that harms no guest, or a missing precaution. It fails nothing."},
		{result{Outcome: reports.NotShown}, "Its cases ran and nothing failed, but no check passed either."},
		{result{Outcome: reports.NotApplicable}, "The tested configuration does not have that device or mode."},
	} {
		like := func(q result) bool {
			return q.Severity == sample.Severity && (q.Severity != "" || q.Outcome == sample.Outcome)
		}
		if slices.ContainsFunc(runs, func(r *run) bool { return slices.ContainsFunc(r.Requirements, like) }) {
			entries = append(entries, explained{outcomeCell(sample.result, usual), sample.meaning})
		}
	}
	return append(entries, explained{neverRun, "No report holds a result."})
}

type term struct{ Term, Meaning string }

var terms = []term{
	{"VMM", "The program that runs a VM, such as QEMU or Firecracker."},
	{"VP", "A virtual processor: a vCPU."},
	{"Generation ID", "A random 128-bit value that a VMM changes at each restore. Linux then reseeds its random number generator."},
	{"VMClock", "A page of guest memory in which user space can see that it was restored."},
	{"MSR", "A model-specific register of an x86 CPU."},
	{"TSC", "The time stamp counter of an x86 CPU, which is a guest's usual clock."},
	{"Harness", "The part of clonecheck that runs the cases on the host."},
	{"Adapter", "The small program through which the harness drives one VMM."},
	{"Handshake", "The exchange in which the host gives a clone its seed, identity and time, before its workload runs."},
	{"Core", "A requirement that every VMM must keep to clone safely."},
	{"Extended", "A requirement that not every user needs."},
}
