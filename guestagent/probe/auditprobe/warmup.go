package auditprobe

import (
	"errors"
	"maps"
	"os"
	"os/exec"

	"golang.org/x/sys/unix"

	"github.com/clonecheck/clonecheck/internal/scan"
)

// WarmUp is one run of a warm-up or a check before the snapshot.
type WarmUp struct {
	Command string
	Shell   scan.Shell
}

// Attempt is how a WarmUp went.
type Attempt struct {
	// Error has none of the command's text. Said is the start of its standard error, which may hold a secret.
	Error, Said string
	// Hopeless says that it cannot be run, or took all its time, so that waiting for a service would not help.
	Hopeless bool
}

// WarmUp runs a command in the workload's root. The calling thread must be locked, and must end afterwards.
func (t *Tracer) WarmUp(w WarmUp) (Attempt, error) {
	if err := enterRoot(); err != nil {
		return Attempt{}, err
	}
	before := t.now()
	attempt := try(w.Shell, w.Command)
	t.mu.Lock()
	defer t.mu.Unlock()
	if attempt.Error == "" {
		delete(t.cold, w.Command)
		if t.warmFrom == 0 {
			t.warmFrom = before + 1
		}
	} else {
		t.cold[w.Command] = true
	}
	return attempt, nil
}

func try(shell scan.Shell, command string) Attempt {
	run := shell.Run(command)
	// ErrWaitDelay says that it succeeded, and has left a process that holds its output.
	if run.Err == nil || errors.Is(run.Err, exec.ErrWaitDelay) {
		return Attempt{}
	}
	var exit *exec.ExitError
	hopeless := !errors.As(run.Err, &exit) || exit.ExitCode() == cannotExecute || exit.ExitCode() == notFound
	return Attempt{Error: run.Err.Error(), Said: string(run.Said), Hopeless: hopeless}
}

// enterRoot gives the calling thread the root directory of PID 1.
func enterRoot() error {
	if err := unix.Unshare(unix.CLONE_FS); err != nil {
		return os.NewSyscallError("unshare", err)
	}
	return os.NewSyscallError("chroot", errors.Join(unix.Chroot("/proc/1/root"), unix.Chdir("/")))
}

// runCommands samples each check in a clone, and then runs each warm-up. The source has had one run of each, so
// it counts what the processes read during one run of each here.
func (t *Tracer) runCommands(r *reader, report *Report) {
	shell := scan.Shell{Env: r.Env, Dir: r.Dir, Patience: r.Patience}
	var firsts []scan.Run
	t.countAgain(report.Processes, func() {
		for _, command := range r.Commands {
			firsts = append(firsts, shell.Run(command))
		}
	})
	for i, command := range r.Commands {
		report.Outputs = append(report.Outputs, r.Sample(shell, command, firsts[i]))
	}
	shell.Patience = r.WarmUpPatience
	t.countAgain(report.Processes, func() {
		for _, command := range r.WarmUps {
			report.WarmUps = append(report.WarmUps, try(shell, command))
		}
	})
}

// countAgain adds what each process reads during work to its readings.
func (t *Tracer) countAgain(processes []Process, work func()) {
	records := func() (all []map[Use]record) {
		t.mu.Lock()
		defer t.mu.Unlock()
		all = make([]map[Use]record, len(processes))
		for i, process := range processes {
			if known := t.tasks[process.PID]; known != nil {
				all[i] = maps.Clone(known.records)
			}
		}
		return all
	}
	before := records()
	work()
	for i, after := range records() {
		for use, entry := range after {
			if count := entry.after - before[i][use].after; count > 0 {
				processes[i].Readings = append(processes[i].Readings, Reading{Use: use, Again: count})
			}
		}
	}
}
