package audit

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/clonecheck/clonecheck/guestagent/probe/auditprobe"
	"github.com/clonecheck/clonecheck/internal/scan"
	"github.com/clonecheck/clonecheck/reports/auditreport"
)

// holding is what one holder in one process has read.
type holding struct {
	holder
	read, modules []string
	// before and after count its readings on each side of the boundary, and held the old values that are in use.
	before, after, held int
	// again counts those that one run of the checks and warm-ups has caused in the clone.
	again int
}

// holdingsOf returns those that began before the boundary, by name.
func holdingsOf(process auditprobe.Process) map[string]*holding {
	all, old := map[string]*holding{}, map[string]*holding{}
	if runtime := runtimeOf(process); runtime != nil && process.Old {
		all[runtime.name] = &holding{holder: *runtime}
		old[runtime.name] = all[runtime.name]
	}
	for _, reading := range process.Readings {
		// An open of the device says less than the reads that followed it.
		isRead := func(r auditprobe.Reading) bool {
			return r.Source == auditprobe.Device && r.Size > 0 && r.Through == reading.Through && r.Before > 0
		}
		kind, kept := holderOf(process, reading)
		if !kept || reading.Source == auditprobe.Device && reading.Size == 0 && slices.ContainsFunc(process.Readings, isRead) {
			continue
		}
		if all[kind.name] == nil {
			all[kind.name] = &holding{holder: kind}
		}
		h := all[kind.name]
		h.before, h.after, h.held = h.before+reading.Before, h.after+reading.After, h.held+reading.Held
		h.again += reading.Again
		if reading.Before > 0 {
			old[kind.name], h.read = h, append(h.read, describe(reading.Use))
			if reading.From != "" {
				h.modules = append(h.modules, reading.Module+", called from "+reading.From)
			} else if reading.Module != "" {
				h.modules = append(h.modules, reading.Module)
			}
		}
	}
	// A handler that seeds tempfile's generator draws for itself.
	if names, others := old[pythonTempfile], all[pythonRandom]; names != nil && others != nil {
		names.after += others.after
	}
	return old
}

// evidence is what a clone shows of a process, apart from its readings.
type evidence struct {
	// searched says that all its memory was. leftOver says where that has random state that repeats.
	searched bool
	leftOver string
	// routine says that it draws so without repair too, moving that its random state then changes, and followsSeed
	// that it reads the agent's seed.
	routine, moving, followsSeed bool
	// located says that the source's memory had what the holder read, so that its absence means something.
	located bool
}

// doubt says why the holding may still be in use. It is empty only on evidence of renewal.
func (h holding) doubt(e evidence) string {
	// What a request reads for itself, the next one reads again. That accounts for the old readings only if it does for all.
	if h.after+h.again >= h.before {
		h.after += h.again
	}
	switch {
	case h.held > 0 || h.renewal == byRestart || h.renewal == harmless || h.after == 0 && (!e.followsSeed || h.renewal == byReading):
		return "no sign of renewal"
	case !e.searched:
		return "more memory than could be searched for the old value"
	case h.renewal == byReading, h.renewal == byReseeding && e.located && !e.moving:
		return ""
	case h.after < h.before && !e.routine && !e.followsSeed:
		return fmt.Sprintf("only %d of its %d draws made again", h.after, h.before)
	case e.leftOver != "":
		return "random state in its memory that is the same in both clones, and may come from the old draw or from another of its findings"
	case e.moving:
		return "random state that changes by itself, so that a renewal cannot be seen"
	}
	return ""
}

// group is the holdings of one name, such as those of a server's workers.
type group struct {
	holder
	process, doubt string
	read           map[string]bool
	// commands and modules are of the processes that are not renewed.
	commands, modules []string
	// pids has those that are not renewed.
	pids map[int]bool
	// held is for each clone.
	held [2]bool
}

// groups gives random state in memory a group of its own, unless it may be a finding's. Unexplained has those findings.
func (j *judgement) groups() (groups map[string]*group, unexplained map[string][]string) {
	groups, unexplained = map[string]*group{}, map[string][]string{}
	groupOf := func(process auditprobe.Process, h holder) *group {
		name := process.Name + ":" + h.name
		if groups[name] == nil {
			groups[name] = &group{holder: h, process: process.Name, read: map[string]bool{}, pids: map[int]bool{}}
		}
		return groups[name]
	}
	routine, moving := map[string]bool{}, j.raw.moving()
	for _, process := range slices.Concat(j.raw.clones[0].Processes, j.raw.clones[1].Processes) {
		for name, h := range holdingsOf(process) {
			routine[process.Name+":"+name] = routine[process.Name+":"+name] || h.after > 0
		}
	}
	for i, report := range j.repaired.reports() {
		for _, process := range report.Processes {
			e := evidence{searched: process.Memory.Read && !process.Memory.Cut, moving: moving[process.Name]}
			e.followsSeed = process.MapsSeed || slices.ContainsFunc(process.Readings, func(r auditprobe.Reading) bool { return r.Source == auditprobe.Seed && r.After > 0 })
			if i > 0 {
				e.leftOver = j.repaired.leftOver(i-1, process)
			}
			var suspects []string
			holdings, inSource := holdingsOf(process), holdingsOf(j.repaired.processes[0][process.PID])
			for _, name := range sortedKeys(holdings) {
				h := holdings[name]
				g := groupOf(process, h.holder)
				for _, what := range h.read {
					g.read[what] = true
				}
				e.routine, e.located = routine[process.Name+":"+name], inSource[name] != nil && inSource[name].held > 0
				if doubt := h.doubt(e); i > 0 && doubt != "" {
					g.doubt, g.held[i-1], g.pids[process.PID] = doubt, g.held[i-1] || h.held > 0, true
					g.commands, g.modules = append(g.commands, process.Command), append(g.modules, h.modules...)
					if h.renewal == byRestart || h.renewal == byDrawing {
						suspects = append(suspects, process.Name+":"+name)
					}
				}
			}
			switch {
			case e.leftOver == "":
			case suspects != nil:
				unexplained[process.Name] = append(unexplained[process.Name], suspects...)
			default:
				g := groupOf(process, memoryHolder(process, e.leftOver))
				g.doubt, g.pids[process.PID], g.commands = "no sign of renewal", true, append(g.commands, process.Command)
			}
		}
	}
	return groups, unexplained
}

