package vmm

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/clonecheck/clonecheck/guestagent/protocol"
	"github.com/clonecheck/clonecheck/vmm/backend"
)

// Phase is one step of a lifecycle operation.
type Phase string

// The phases of a restore, in order. A boot and a resume use some of them.
const (
	PhaseValidate Phase = "validate"
	PhaseDraw     Phase = "draw"
	PhaseCreate   Phase = "create"
	PhaseLoad     Phase = "load"
	PhaseClocks   Phase = "clocks"
	PhaseTimers   Phase = "timers"
	PhasePublish  Phase = "publish"
	PhaseStart    Phase = "start"
	PhaseRepair   Phase = "repair"
	PhaseCommit   Phase = "commit"
)

// The phases of a snapshot, and of the rest of a machine's life.
const (
	PhasePrepare Phase = "prepare"
	PhaseQuiesce Phase = "quiesce"
	PhaseCapture Phase = "capture"
	PhaseThaw    Phase = "thaw"
	PhaseRun     Phase = "run"
)

// Cause classifies an Error for programs.
type Cause string

// The causes.
const (
	CauseRequest          Cause = "request"
	CauseSnapshot         Cause = "snapshot"
	CauseCPU              Cause = "cpu"
	CauseBackendState     Cause = "backend-state"
	CauseTopology         Cause = "topology"
	CauseVPTarget         Cause = "vp-target"
	CauseCapability       Cause = "capability"
	CauseGenerationSource Cause = "generation-source"
	CauseEntropySource    Cause = "entropy-source"
	CauseClock            Cause = "clock"
	CauseBackend          Cause = "backend"
	CauseStorage          Cause = "storage"
	CauseGuest            Cause = "guest"
	CauseRepairStep       Cause = "repair-step"
	CauseAcknowledgement  Cause = "acknowledgement"
	CauseDeadline         Cause = "deadline"
	CauseCancelled        Cause = "cancelled"
)

// NoVP is Error.VP for a failure that concerns no one VP.
const NoVP = -1

// Error is the failure of a lifecycle operation.
type Error struct {
	Phase Phase
	VP    int
	Cause Cause
	Err   error
	// Refused says that a restore ended before any VP executed an instruction.
	Refused bool
	// WorkloadMayHaveRun says that a restore failed after the commit was sent.
	WorkloadMayHaveRun bool
	// Undo is the failure of the clean-up that followed.
	Undo error
}

func (e *Error) Error() string {
	var text strings.Builder
	if e.Refused {
		text.WriteString("refused in ")
	}
	fmt.Fprintf(&text, "phase %s", e.Phase)
	if e.VP != NoVP {
		fmt.Fprintf(&text, ", VP %d", e.VP)
	}
	fmt.Fprintf(&text, ": %v", e.Err)
	if e.WorkloadMayHaveRun {
		text.WriteString(" (the workload may have run)")
	}
	if e.Undo != nil {
		fmt.Fprintf(&text, "; undoing that failed too: %v", e.Undo)
	}
	return text.String()
}

// Unwrap returns the first failure and the undo's.
func (e *Error) Unwrap() []error {
	if e.Undo == nil {
		return []error{e.Err}
	}
	return []error{e.Err, e.Undo}
}

// because classifies err, which may be nil.
func because(cause Cause, err error) error {
	if err == nil {
		return nil
	}
	return &Error{VP: NoVP, Cause: cause, Err: err}
}

// onVP attributes the failure of a backend call, if there is one, to a VP.
func onVP(index int, doing string, err error) error {
	if err == nil {
		return nil
	}
	return &Error{VP: index, Err: fmt.Errorf("%s: %w", doing, err)}
}

// inPhase returns err as an Error of its own, with what it does not yet say filled in.
func inPhase(phase Phase, err error) *Error {
	failure := Error{VP: NoVP, Err: err}
	if inner, ok := errors.AsType[*Error](err); ok {
		failure = *inner
	}
	if failure.Phase == "" {
		failure.Phase = phase
	}
	if failure.Cause == "" {
		failure.Cause = classify(failure.Phase, failure.Err)
	}
	return &failure
}

func classify(phase Phase, err error) Cause {
	_, stepFailed := errors.AsType[*protocol.StepError](err)
	switch {
	case errors.Is(err, context.DeadlineExceeded):
		return CauseDeadline
	case errors.Is(err, context.Canceled):
		return CauseCancelled
	case stepFailed:
		return CauseRepairStep
	case errors.Is(err, backend.ErrUnsupportedState):
		return CauseBackendState
	case phase == PhaseRepair && (errors.Is(err, protocol.ErrBadAcknowledgement) || errors.Is(err, protocol.ErrMalformed)):
		return CauseAcknowledgement
	case phase == PhasePrepare, phase == PhaseThaw, phase == PhaseRepair, phase == PhaseCommit:
		return CauseGuest
	case errors.Is(err, backend.ErrShutdown), errors.Is(err, ErrPoweredOff):
		return CauseGuest
	}
	return CauseBackend
}
