package auditprobe

import (
	"errors"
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
	t.events.catchUp()
	t.mu.Lock()
	before := t.order
	t.mu.Unlock()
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
