package audit

import (
	"fmt"
	"maps"
	"slices"

	"github.com/clonecheck/clonecheck/guestagent/probe/auditprobe"
	"github.com/clonecheck/clonecheck/internal/scan"
	"github.com/clonecheck/clonecheck/reports/auditreport"
)

type (
	row     = auditreport.Row
	verdict = auditreport.Verdict
	digests = map[scan.Digest]bool
)

func digestsOf(lists ...[]scan.Field) digests {
	set := digests{}
	for _, field := range slices.Concat(lists...) {
		set[field.Digest] = true
	}
	return set
}

// side is a boot, indexed, beside the other boot. Its arrays are for the source, and then for each clone.
type side struct {
	*boot
	files     [3]map[string]auditprobe.File
	processes [3]map[int]auditprobe.Process
	memory    [3]words
	// fields and words have all of the boot. One that the other boot has too is no instance's own.
	fields digests
	words  words
	// inherited has the fields of the source.
	inherited digests
	other     *side
}

func fieldsOf(reports ...auditprobe.Report) digests {
	lists := slices.Collect(maps.Values(launches(reports...)))
	for _, report := range reports {
		for _, file := range report.Files {
			lists = append(lists, file.Fields)
		}
		for _, output := range report.Outputs {
			lists = append(lists, output.Fields)
		}
	}
	return digestsOf(lists...)
}

func index(b *boot) *side {
	s := &side{boot: b, fields: fieldsOf(b.reports()...), words: words{}, inherited: fieldsOf(b.source)}
	for i, report := range b.reports() {
		s.memory[i], s.processes[i] = wordsOf(report.Processes...), map[int]auditprobe.Process{}
		maps.Copy(s.words, s.memory[i])
		for _, process := range report.Processes {
			s.processes[i][process.PID] = process
		}
	}
	return s
}

func (b *boot) reports() []auditprobe.Report {
	return []auditprobe.Report{b.source, b.clones[0], b.clones[1]}
}

// shared splits the fields that both clones have into those of this boot alone, and those of every boot.
func (s *side) shared(a, b []scan.Field) (own, constant []scan.Field) {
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

type judgement struct {
	*Plan
	raw, repaired *side
	result        auditreport.Result
	// unsure names what has numbers that repeat, and may be counters.
	unsure []string
}

// add applies --allow, for which the row also goes by the given names.
func (j *judgement) add(r row, names ...string) { j.result.Add(r, j.Allowed, names...) }

// commandLines returns those of the repaired clones' processes with the given names.
func (j *judgement) commandLines(names ...string) (lines []string) {
	for _, process := range slices.Concat(j.repaired.clones[0].Processes, j.repaired.clones[1].Processes) {
		if slices.Contains(names, process.Name) {
			lines = append(lines, process.Command)
		}
	}
	return lines
}

func (p *Plan) judge(raw, repaired *boot, restless bool) auditreport.Result {
	j := &judgement{Plan: p, raw: index(raw), repaired: index(repaired)}
	j.raw.other, j.repaired.other = j.repaired, j.raw
	j.raw.indexFiles()
	j.repaired.indexFiles()
	j.result.NotExamined = []string{
		"what the workload does only when other hosts answer it, on requests that no --warm-up or --check sends, or later than the snapshot",
		"values in memory that are shorter than 16 bytes or do not look random, unless they are a draw itself or belong to a runtime that the audit knows",
		"what only the kernel holds, such as keyrings and the names of abstract sockets",
		"secrets that are built into programs, archives and databases",
		fmt.Sprintf("credentials that look like words, that nothing marks as secret, or that are in a package's file or one of over %d MiB", scan.MaxCredentialFile>>20),
	}
	j.judgeFiles()
	j.judgeBootID()
	j.judgeNetwork()
	j.judgeProcesses()
	j.judgeDeaths()
	j.judgeStrays()
	j.judgeCommands()
	j.judgeWorkload()
	j.listLimits()
	if restless {
		j.result.NotExamined = append(j.result.NotExamined, "the guest at rest: it never became idle. If it was still starting, give --until or --settle")
	}
	j.result.Conclude()
	return j.result
}

// judgeBootID says what a container would get. No image can mend it, so it is no finding until a process sees it.
func (j *judgement) judgeBootID() {
	if id := j.repaired.clones[0].KernelBootID; id != 0 && id == j.repaired.clones[1].KernelBootID {
		j.add(row{
			Kind: scan.IdentityKind, Name: "boot ID in a new /proc", Raw: auditreport.NotCompared, Repaired: auditreport.Note,
			Detail: "Linux cannot change its own boot ID, so a container that is started in a clone has the source's. " +
				"Bind the clone's /proc/sys/kernel/random/boot_id into it.",
		})
	}
}

// listLimits names all that a limit has cut off.
func (j *judgement) listLimits() {
	var files, memory, draws, untraced, unread, outputs []string
	for i, report := range j.repaired.clones {
		for name, file := range j.repaired.files[i+1] {
			if file.Cut {
				files = append(files, name)
			}
		}
		for _, process := range report.Processes {
			if !process.Memory.Read || process.Memory.Cut {
				memory = append(memory, process.Name)
			}
			if process.Untraced {
				untraced = append(untraced, process.Name)
			}
			if slices.ContainsFunc(process.Readings, func(r auditprobe.Reading) bool { return r.Size > 0 && r.Before > auditprobe.MaxValues }) {
				draws = append(draws, process.Name)
			}
		}
		untraced = append(untraced, report.Compat...)
		unread = append(unread, report.Unread...)
		for at, output := range report.Outputs {
			if output.Cut {
				outputs = append(outputs, j.Commands[at])
			}
		}
	}
	j.result.List(fmt.Sprintf("keys after the first %d MiB of these files of the image", scan.MaxKeyFile>>20), j.LargeFiles)
	j.result.List("a part of these files that the guest wrote, which are too long or have too many values", files)
	j.result.List(fmt.Sprintf("a part of the memory of these, which have written over %d MiB or too much random data", auditprobe.MaxMemory>>20), memory)
	j.result.List(fmt.Sprintf("each draw by itself, after the first %d of one kind, in", auditprobe.MaxValues), draws)
	j.result.List("what these 32-bit programs read", untraced)
	j.result.List("what could not be read", unread)
	j.result.List(fmt.Sprintf("tokens after the first %d KiB of the output of", scan.MaxOutput>>10), outputs)
	j.result.List("numbers that differ between boots and repeat in clones, but may be counters, in", j.unsure)
}
