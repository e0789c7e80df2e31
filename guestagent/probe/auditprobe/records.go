package auditprobe

import (
	"bytes"
	"os"
	"slices"
	"strings"

	"github.com/clonecheck/clonecheck/internal/seccomp"
)

// Use is one way in which a process read a source.
type Use struct {
	Source Source
	// Library is the name of the file whose code asked. InLibc says that it asked through more than a wrapper.
	Library string
	InLibc  bool
	// Module is the Python module that asked, and From the user's file that led to it, if that is another.
	Module, From string
	// Size is in bytes, or zero if it is unknown. Flags are those of getrandom.
	Size, Flags int
	// Ordinal is 1, 2 or 3 for the first calls of getrandom since the exec, which a runtime makes for itself.
	Ordinal int
	// Through names the child that read it and wrote to a pipe, if the process itself did not read it.
	Through string
}

const (
	// MaxValues bounds the values of one use that are looked for in memory, on each side of the boundary.
	MaxValues = 256
	// maxUses bounds the uses of a process. Further draws count as of an unknown size.
	maxUses = 1024
)

// record is what a process got by one use. Forks share its slices, so nothing writes to their elements.
type record struct {
	// by is the last process that added to it.
	by            *task
	before, after int
	// old has the first values from before the boundary, and fresh the last of all that came later.
	old, fresh [][]byte
}

func (r record) join(other record, by *task) record {
	r.by, r.before = by, r.before+other.before
	for _, value := range other.old {
		if len(r.old) < MaxValues && !slices.ContainsFunc(r.old, func(known []byte) bool { return bytes.Equal(known, value) }) {
			r.old = append(slices.Clip(r.old), value)
		}
	}
	return r
}

func (t *Tracer) isOwn(of thread) bool {
	program, err := os.Stat(of.file("exe"))
	return err == nil && os.SameFile(program, t.own)
}

// noteCommand reads a process's arguments at its first call. At the exec they are not in place yet.
func (t *Tracer) noteCommand(caller thread) {
	t.events.catchUp()
	t.mu.Lock()
	process := t.tasks[int(caller)]
	unknown := process != nil && process.command == ""
	t.mu.Unlock()
	if unknown {
		arguments, _ := os.ReadFile(caller.file("cmdline"))
		t.mu.Lock()
		defer t.mu.Unlock()
		process.command = "\x00" + string(arguments[:min(len(arguments), 1024)])
	}
}

// record notes a reading. The value is nil if the tracer does not know it.
func (t *Tracer) record(call *seccomp.Call, use Use, value []byte) {
	caller := thread(call.TID)
	pid := caller.leader()
	t.mu.Lock()
	process := t.tasks[pid]
	counts := process != nil && process.old && !process.own
	t.mu.Unlock()
	if !counts {
		return
	}
	maps := caller.mappings()
	use.Library, use.InLibc = caller.caller(maps, call.IP)
	use.Module, use.From = caller.modules(maps)
	feeds := process.pipedTo()

	t.mu.Lock()
	defer t.mu.Unlock()
	if use.Source == Getrandom {
		draws := 0
		for earlier, entry := range process.records {
			if earlier.Source == Getrandom && earlier.Through == "" {
				draws += entry.before + entry.after
			}
		}
		if draws < 3 {
			use.Ordinal = draws + 1
		}
	}
	if _, known := process.records[use]; !known && len(process.records) >= maxUses {
		use.Size, use.Module, use.From = 0, "", ""
	}
	entry := process.records[use]
	if t.past {
		entry.after++
		if value != nil {
			entry.fresh = append(slices.Clip(entry.fresh[max(0, len(entry.fresh)-MaxValues+1):]), value)
		}
	} else {
		reading := record{before: 1}
		if value != nil {
			reading.old = [][]byte{value}
		}
		entry = entry.join(reading, process)
	}
	process.put(use, entry)
	if process.feeds == nil {
		process.feeds = feeds
	}
}

// pipedTo lists the ancestors up to the first whose output is no pipe. A task's pid and parent never change.
func (p *task) pipedTo() (ancestors []*task) {
	for ; p.parent != nil; p = p.parent {
		if output, _ := os.Readlink(thread(p.pid).file("fd/1")); !strings.HasPrefix(output, "pipe:") {
			break
		}
		ancestors = append(ancestors, p.parent)
	}
	return ancestors
}

// MarkBoundary says that the snapshot comes next.
func (t *Tracer) MarkBoundary() {
	t.events.catchUp()
	t.mu.Lock()
	defer t.mu.Unlock()
	t.past, t.died = true, t.unreplaced()
}
