package handshake

import (
	"errors"
	"fmt"
	"strings"

	"github.com/clonecheck/clonecheck/guestagent/protocol"
)

// standings says what each state means to the user. Only these claim that a workload is held, or runs.
var standings = map[protocol.State]string{
	protocol.StateRunning:  "No prepare holds the workload, so it runs",
	protocol.StateSource:   "This is a source, or a clone that its VMM gave no new generation ID. Its workload is held until a resume that names its last prepare",
	protocol.StateClone:    "This is a clone, and its workload is held until it is repaired. A VM that was only paused to disk needs `resume --as-itself`",
	protocol.StateHeld:     "The workload is held",
	protocol.StateRepaired: "This clone is repaired, and its workload is held until that repair is repeated",
	protocol.StateReady:    "This clone is repaired, and its workload runs",
	protocol.StateFailed:   "The repair failed, and the workload is still held; destroy this clone",
	protocol.StateUnusable: "The commit failed, or this is a copy of a clone that was already repaired. The workload may have run; destroy this clone",
}

// stateOf returns the state that came with a failure. It is empty if there is none that this release knows.
func stateOf(err error) (state protocol.State) {
	if refusal, ok := errors.AsType[*protocol.RefusalError](err); ok {
		state = refusal.State
	} else if step, ok := errors.AsType[*protocol.StepError](err); ok {
		state = step.State
	}
	if standings[state] == "" {
		return ""
	}
	return state
}

// failure explains err by the guest's state, or else by what the host knows without it.
func failure(err error, otherwise string) Result {
	state := stateOf(err)
	if state != "" {
		otherwise = standings[state]
	}
	return Result{Outcome: Failed, State: state, Error: fmt.Sprintf("%v. %s", err, otherwise), Destroy: isLost(state)}
}

func isLost(state protocol.State) bool {
	return state == protocol.StateFailed || state == protocol.StateUnusable
}

func unanswered(err error) Result {
	return Result{Outcome: Failed, Error: fmt.Sprintf("the agent did not answer: %v", err)}
}

// requestFailure is failure for a request that an earlier release's agent does not know.
func requestFailure(err error, otherwise string) Result {
	if refusal, ok := errors.AsType[*protocol.RefusalError](err); ok && strings.HasPrefix(refusal.Reason, "unknown request") {
		otherwise = "Its agent is too old for this, and nothing has changed. Update the agent in the image"
	}
	return failure(err, otherwise)
}

// lostClone is the result for a clone that no later repair can make ready.
func lostClone(err error, workload string) Result {
	return Result{Outcome: Failed, State: stateOf(err), Destroy: true, Error: fmt.Sprintf("%v. %s; destroy this clone", err, workload)}
}

func isRefusal(err error) bool { return errors.As(err, new(*protocol.RefusalError)) }

// repairFailure explains a repair that brought no acceptable acknowledgement.
func repairFailure(err error) Result {
	step, stepFailed := errors.AsType[*protocol.StepError](err)
	switch {
	case stateOf(err) != "":
		return failure(err, "")
	case stepFailed && step.SameGeneration:
		return failure(err, "This is the source, or a clone that its VMM gave no new generation ID. Its workload is held, and an older agent now refuses to resume it")
	case stepFailed:
		return lostClone(err, "The workload is still held")
	case errors.Is(err, protocol.ErrBadAcknowledgement):
		return lostClone(err, "The workload was not released")
	case isRefusal(err):
		return failure(err, "This repair changed nothing, and the agent does not say whether the workload runs")
	default:
		return failure(err, "This command did not release the workload. The repair may be repeated; use the guest only once one exits 0")
	}
}

// commitFailure explains a commit that brought no word of readiness.
func commitFailure(err error) Result {
	if isRefusal(err) && stateOf(err) == "" || errors.Is(err, protocol.ErrBadAcknowledgement) {
		return lostClone(err, "The workload may have run")
	}
	return failure(err, "The clone is repaired, and its workload may be running. Repeat the repair to learn whether it is ready")
}
