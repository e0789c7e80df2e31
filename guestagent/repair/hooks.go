package repair

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/clonecheck/clonecheck/guestagent/protocol"
)

// EventKind says when a hook is called.
type EventKind string

// The kinds of event.
const (
	// PreSnapshot comes before the workload is frozen. Hooks run in reverse order.
	PreSnapshot EventKind = "pre-snapshot"
	// PostRestore is the last step of a clone's repair. The workload is still frozen.
	PostRestore EventKind = "post-restore"
	// PostResume undoes PreSnapshot in a source that carries on. The workload runs again.
	PostResume EventKind = "post-resume"
)

// Event is what a hook is told. Generation and Identity are set for PostRestore.
type Event struct {
	Kind       EventKind
	Generation protocol.Generation
	Identity   protocol.Identity
}

// Hook repairs state of the guest's own. An error fails the snapshot or the restore.
type Hook func(ctx context.Context, event Event) error

// RunHooks calls hooks in the order for the event, and stops at the first error.
func RunHooks(ctx context.Context, hooks []Hook, event Event) error {
	order := slices.All(hooks)
	if event.Kind == PreSnapshot {
		order = slices.Backward(hooks)
	}
	for _, hook := range order {
		if err := hook(ctx, event); err != nil {
			return err
		}
	}
	return nil
}

// DirectoryHook runs the programs in dir, by name, with the event's kind as their argument. It reads dir
// at each event, and a missing dir holds no hooks.
func DirectoryHook(dir string) Hook {
	return func(ctx context.Context, event Event) error {
		entries, err := os.ReadDir(dir)
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
		var programs []Hook
		for _, entry := range entries {
			if !entry.IsDir() && !strings.HasPrefix(entry.Name(), ".") {
				programs = append(programs, programHook(filepath.Join(dir, entry.Name())))
			}
		}
		return RunHooks(ctx, programs, event)
	}
}

// programHook fails for a file that cannot be executed: to pass over it would leave state unrepaired.
func programHook(path string) Hook {
	return func(ctx context.Context, event Event) error {
		cmd := exec.CommandContext(ctx, path, string(event.Kind))
		cmd.Env = os.Environ()
		if event.Kind == PostRestore {
			cmd.Env = append(cmd.Env,
				"CLONECHECK_GENERATION="+event.Generation.String(),
				"CLONECHECK_HOSTNAME="+event.Identity.Hostname,
				"CLONECHECK_MACHINE_ID="+event.Identity.MachineID,
				"CLONECHECK_BOOT_ID="+event.Identity.BootID)
		}
		cmd.Stdout, cmd.Stderr = os.Stdout, os.Stderr
		// A script's children go with it when the host gives up.
		cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
		cmd.Cancel = func() error { return syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL) }
		cmd.WaitDelay = time.Second
		if err := cmd.Run(); err != nil {
			return fmt.Errorf("%s hook %s: %w", event.Kind, path, errors.Join(err, context.Cause(ctx)))
		}
		return nil
	}
}
