package auditprobe

import (
	"cmp"
	"fmt"
	"maps"
	"slices"

	"golang.org/x/sys/unix"
)

// Death is a process that failed before the boundary, and whose command neither succeeded nor lived on afterwards.
type Death struct {
	// Command is as in a Process.
	Name, Program, Command string
	// How is such as "exited with status 1".
	How string
	// Detached says that nothing waited for it as for a command: it was a job, a service, an orphan or a group's leader.
	Detached bool
	// Stopped says that it was asked to end, by a signal that is no fault and not SIGKILL.
	Stopped bool
}

// A shell exits with these if it cannot run a program.
const cannotExecute, notFound = 126, 127

// invocation tells apart the runs of one interpreter.
type invocation struct{ name, command string }

type death struct {
	Death
	order  int
	forked bool
	task   *task
}

// noteEnd keeps the last failure of each command. The caller holds mu.
func (t *Tracer) noteEnd(process *task, last status) {
	parent := process.parent
	// The agent reports the end of its workload and of its hooks.
	if process.own || parent == nil || parent.own {
		return
	}
	key := invocation{process.name, process.command}
	d := death{Death: Death{Name: cmp.Or(last.name, process.name), Program: process.program}, order: t.order, forked: process.forked}
	d.Detached = process.background && !process.forked || parent.pid == 1 ||
		last.pid != 0 && (last.group == last.pid || last.parent != parent.pid)
	switch how := last.exit; {
	case last.pid == 0 && !d.Detached:
		return
	case last.pid == 0:
		// Its parent ignores SIGCHLD, so it left no zombie.
		d.How, d.Detached = "ended, and left no status", false
	case how == 0:
		if !process.forked {
			delete(t.deaths, key)
		}
		return
	case how.Signaled():
		d.How = "was killed by " + cmp.Or(unix.SignalName(how.Signal()), fmt.Sprint("signal ", int(how.Signal())))
		d.Stopped = !slices.Contains([]unix.Signal{unix.SIGSEGV, unix.SIGBUS, unix.SIGILL, unix.SIGFPE, unix.SIGABRT, unix.SIGSYS, unix.SIGTRAP, unix.SIGKILL}, how.Signal())
	case process.forked && process.isJob(last) && (how.ExitStatus() == cannotExecute || how.ExitStatus() == notFound):
		d.How, d.Detached, d.forked = fmt.Sprintf("exited with status %d, as a job does whose program cannot be run", how.ExitStatus()), true, false
	default:
		d.How = fmt.Sprintf("exited with status %d", how.ExitStatus())
	}
	// The exit status of a warm-up speaks for the commands in it.
	if d.Detached || !process.commanded {
		d.task = process
		t.deaths[key] = d
	}
}

// unreplaced lists the deaths that no living process makes up for. The caller holds mu.
func (t *Tracer) unreplaced() (deaths []Death) {
	for _, process := range t.tasks {
		key := invocation{process.name, process.command}
		// A server outlives its workers, and a supervisor starts it again.
		if d, died := t.deaths[key]; died && (d.forked || !process.forked && process.order > d.order) {
			delete(t.deaths, key)
		}
	}
	for d := range maps.Values(t.deaths) {
		if d.Detached {
			d.Command = d.task.commandLine()
		}
		deaths = append(deaths, d.Death)
	}
	slices.SortFunc(deaths, func(a, b Death) int { return cmp.Compare(fmt.Sprint(a), fmt.Sprint(b)) })
	return slices.Compact(deaths)
}
