package harness

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/clonecheck/clonecheck/harness/adapter"
	"github.com/clonecheck/clonecheck/harness/internal/exit"
	"github.com/clonecheck/clonecheck/harness/internal/rundelay"
	"github.com/clonecheck/clonecheck/harness/observer"
	"github.com/clonecheck/clonecheck/harness/platform"
)

// Session runs cases one after another, on the host of the VMM.
type Session struct {
	// Adapter is the command that starts the adapter, or the single word "unix:PATH" to attach to one.
	Adapter []string
	// Mode is one of the target's Description.Modes, or empty. Each boot, snapshot and restore asks for it.
	Mode  string
	Guest Guest
	// Requirements give their harm to each check that names none.
	Requirements []Requirement
	// Dir is an existing scratch directory with a short path, for the session alone.
	Dir string
	// Self is the command that starts a program with the role observer.Role. Without it, no case can observe.
	Self     []string
	Observer ObserverMode
	// Tamper, if set, keeps the adapter under an observer that gives its VMM that fault.
	Tamper observer.Tamper
	// SecondHosts are those on which the caller can run the second half of a case; see Case.Moved.
	SecondHosts []platform.Difference

	target      *targetProcess
	description adapter.Description
	load        *loadWatch
	// shared holds what Shared has built, and failures how its other builds ended.
	shared   map[string]any
	failures map[string]*setUpFailure
}

// Describe starts the adapter if it does not run, and returns its description.
func (s *Session) Describe(ctx context.Context) (adapter.Description, error) {
	if s.target != nil {
		return s.description, nil
	}
	if s.Tamper != "" {
		return s.startObserved(ctx, observer.Host{})
	}
	return s.start(ctx, s.Adapter, false)
}

func (s *Session) startObserved(ctx context.Context, host observer.Host) (adapter.Description, error) {
	host.Tamper = s.Tamper
	return s.start(ctx, slices.Concat(s.Self, observer.Args(host, s.Adapter)), true)
}

func (s *Session) start(ctx context.Context, command []string, observed bool) (adapter.Description, error) {
	if s.load == nil {
		meter := rundelay.Host
		if !platform.Local().Has(platform.SingleCPU) {
			meter = rundelay.Descendants(meter)
		}
		s.load = newLoadWatch(meter)
	}
	started := time.Now()
	target, err := startTarget(ctx, command, s.Dir, observed)
	if err != nil {
		return adapter.Description{}, err
	}
	ctx, cancel := rundelay.Host.WithTimeout(ctx, platform.Local().Scale(operationTimeout), nil)
	defer cancel()
	if s.description, err = target.client.DescribeMode(ctx, s.Mode); err != nil {
		target.stop()
		if observed && target.process.ExitCode() == int(exit.Unavailable) {
			err = exit.Unavailable.Wrap(err) // The host forbids tracing.
		}
		return adapter.Description{}, fmt.Errorf("%w%s", err, target.lastWords())
	}
	s.target, target.startup = target, time.Since(started)
	if s.description.Unavailable == "" {
		s.description.Unavailable = target.checkKVM(s.description)
	}
	return s.description, nil
}

// Platform returns the platform on which the target's guests run.
func (s *Session) Platform() platform.Platform {
	return platform.Local().ForBackend(s.description.Backend)
}

// StopTarget ends the adapter. The next case starts it again, and finds the shared values still there.
func (s *Session) StopTarget() {
	if s.target != nil {
		s.target.stop()
		s.target = nil
	}
}

// ForgetShared drops the shared values, so that cases build them afresh.
func (s *Session) ForgetShared() error {
	s.shared, s.failures = nil, nil
	return os.RemoveAll(s.sharedDir())
}

func (s *Session) sharedDir() string { return filepath.Join(s.Dir, "shared") }
