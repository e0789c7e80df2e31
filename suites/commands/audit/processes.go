package audit

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/clonecheck/clonecheck/guestagent/probe/inspect"
	"github.com/clonecheck/clonecheck/reports/auditreport"
)

// holding is what one holder in one process has read.
type holding struct {
	holder
	read []string
	// again says that it has read since the boundary, and held that an older value is in memory.
	again, held, followsSeed bool
}

// holdingsOf returns those that began before the boundary, by name.
func holdingsOf(process inspect.Process) map[string]*holding {
	all, old := map[string]*holding{}, map[string]*holding{}
	if runtime := runtimeOf(process); runtime != nil {
		all[runtime.name] = &holding{holder: *runtime}
		old[runtime.name] = all[runtime.name]
	}
	followsSeed := process.MapsSeed || slices.ContainsFunc(process.Readings, func(r inspect.Reading) bool { return r.Source == inspect.Seed && r.After > 0 })
	for _, reading := range process.Readings {
		// An open of the device says less than the reads that followed it.
		isRead := func(r inspect.Reading) bool {
			return r.Source == inspect.Device && r.Size > 0 && r.Through == reading.Through
		}
		kind, kept := holderOf(process, reading)
		if !kept || reading.Source == inspect.Device && reading.Size == 0 && slices.ContainsFunc(process.Readings, isRead) {
			continue
		}
		if all[kind.name] == nil {
			all[kind.name] = &holding{holder: kind, followsSeed: followsSeed}
		}
		h := all[kind.name]
		h.again, h.held = h.again || reading.After > 0, h.held || reading.Held
		if reading.Before > 0 {
			old[kind.name], h.read = h, append(h.read, describe(reading.Use))
		}
	}
	return old
}

// renewed needs to know whether the process reads so without repair too.
func (h *holding) renewed(routine bool) bool {
	switch h.renewal {
	case byReading:
		return h.again
	case byReseeding:
		return h.followsSeed || h.again && !routine
	case byDrawing, bySeedOrDrawing:
		return h.followsSeed && h.renewal == bySeedOrDrawing || h.again && (!routine || !h.held)
	default:
		return false
	}
}

// group is the holdings of one name, such as those of a server's workers.
type group struct {
	holder
	process string
	read    map[string]bool
	pids    map[int]bool
	// stale and held are for each clone. Held counts only what is stale.
	stale, held [2]bool
	again       bool
}

func (s *side) groups(routine map[string]*group) map[string]*group {
	groups := map[string]*group{}
	for i, report := range s.reports() {
		for _, process := range report.Processes {
			for _, h := range holdingsOf(process) {
				name := process.Name + ":" + h.name
				if groups[name] == nil {
					groups[name] = &group{holder: h.holder, process: process.Name, read: map[string]bool{}, pids: map[int]bool{}}
				}
				g := groups[name]
				for _, what := range h.read {
					g.read[what] = true
				}
				g.again = g.again || h.again
				if clone := i - 1; clone >= 0 && !h.renewed(routine[name] != nil && routine[name].again) {
					g.stale[clone], g.held[clone], g.pids[process.PID] = true, g.held[clone] || h.held, true
				}
			}
		}
	}
	return groups
}

func (j *judgement) judgeProcesses() {
	groups := j.repaired.groups(j.raw.groups(nil))
	var hardened []string
	for _, name := range slices.Sorted(maps.Keys(groups)) {
		g := groups[name]
		if g.holder != hardening {
			j.add(g.row(name), g.process)
		} else if len(g.pids) > 0 {
			hardened = append(hardened, g.process)
		}
	}
	j.judgeEnvironments()
	if hardened != nil {
		j.add(row{
			Kind: "process", Name: hardening.name, Raw: auditreport.NotCompared, Repaired: auditreport.Note,
			Detail: fmt.Sprintf("The %s repeat in %s, as their address layouts do.", hardening.keeps, strings.Join(hardened, ", ")),
		})
	}
}

func (g *group) row(name string) row {
	r := row{Kind: "process", Name: name, Raw: auditreport.NotCompared, Repaired: auditreport.Renewed, Recipe: g.recipe}
	if len(g.pids) == 0 {
		return r
	}
	r.Detail = fmt.Sprintf("It keeps %s.", g.keeps)
	if read := slices.Sorted(maps.Keys(g.read)); len(read) > 0 {
		r.Detail += fmt.Sprintf(" Before the snapshot it read %s.", strings.Join(read[:min(len(read), 4)], "; "))
	}
	pids := slices.Sorted(maps.Keys(g.pids))
	lives := fmt.Sprintf(" It lives on as PID %d, with no sign of renewal", pids[0])
	if len(pids) > 1 {
		lives = fmt.Sprintf(" It lives on in %d processes from PID %d, with no sign of renewal", len(pids), pids[0])
	}
	switch {
	case g.renewal == harmless:
		r.Repaired = auditreport.Note
	case g.held[0] && g.held[1]:
		r.Repaired, r.Detail = auditreport.Repeats, r.Detail+lives+", and what it read is in its memory in both clones."
	default:
		r.Repaired, r.Detail = auditreport.Suspect, r.Detail+lives+"."
	}
	return r
}

// judgeEnvironments finds what an entry point drew, and left in a variable.
func (j *judgement) judgeEnvironments() {
	listed := map[string]bool{}
	second := map[int]inspect.Process{}
	for _, process := range j.repaired.clones[1].Processes {
		second[process.PID] = process
	}
	for _, process := range j.repaired.clones[0].Processes {
		for _, variable := range slices.Sorted(maps.Keys(process.Environment)) {
			name := process.Name + ":$" + variable
			own, _ := j.repaired.shared(process.Environment[variable], second[process.PID].Environment[variable])
			// systemd gives each service one, for its log, and Docker gives each process a HOSTNAME, used or not.
			if len(own) == 0 || listed[name] || variable == "INVOCATION_ID" || variable == "HOSTNAME" {
				continue
			}
			listed[name] = true
			j.add(row{
				Kind: "process", Name: name, Raw: auditreport.NotCompared, Repaired: auditreport.Repeats,
				Detail: "This variable of its environment differs between two boots, and is the same in both clones.",
				Recipe: restartIt + " The variable must be set anew on the way.",
			}, process.Name)
		}
	}
}
