package auditprobe

import (
	"cmp"
	"encoding/binary"
	"maps"
	"os"
	"path"
	"slices"

	"golang.org/x/sys/unix"
)

// task is what the tracer knows of one process.
type task struct {
	pid, threads int
	parent       *task
	// order counts the forks and execs up to its own last one.
	order int
	// name and program are from its last exec, or its parent's. command stands for its arguments.
	name, program, command string
	// forked says that it has executed no program, and background that a shell started it with &.
	forked, background bool
	// old says that its memory is from before the boundary. A fork of an old process is old too.
	old, ended bool
	// own is the probe or the agent, and commanded is a warm-up, a check, or what one of those has started.
	own, commanded bool
	// records has what it has read, and what its parent had at the fork.
	records map[Use]record
	// feeds lists the ancestors, nearest first, of one that read while its output was a pipe.
	feeds []*task
}

// follow applies a record of the events. It reads /proc outside the lock, for which a zombie does not wait.
func (t *Tracer) follow(kind uint32, misc uint16, body []byte) {
	word := func(i int) int { return int(binary.LittleEndian.Uint32(body[4*i:])) }
	switch {
	case kind == unix.PERF_RECORD_FORK:
		t.forked(word(0), word(1))
	case kind == unix.PERF_RECORD_COMM && misc&unix.PERF_RECORD_MISC_COMM_EXEC != 0:
		of := thread(word(0))
		program, _ := os.Readlink(of.file("exe"))
		t.executed(word(0), unix.ByteSliceToString(body[8:]), program, t.isOwn(of), of.status())
	case kind == unix.PERF_RECORD_EXIT:
		t.exited(word(0), thread(word(0)).status())
	case kind == unix.PERF_RECORD_LOST:
		t.mu.Lock()
		defer t.mu.Unlock()
		t.lost = true
	}
}

func (t *Tracer) forked(pid, parentPID int) {
	t.mu.Lock()
	defer t.mu.Unlock()
	switch parent := t.tasks[parentPID]; {
	case parent == nil:
		// A thread of the kernel.
	case pid == parentPID:
		parent.threads++
	default:
		child := *parent
		t.order++
		child.pid, child.threads, child.parent, child.order = pid, 1, parent, t.order
		child.forked, child.records, child.feeds = true, maps.Clone(parent.records), nil
		child.commanded = parent.commanded || parentPID == os.Getpid()
		t.tasks[pid] = &child
	}
}

func (t *Tracer) executed(pid int, name, program string, own bool, now status) {
	t.mu.Lock()
	defer t.mu.Unlock()
	process := t.tasks[pid]
	if process == nil {
		process = &task{pid: pid, threads: 1}
		t.tasks[pid] = process
	}
	t.order++
	process.background = process.isJob(now)
	process.name, process.program, process.command, process.own = name, program, "", own
	process.forked, process.old, process.order = false, !t.past, t.order
	// What its own child wrote to a pipe may live on in the arguments and the environment.
	maps.DeleteFunc(process.records, func(use Use, entry record) bool { return use.Through == "" || entry.by != process || t.past })
}

// nameAt is the name of the exec, unless that says nothing: BusyBox starts its applets as /proc/self/exe, and then names them.
func (p *task) nameAt(now status) string {
	if p.name == "exe" || p.name == "busybox" {
		return cmp.Or(now.name, p.name)
	}
	return p.name
}

var shells = []string{"sh", "ash", "bash", "busybox", "dash", "ksh", "mksh", "zsh"}

// isJob knows what a shell starts with & by the signals that it must then ignore.
// https://pubs.opengroup.org/onlinepubs/9799919799/utilities/V3_chap02.html#tag_19_12
func (p *task) isJob(now status) bool {
	const signals = 1<<(unix.SIGINT-1) | 1<<(unix.SIGQUIT-1)
	return now.ignored&signals == signals && slices.Contains(shells, path.Base(p.program))
}

func (t *Tracer) exited(pid int, last status) {
	t.mu.Lock()
	defer t.mu.Unlock()
	process := t.tasks[pid]
	if process == nil {
		return
	}
	// PID 1 was starting threads while they were first counted, and its end is the guest's.
	if process.threads--; process.threads > 0 || pid == 1 {
		return
	}
	delete(t.tasks, pid)
	process.ended = true
	if !t.past {
		t.noteEnd(process, last)
		process.name = cmp.Or(last.name, process.name)
		process.bequeath()
	} else if last.exit != 0 && !process.old && !process.forked && !process.commanded {
		t.failed[process.nameAt(last)] = t.order + 1
	}
	process.records = nil
}

// bequeath gives what a process read to the one that read its output, as a shell does with $(...).
func (p *task) bequeath() {
	at := slices.IndexFunc(p.feeds, func(ancestor *task) bool { return !ancestor.ended })
	if at < 0 || p.feeds[at].own {
		return
	}
	heir := p.feeds[at]
	for use, entry := range p.records {
		if entry.by != p {
			continue
		}
		if use.Through == "" {
			use.Through = p.name
		}
		heir.put(use, heir.records[use].join(entry, heir))
	}
	if heir.feeds == nil {
		heir.feeds = p.feeds[at+1:]
	}
}

func (p *task) put(use Use, entry record) {
	if p.records == nil {
		p.records = map[Use]record{}
	}
	p.records[use] = entry
}