func (j *judgement) judgeProcesses() {
	groups, unexplained := j.groups()
	hardened := map[string]bool{}
	for _, name := range sortedKeys(groups) {
		g := groups[name]
		if g.holder != hardening {
			j.add(g.row(name), g.process, g.process+":"+cmp.Or(formerNames[g.name], g.name))
		} else if len(g.pids) > 0 {
			hardened[g.process] = true
		}
	}
	var masked []string
	for process, suspects := range unexplained {
		if !j.allows(process) && !slices.ContainsFunc(suspects, func(name string) bool { return !j.allows(name) }) {
			masked = append(masked, process)
		}
	}
	j.result.List("whether the random state that repeats in the memory of these is only what --allow names", masked)
	j.judgeLaunches()
	if len(hardened) > 0 {
		j.add(row{
			Kind: "process", Name: hardening.name, Raw: auditreport.NotCompared, Repaired: auditreport.Note,
			Detail: fmt.Sprintf("The %s repeat in %s, as their address layouts do.", hardening.keeps, strings.Join(sortedKeys(hardened), ", ")),
		})
	}
}

func (g *group) row(name string) row {
	r := row{Kind: "process", Name: name, Raw: auditreport.NotCompared, Repaired: auditreport.Renewed, Recipe: g.recipe}
	if len(g.pids) == 0 {
		return r
	}
	r.Harm, r.CommandLines, r.Modules = g.harm(), g.commands, g.modules
	r.Detail = fmt.Sprintf("It keeps %s.", g.keeps)
	if len(g.read) > 0 {
		r.Detail += fmt.Sprintf(" Before the snapshot it read %s.", strings.Join(sortedKeys(g.read), "; "))
	}
	pids := slices.Sorted(maps.Keys(g.pids))
	lives := fmt.Sprintf(" It lives on as PID %d", pids[0])
	if len(pids) > 1 {
		lives = fmt.Sprintf(" It lives on in %d processes from PID %d", len(pids), pids[0])
	}
	switch {
	case g.renewal == harmless:
		r.Repaired = auditreport.Note
	case g.held[0] && g.held[1]:
		r.Repaired, r.Detail = auditreport.Repeats, r.Detail+lives+", and still has an old value in its memory in both clones."
	default:
		r.Repaired, r.Detail = auditreport.Suspect, r.Detail+lives+", with "+g.doubt+"."
	}
	return r
}

// launches returns the fields of each variable and of each command line, by the name of their row.
func launches(reports ...auditprobe.Report) map[[2]string][]scan.Field {
	fields := map[[2]string][]scan.Field{}
	for _, report := range reports {
		for _, process := range report.Processes {
			key := [2]string{process.Name, "arguments"}
			fields[key] = append(fields[key], process.Arguments...)
			for variable, found := range process.Environment {
				// systemd gives each service one, for its log, and Docker gives each process a HOSTNAME, used or not.
				if key[1] = "$" + variable; variable != "INVOCATION_ID" && variable != "HOSTNAME" {
					fields[key] = append(fields[key], found...)
				}
			}
		}
	}
	return fields
}

// judgeLaunches finds what an entry point drew, and left in a variable or an argument.
func (j *judgement) judgeLaunches() {
	first, second, others := launches(j.repaired.clones[0]), launches(j.repaired.clones[1]), launches(j.raw.reports()...)
	for _, key := range slices.SortedFunc(maps.Keys(first), func(a, b [2]string) int { return slices.Compare(a[:], b[:]) }) {
		// A restart may bring constants that the other boot lacks.
		own := slices.DeleteFunc(j.repaired.own(first[key], others[key]), func(field scan.Field) bool {
			return !j.repaired.inherited[field.Digest] && !field.Random
		})
		name := key[0] + ":" + key[1]
		switch found := compareValues(own, second[key]); {
		case found.verdict.IsFinding():
			j.add(row{
				Kind: "process", Name: name, Raw: auditreport.NotCompared, Repaired: found.verdict, CommandLines: j.commandLines(key[0]),
				Detail: "A value in it differs between two boots, and is the same in both clones.",
				Recipe: restartIt + " The value must be made anew on the way.",
			}, key[0])
		case found.unsure:
			j.unsure = append(j.unsure, name)
		}
	}
}
