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
	"sync/atomic"
	"syscall"
	"time"

	"github.com/clonecheck/clonecheck/guestagent/protocol"
)

// HookVariable has a hook's own path in its environment, where it outlasts an exec.
const HookVariable = "CLONECHECK_HOOK"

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
		if target, linkErr := os.Readlink(dir); err != nil && linkErr == nil {
			return fmt.Errorf("%s is a link to %s, which does not exist", dir, target)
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
		cmd.Env = append(os.Environ(), HookVariable+"="+path)
		if event.Kind == PostRestore {
			cmd.Env = append(cmd.Env,
				"CLONECHECK_GENERATION="+event.Generation.String(),
				"CLONECHECK_HOSTNAME="+event.Identity.Hostname,
				"CLONECHECK_MACHINE_ID="+event.Identity.MachineID,
				"CLONECHECK_BOOT_ID="+event.Identity.BootID)
		}
		complaints, lastWords, err := relayErrors()
		if err != nil {
			return err
		}
		cmd.Stdout, cmd.Stderr = os.Stdout, complaints
		// A script's children go with it when the host gives up.
		cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
		cmd.Cancel = func() error { return syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL) }
		cmd.WaitDelay = time.Second
		err = cmd.Run()
		complaints.Close()
		if err == nil {
			return nil
		}
		if ctx.Err() != nil {
			err = context.Cause(ctx)
		} else if cause := whyUnfit(path); cause != "" {
			err = fmt.Errorf("%s (%w)", cause, err)
		}
		if said := lastWords(); said != "" {
			err = fmt.Errorf("%w; its standard error ends with %q", err, said)
		}
		return fmt.Errorf("%s hook %s: %w", event.Kind, path, err)
	}
}

// relayErrors returns a file whose content goes on to standard error, for as long as any process has it open: a
// hook may start a daemon. LastWords returns the end of that content, once the file has been closed.
func relayErrors() (file *os.File, lastWords func() string, err error) {
	relay, file, err := os.Pipe()
	if err != nil {
		return nil, nil, err
	}
	const kept = 240
	var last atomic.Pointer[[]byte]
	last.Store(new([]byte))
	drained := make(chan struct{})
	go func() {
		defer close(drained)
		defer relay.Close()
		for part := make([]byte, 4096); ; {
			n, err := relay.Read(part)
			if err != nil {
				return
			}
			text := slices.Concat(*last.Load(), part[:n])
			last.Store(new(text[max(0, len(text)-kept):]))
			_, _ = os.Stderr.Write(part[:n]) // A hook must not fail for the console.
		}
	}()
	return file, func() string {
		select {
		case <-drained:
		case <-time.After(time.Second):
		}
		return strings.TrimSpace(string(*last.Load()))
	}, nil
}
