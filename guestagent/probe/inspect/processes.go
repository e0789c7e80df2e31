package inspect

import (
	"bytes"
	"cmp"
	"debug/elf"
	"encoding/hex"
	"fmt"
	"maps"
	"os"
	"path"
	"slices"
	"strings"
	"time"

	"github.com/prometheus/procfs"

	"github.com/clonecheck/clonecheck/guestagent/internal/seccomp"
	"github.com/clonecheck/clonecheck/guestagent/workload"
)

// maxRecords bounds the tracer's memory.
const maxRecords = 200_000

// Use is one way in which a process read a source.
type Use struct {
	Source Source
	// Library is the name of the file whose code asked. InLibc says that it asked through more than a wrapper.
	Library string
	InLibc  bool
	// Size is in bytes, or zero if it is unknown. Flags are those of getrandom.
	Size, Flags int
	// First says that nothing was drawn earlier since the exec.
	First bool
	// Through names the child that read it and wrote to a pipe, if the process itself did not read it.
	Through string
}

// Reading is a use, with how often it came on each side of the boundary.
type Reading struct {
	Use
	Before, After int
	// Held says that a value from before the boundary is in the process's memory.
	Held bool
}

// Process is one that has lived since before the boundary.
type Process struct {
	PID int
	// Name is the kernel's, Program the path of its executable, and Libraries the names of its other code.
	Name, Program string
	Libraries     []string
	IsGo          bool
	// MapsSeed says that it sees the agent's seed change without a call.
	MapsSeed bool
	Readings []Reading
	// Environment has the fields of each variable.
	Environment map[string][]Field
}

type recordKey struct {
	processID
	family family
	use    Use
}

type record struct {
	name string
	// at is the time of the first use, in the unit of processID.start.
	at            uint64
	before, after int
	// values has the first and the last from before the boundary.
	values [2][]byte
	// ancestors is set, nearest first, for a process that wrote to a pipe of theirs.
	ancestors []processID
}

func (t *Tracer) isOwn(of thread) bool {
	program, err := os.Stat(of.file("exe"))
	return err == nil && os.SameFile(program, t.own)
}

