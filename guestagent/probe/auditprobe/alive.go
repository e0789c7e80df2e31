package auditprobe

import (
	"maps"
	"os"
	"slices"
)

// Live is a process of the workload that runs at the end of a reading, and so after the commands.
type Live struct {
	PID, Parent int
	// Name and Program are those of its exec, and Command is as in a Process.
	Name, Program, Command string
	// Old is as in a Process. Worker says that it is a fork of a process that lives.
	Old, Worker bool
	// Warm says that it started during the warm-ups or later.
	Warm bool
}

// alive leaves out a process that is stopped. It also leaves out one that came after the given order, if another of its
// name has failed since then: a supervisor keeps starting a program that keeps crashing.
func (t *Tracer) alive(since int) (live []Live) {
	// The calling thread may have another root directory.
	done := make(chan struct{})
	go func() {
		defer close(done)
		t.events.catchUp()
		t.mu.Lock()
		var tasks []task
		for _, pid := range slices.Sorted(maps.Keys(t.tasks)) {
			p := t.tasks[pid]
			if p.own || p.commanded {
				continue
			}
			process := Live{PID: pid, Old: p.old, Warm: t.warmFrom > 0 && p.order >= t.warmFrom}
			if p.parent != nil {
				process.Parent, process.Worker = p.parent.pid, p.forked && !p.parent.ended
			}
			live, tasks = append(live, process), append(tasks, *p)
		}
		failed := maps.Clone(t.failed)
		t.mu.Unlock()
		for i, p := range tasks {
			live[i].Name = p.nameAt(thread(p.pid).status())
			crashes := p.order > since && !p.forked && failed[live[i].Name] > since
			if of := thread(p.pid).withMemory(); of != 0 && !of.status().stopped && !crashes {
				live[i].Program, _ = os.Readlink(of.file("exe"))
				live[i].Command = p.commandLine()
			}
		}
	}()
	<-done
	return slices.DeleteFunc(live, func(process Live) bool { return process.Program == "" })
}

// now returns the order of the last fork or exec.
func (t *Tracer) now() int {
	t.events.catchUp()
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.order
}
