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

// Event is what a hook is told. Generation, Identity, NICs and Data are set for PostRestore.
type Event struct {
	Kind       EventKind
	Generation protocol.Generation
	Identity   protocol.Identity
	// NICs lack what DHCP has yet to give them.
	NICs []protocol.NIC
	// Data is overwritten after the repair, so copy what is to be kept.
	Data protocol.Data
	// Woken is set for the PostResume of a VM that resumes as itself.
	Woken bool
}

// environment returns the event as a program gets it.
func (e Event) environment() []string {
	if e.Woken {
		return []string{"CLONECHECK_AS_ITSELF=1"}
	}
	if e.Kind != PostRestore {
		return nil
	}
	variables := []string{
		"CLONECHECK_GENERATION=" + e.Generation.String(),
		"CLONECHECK_HOSTNAME=" + e.Identity.Hostname,
		"CLONECHECK_MACHINE_ID=" + e.Identity.MachineID,
		"CLONECHECK_BOOT_ID=" + e.Identity.BootID,
	}
	var names []string
	for i, nic := range e.NICs {
		names = append(names, nic.Name)
		for name, value := range map[string]string{
			"MAC": nic.MAC.String(), "ADDRESSES": words(nic.Addresses), "GATEWAYS": words(nic.Gateways), "DNS": words(nic.DNS),
		} {
			if variables = append(variables, fmt.Sprintf("CLONECHECK_%s_%d=%s", name, i, value)); i == 0 {
				variables = append(variables, fmt.Sprintf("CLONECHECK_%s=%s", name, value))
			}
		}
	}
	return append(variables, "CLONECHECK_NICS="+strings.Join(names, " "))
}

func words[T fmt.Stringer](values []T) string {
	texts := make([]string, len(values))
	for i, value := range values {
		texts[i] = value.String()
	}
	return strings.Join(texts, " ")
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
		var paths []string
		for _, entry := range entries {
			if !entry.IsDir() && !strings.HasPrefix(entry.Name(), ".") {
				paths = append(paths, filepath.Join(dir, entry.Name()))
			}
		}
		if len(paths) == 0 && len(event.Data) > 0 {
			Note(ctx, protocol.StepHooks, dir+" has no program to take the data")
		}
		return runPrograms(ctx, paths, event)
	}
}

func runPrograms(ctx context.Context, paths []string, event Event) (err error) {
	variables := event.environment()
	if len(event.Data) > 0 && len(paths) > 0 {
		dir, remove, failure := layData(event.Data)
		if failure != nil {
			return failure
		}
		defer func() { err = errors.Join(err, remove()) }()
		variables = append(variables, "CLONECHECK_DATA="+dir)
	}
	programs := make([]Hook, len(paths))
	for i, path := range paths {
		programs[i] = programHook(path, variables)
	}
	return RunHooks(ctx, programs, event)
}

// programHook fails for a file that cannot be executed: to pass over it would leave state unrepaired.
func programHook(path string, variables []string) Hook {
	return func(ctx context.Context, event Event) error {
		cmd := exec.CommandContext(ctx, path, string(event.Kind))
		cmd.Env = slices.Concat(os.Environ(), variables, []string{HookVariable + "=" + path})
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
		if said := mask(lastWords(), event.Data); said != "" {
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
