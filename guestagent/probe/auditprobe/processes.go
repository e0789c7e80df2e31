package auditprobe

import (
	"bytes"
	"cmp"
	"debug/elf"
	"errors"
	"fmt"
	"maps"
	"os"
	"path"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/clonecheck/clonecheck/guestagent/workload"
	"github.com/clonecheck/clonecheck/internal/scan"
)

// Reading is a use, with how often it came on each side of the boundary.
type Reading struct {
	Use
	Before, After int
	// Again counts those that came later, during one run of each check and warm-up. Such a reading has no other count.
	Again int
	// Held counts the values from before the boundary that are in use: the process's memory has them, or a Mersenne
	// Twister that Python has seeded from them.
	Held int
}

// Process is one that lives.
type Process struct {
	PID int
	// Old says that its memory is from before the boundary. Only such a process has readings.
	Old bool
	// Name is the kernel's, Program the path of its executable, and Libraries the names of its other code.
	Name, Program string
	Libraries     []string
	// Command is the command line of its exec, with a "*" for all that may be a secret.
	Command string
	// Commanded says that a warm-up or a check has started it.
	Commanded bool
	// Credentials has those of the source's files that its memory has.
	Credentials []scan.Digest
	// IsRust is set only if a reading calls for it. Untraced says that it is a 32-bit program.
	IsGo, IsRust, Untraced bool
	// MapsSeed says that it sees the agent's seed change without a call.
	MapsSeed bool
	Readings []Reading
	// Environment has the fields of each variable, and Arguments those of its name and command line.
	Environment map[string][]scan.Field
	Arguments   []scan.Field
	Memory      Memory
}

// living returns a copy of each of the user's processes, and the deaths before the boundary.
func (t *Tracer) living() (tasks []task, died []Death, past bool, err error) {
	t.events.catchUp()
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.lost {
		return nil, nil, false, errors.New("processes started and ended faster than the audit could follow")
	}
	for _, pid := range slices.Sorted(maps.Keys(t.tasks)) {
		if process := *t.tasks[pid]; !process.own {
			process.records = maps.Clone(process.records)
			tasks = append(tasks, process)
		}
	}
	return tasks, t.died, t.past, nil
}

// describe returns false for a process that has just ended.
func (r *reader) describe(known task, past bool) (Process, bool) {
	of := thread(known.pid).withMemory()
	if of == 0 {
		return Process{}, false
	}
	process := Process{PID: known.pid, Old: known.old, Name: thread(known.pid).status().name, Environment: map[string][]scan.Field{}}
	process.Command, process.Commanded = known.commandLine(), known.commanded
	process.Program, _ = os.Readlink(of.file("exe"))
	for _, m := range of.mappings() {
		if m.Perms.Execute && path.IsAbs(m.Pathname) {
			process.Libraries = append(process.Libraries, path.Base(m.Pathname))
		}
		process.MapsSeed = process.MapsSeed || m.Perms.Shared && strings.HasSuffix(m.Pathname, workload.SeedFile)
	}
	uses := slices.SortedFunc(maps.Keys(known.records), func(a, b Use) int { return cmp.Compare(fmt.Sprint(a), fmt.Sprint(b)) })
	if program, err := elf.Open(of.file("exe")); err == nil {
		process.IsGo, process.Untraced = program.Section(".go.buildinfo") != nil, program.Class != elf.ELFCLASS64
		process.IsRust = slices.ContainsFunc(uses, func(use Use) bool { return use.Flags&unix.GRND_INSECURE != 0 }) && isRust(program)
		program.Close()
	}
	arguments, _ := os.ReadFile(of.file("cmdline"))
	environment, _ := os.ReadFile(of.file("environ"))
	title := append([]byte(process.Name+"\x00"), arguments...)
	for variable := range bytes.SplitSeq(environment, []byte{0}) {
		// A server may have written its title here, which is no name to show.
		if name, _, ok := bytes.Cut(variable, []byte("=")); !ok || bytes.ContainsAny(name, " /") {
			title = append(append(title, variable...), 0)
		} else if fields := r.TextFields(variable, scan.ForFile); fields != nil {
			process.Environment[string(name)] = fields
		}
	}
	process.Arguments = r.TextFields(bytes.ReplaceAll(title, []byte{0}, []byte(" ")), scan.ForFile)

	var records []record
	for _, use := range uses {
		entry := known.records[use]
		process.Readings, records = append(process.Readings, Reading{Use: use, Before: entry.before, After: entry.after}), append(records, entry)
	}
	// Without repair, a clone shows only whether the state of an old process moves by itself.
	if r.SearchMemory || !past || len(records) > 0 {
		r.readMemory(of, &process, records, slices.Concat(arguments, environment))
	}
	_, err := os.Readlink(of.file("exe"))
	return process, err == nil
}

// isRust looks for the paths that Rust's standard library names when it panics.
func isRust(program *elf.File) bool {
	section := program.Section(".rodata")
	if section == nil || section.Size > 64<<20 {
		return false
	}
	content, _ := section.Data()
	return bytes.Contains(content, []byte("library/std/src/"))
}