func (t *Tracer) record(call *seccomp.Call, use Use, value []byte) {
	caller := thread(call.TID)
	if t.isOwn(caller) {
		return
	}
	process, ok := caller.status()
	if !ok {
		return
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	if !t.isOld(process) {
		return
	}
	use.Library, use.InLibc = caller.caller(call.IP)
	if use.Source == Getrandom {
		use.First, t.families[process.family] = !t.families[process.family], true
	}
	key := recordKey{process.processID, process.family, use}
	entry := t.records[key]
	if entry == nil {
		if len(t.records) == maxRecords {
			t.overflowed = true
			return
		}
		entry = &record{name: process.name, at: uint64(sinceBoot() / (10 * time.Millisecond)), ancestors: pipedTo(process)}
		entry.values[0], t.records[key] = value, entry
	}
	if t.old != nil {
		entry.after++
	} else {
		entry.before, entry.values[1] = entry.before+1, value
	}
}

// pipedTo lists the ancestors of a process whose output is a pipe, as that of $(...) is.
func pipedTo(process status) (ancestors []processID) {
	if output, _ := os.Readlink(thread(process.pid).file("fd/1")); !strings.HasPrefix(output, "pipe:") {
		return nil
	}
	for range 3 {
		parent, ok := thread(process.parent).status()
		if !ok {
			break
		}
		process, ancestors = parent, append(ancestors, parent.processID)
	}
	return ancestors
}

func (t *Tracer) living() (found []status, err error) {
	all, err := procfs.AllProcs()
	for _, process := range all {
		if s, ok := thread(process.PID).status(); ok && !t.isOwn(thread(s.pid)) {
			found = append(found, s)
		}
	}
	slices.SortFunc(found, func(a, b status) int { return cmp.Compare(a.pid, b.pid) })
	return found, err
}

// MarkBoundary says that the snapshot comes next.
func (t *Tracer) MarkBoundary() error {
	living, err := t.living()
	t.mu.Lock()
	defer t.mu.Unlock()
	t.old = map[processID]family{}
	for _, process := range living {
		t.old[process.processID] = process.family
	}
	return err
}

// isOld is false for a process that has started, or executed a program, since the boundary. The caller holds mu.
func (t *Tracer) isOld(process status) bool {
	return t.old == nil || t.old[process.processID] == process.family
}

// holding is a reading with the values to look for.
type holding struct {
	Reading
	values [][]byte
}

// holdings gives each record to the living processes that may have what it read.
func (t *Tracer) holdings(living []status) (map[processID]map[Use]*holding, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.overflowed {
		return nil, fmt.Errorf("processes read randomness in more than %d ways before the snapshot; capture sooner", maxRecords)
	}
	held := map[processID]map[Use]*holding{}
	for _, process := range living {
		if t.isOld(process) {
			held[process.processID] = map[Use]*holding{}
		}
	}
	give := func(to processID, use Use, from *record, after int) {
		if held[to] == nil {
			return
		}
		h := cmp.Or(held[to][use], &holding{Reading: Reading{Use: use}})
		h.Before, h.After, held[to][use] = h.Before+from.before, h.After+after, h
		if from.before > 0 && len(h.values) < 8 {
			h.values = append(h.values, from.values[:]...)
		}
	}
	for key, entry := range t.records {
		for _, process := range living {
			// A fork has its parent's memory, and a daemon's parent has gone.
			if process.family == key.family && process.processID == key.processID {
				give(process.processID, key.use, entry, entry.after)
			} else if process.family == key.family && entry.at <= process.start {
				give(process.processID, key.use, entry, 0)
			}
		}
		heir := slices.IndexFunc(entry.ancestors, func(id processID) bool { return held[id] != nil })
		if heir >= 0 && held[key.processID] == nil {
			key.use.Through = entry.name
			give(entry.ancestors[heir], key.use, entry, 0)
		}
	}
	return held, nil
}

func (t *Tracer) processes(r *reader) (processes []Process, err error) {
	living, err := t.living()
	if err != nil {
		return nil, err
	}
	held, err := t.holdings(living)
	for _, s := range living {
		if uses := held[s.processID]; uses != nil {
			process := r.describe(s)
			process.Readings = r.readings(thread(s.pid), uses)
			processes = append(processes, process)
		}
	}
	return processes, err
}

func (r *reader) readings(of thread, uses map[Use]*holding) (readings []Reading) {
	var needles [][]byte
	var owners []int
	for _, h := range slices.SortedFunc(maps.Values(uses), func(a, b *holding) int { return strings.Compare(fmt.Sprint(a.Use), fmt.Sprint(b.Use)) }) {
		for _, value := range slices.CompactFunc(h.values, bytes.Equal) {
			for _, needle := range spellings(h.Source, value) {
				needles, owners = append(needles, needle), append(owners, len(readings))
			}
		}
		readings = append(readings, h.Reading)
	}
	if r.SearchMemory && len(needles) > 0 {
		for i, found := range of.search(needles) {
			readings[owners[i]].Held = readings[owners[i]].Held || found
		}
	}
	return readings
}

// spellings returns a value as bytes and in hex, unless it is so short that it may be found by chance.
func spellings(source Source, value []byte) [][]byte {
	switch {
	case len(value) < 12:
		return nil
	case source == Getrandom || source == Device:
		return [][]byte{value, hex.AppendEncode(nil, value)}
	}
	if raw, err := hex.AppendDecode(nil, bytes.ReplaceAll(value, []byte("-"), nil)); err == nil {
		return [][]byte{value, raw}
	}
	return [][]byte{value}
}

func (r *reader) describe(s status) Process {
	of := thread(s.pid)
	process := Process{PID: s.pid, Name: s.name, Environment: map[string][]Field{}}
	process.Program, _ = os.Readlink(of.file("exe"))
	for _, m := range of.mappings() {
		if m.Perms.Execute && path.IsAbs(m.Pathname) {
			process.Libraries = append(process.Libraries, path.Base(m.Pathname))
		}
		process.MapsSeed = process.MapsSeed || m.Perms.Shared && strings.HasSuffix(m.Pathname, workload.SeedFile)
	}
	if program, err := elf.Open(of.file("exe")); err == nil {
		process.IsGo = program.Section(".go.buildinfo") != nil
		program.Close()
	}
	environment, _ := os.ReadFile(of.file("environ"))
	for variable := range bytes.SplitSeq(environment, []byte{0}) {
		// A server may have written its title here, which is no name to show.
		if name, value, ok := bytes.Cut(variable, []byte("=")); ok && !bytes.ContainsAny(name, " /") {
			if fields := r.textFields(append([]byte("="), value...), inFile); fields != nil {
				process.Environment[string(name)] = fields
			}
		}
	}
	return process
}
