package external

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"slices"
	"sync"
	"syscall"
	"time"

	"github.com/clonecheck/clonecheck/guestagent/protocol"
	"github.com/clonecheck/clonecheck/harness/adapter"
	"github.com/clonecheck/clonecheck/harness/internal/rundelay"
)

const defaultTimeout = time.Minute

// The phases have the in-tree VMM's names, so that timelines can be compared.
const (
	phaseCreate  = "create"
	phaseLoad    = "load"
	phaseStart   = "start"
	phaseRepair  = "repair"
	phaseCommit  = "commit"
	phasePrepare = "prepare"
	phaseQuiesce = "quiesce"
	phaseCapture = "capture"
	phaseThaw    = "thaw"
	phaseRun     = "run"
)

// vm is a process under the name that the harness gave it.
type vm struct {
	// life ends when the VM is destroyed, and with it the operation in progress.
	life context.Context
	end  context.CancelFunc
	// settingsPath is the user's --vmm-config, or empty.
	settingsPath string

	// opMu is held for a whole operation, and guards the fields up to mu.
	opMu   sync.Mutex
	began  time.Time
	driver Driver
	agent  protocol.Host
	hold   protocol.Hold
	origin origin
	paused bool
	// disk is the path of the VM's image, or empty.
	disk string

	mu      sync.Mutex
	process *Process
	record  adapter.Status
}

func newVM(settingsPath string) *vm {
	v := &vm{settingsPath: settingsPath, record: adapter.Status{State: adapter.Busy}}
	v.life, v.end = context.WithCancel(context.Background())
	return v
}

func (v *vm) locked(change func()) {
	v.mu.Lock()
	defer v.mu.Unlock()
	change()
}

func (v *vm) adopt(process *Process, transport adapter.Transport) {
	v.locked(func() { v.process = process })
	v.hold.Host = &v.agent
	v.agent.Transcript = process.transcript
	v.agent.Dial = func(ctx context.Context) (net.Conn, error) {
		return adapter.DialGuest(ctx, transport, process.Dir, protocol.Port, adapter.AgentSerialSocket)
	}
}

func (v *vm) operate(ctx context.Context, r adapter.Request, operation func(context.Context) error) error {
	v.opMu.Lock()
	defer v.opMu.Unlock()
	if v.life.Err() != nil {
		return fmt.Errorf("VM %q has been destroyed", r.VM)
	}
	timeout := defaultTimeout
	if r.TimeoutMS > 0 {
		timeout = time.Duration(r.TimeoutMS) * time.Millisecond
	}
	ctx, cancel := context.WithTimeoutCause(ctx, timeout, rundelay.TimeoutError(timeout))
	defer cancel()
	defer context.AfterFunc(v.life, cancel)()
	v.began = time.Now()
	v.locked(func() { v.record.State, v.record.Phases = adapter.Busy, nil })

	err := operation(ctx)
	// A connection that ended at a later boundary would make an idle guest send, which hides a lost interrupt. Its host
	// port would also be the first, which some VMMs use again for the clone's agent.
	v.agent.Close()

	state := adapter.Running
	if v.driver == nil {
		state = adapter.Stopped
	} else if v.paused {
		state = adapter.Paused
	}
	v.locked(func() { v.record.State = state })
	return err
}

func (v *vm) elapsed() time.Duration { return time.Since(v.began) }

// phase runs and times one step, whose failure is the VMM's or its guest's.
func (v *vm) phase(ctx context.Context, name string, step func(context.Context) error) error {
	return v.phaseSince(ctx, name, v.elapsed(), step)
}

func (v *vm) phaseSince(ctx context.Context, name string, began time.Duration, step func(context.Context) error) error {
	watched, release := v.process.watch(ctx)
	defer release()
	err := step(watched)
	if err == nil {
		phase := adapter.Phase{Name: name, StartUS: began.Microseconds(), DurationUS: (v.elapsed() - began).Microseconds()}
		v.locked(func() { v.record.Phases = append(v.record.Phases, phase) })
		return nil
	}
	if errors.Is(err, errUnknownSetting) {
		return err
	}
	failure := &adapter.Error{
		Message: fmt.Sprintf("phase %s: %v", name, err), Cause: adapter.CauseBackend, Phase: name, WorkloadMayHaveRun: name == phaseCommit,
	}
	switch ending := v.process.ending(exitTimeout(err)); {
	case ending != "":
		failure.Message += "; " + ending
	case errors.Is(ctx.Err(), context.DeadlineExceeded):
		failure.Cause = adapter.CauseDeadline
	case ctx.Err() != nil:
		failure.Cause = adapter.CauseCancelled
	case slices.Contains([]string{phaseRepair, phaseCommit, phasePrepare, phaseThaw, phaseRun}, name):
		failure.Cause = adapter.CauseGuest
	}
	// Only the VMM can judge some settings, and it may answer them with an exit, a refusal or a hang.
	if v.settingsPath != "" && failure.Cause != adapter.CauseCancelled {
		failure.Message += "; check the settings in --vmm-config " + v.settingsPath
	}
	return failure
}

// exitTimeout is how long to wait for a VMM's exit after a step's failure. One that has hung up may still have to log why.
func exitTimeout(err error) time.Duration {
	for _, hangUp := range []error{io.EOF, io.ErrUnexpectedEOF, syscall.ECONNRESET, syscall.EPIPE} {
		if errors.Is(err, hangUp) {
			return 3 * time.Second
		}
	}
	return 200 * time.Millisecond
}

func (v *vm) Status() (status adapter.Status) {
	var process *Process
	v.locked(func() { status, process = v.record, v.process })
	if status.State == adapter.Running || status.State == adapter.Paused {
		if ending := process.ending(0); ending != "" {
			status.State, status.Error = adapter.Stopped, &adapter.Error{Message: ending, Cause: adapter.CauseBackend, Phase: phaseRun}
		} else if failure := context.Cause(process.pages.failed); failure != nil {
			status.Error = &adapter.Error{Message: failure.Error(), Cause: adapter.CauseBackend, Phase: phaseRun}
		}
		status.PageServerPID = process.pages.pid()
	}
	return status
}

// stop ends the process. Precondition: opMu is held.
func (v *vm) stop(reason error) {
	v.agent.Close()
	if v.process != nil {
		v.process.stop()
	}
	if v.driver != nil {
		v.driver.Close()
		v.driver = nil
	}
	failure, _ := errors.AsType[*adapter.Error](reason)
	v.locked(func() { v.record.Error = failure })
}

func (v *vm) Destroy() error {
	v.end()
	v.opMu.Lock()
	defer v.opMu.Unlock()
	v.stop(nil)
	return nil
}

func (v *vm) pause(ctx context.Context) error {
	if v.paused {
		return nil
	}
	err := v.phase(ctx, phaseQuiesce, v.driver.Pause)
	v.paused = err == nil
	return err
}

func (v *vm) resume(ctx context.Context) error {
	if v.paused {
		if err := v.phase(ctx, phaseStart, v.driver.Resume); err != nil {
			return err
		}
		v.paused = false
	}
	if v.hold.Transaction == "" {
		return nil
	}
	return v.phase(ctx, phaseThaw, v.hold.Resume)
}
