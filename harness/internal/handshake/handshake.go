// Package handshake runs protocol.Hold and protocol.Clone for `clonecheck guest`, one step in each process, and explains
// their failures.
package handshake

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/clonecheck/clonecheck/guestagent/protocol"
	"github.com/clonecheck/clonecheck/internal/textfile"
)

// Outcome is how a step ended.
type Outcome string

// The outcomes.
const (
	Prepared Outcome = "prepared"
	Resumed  Outcome = "resumed"
	Ready    Outcome = "ready"
	Answered Outcome = "answered"
	Failed   Outcome = "failed"
)

// Result is what a step prints. That of a prepare is the input of the others.
type Result struct {
	Outcome Outcome `json:"outcome"`
	Error   string  `json:"error,omitempty"`
	// Warning says what a step that worked had to leave out.
	Warning string `json:"warning,omitempty"`
	// State is the answer to a status, or where a failure left the guest, if its agent said so.
	State protocol.State `json:"state,omitempty"`
	*Standing
	// Destroy says that the VM is a clone which can never be ready.
	Destroy bool `json:"destroy,omitempty"`
	// Guest is also set by a prepare that failed and could not be undone, so that a resume can be tried again.
	Guest      *protocol.Declaration `json:"guest,omitempty"`
	Generation protocol.Generation   `json:"generation,omitzero"`
	Identity   protocol.Identity     `json:"identity,omitzero"`
	NICs       []protocol.NIC        `json:"nics,omitempty"`
	Steps      []protocol.StepResult `json:"steps,omitempty"`
	// Times are the parts of a repair, which add up to TotalMicroseconds.
	Times             []protocol.Span `json:"times,omitempty"`
	TotalMicroseconds int64           `json:"total_us,omitempty"`
}

// mostUndoTime is the most that is kept back from a prepare's deadline for its undo. An interrupt grants the same.
const mostUndoTime = 15 * time.Second

// Prepare waits for the agent and has it hold the workload. Keep gets the result of a prepare that worked. If either
// fails, the guest is resumed. All of that ends within timeout, so the prepare itself must end sooner.
func Prepare(ctx context.Context, timeout time.Duration, host *protocol.Host, keep func(context.Context, Result) error) Result {
	deadline, reserve := time.Now().Add(timeout), min(timeout/4, mostUndoTime)
	work, cancel := context.WithDeadlineCause(ctx, deadline.Add(-reserve),
		fmt.Errorf("--timeout %v has passed, but for the %v that an undo may need", timeout, reserve))
	defer cancel()
	if err := host.AwaitAgent(work); err != nil {
		return unanswered(err)
	}
	hold := &protocol.Hold{Host: host}
	err := hold.Prepare(work)
	if err == nil && !hold.Guest.Can(protocol.StepEntropy) {
		err = errNoEntropy
	}
	if err == nil {
		result := Result{Outcome: Prepared, Warning: networkWarning(hold.Guest), Guest: hold.Guest}
		if err = keep(work, result); err == nil {
			return result
		}
	}

	undoing, cancel := context.WithDeadlineCause(context.WithoutCancel(ctx), deadline, fmt.Errorf("--timeout %v has passed", timeout))
	defer cancel()
	undoing, giveUp := context.WithCancelCause(undoing)
	defer giveUp(nil)
	defer context.AfterFunc(ctx, func() { time.AfterFunc(mostUndoTime, func() { giveUp(context.Cause(ctx)) }) })()
	return undo(undoing, hold, err)
}

// undo gives up a prepare that failed for the given reason.
func undo(ctx context.Context, hold *protocol.Hold, reason error) Result {
	// A guest that holds nothing, or is no source, has nothing of this prepare to undo.
	if state := stateOf(reason); state != "" && state != protocol.StateSource && state != protocol.StateHeld {
		return failure(fmt.Errorf("%w. Take no snapshot", reason), "")
	}
	err := hold.Resume(ctx)
	if err == nil {
		return Result{Outcome: Failed, Error: fmt.Sprintf("%v. Take no snapshot; the guest runs on", reason)}
	}
	// Only the resume's own state is current, so the reason is not wrapped.
	result := failure(fmt.Errorf("%s. Take no snapshot. The undo failed too: %w", reason.Error(), err),
		"The workload may still be held; give this output to `clonecheck guest resume`")
	if result.State != protocol.StateRunning {
		result.Guest = &protocol.Declaration{Prepare: hold.Transaction}
	}
	return result
}

var errNoEntropy = errors.New(`the guest did not declare the step "entropy", so its clones would share their random numbers`)

// Resume lets a source carry on.
func Resume(ctx context.Context, host *protocol.Host, prepared Result) Result {
	var err error
	if prepared.Outcome == Prepared {
		err = host.ResumeDeclared(ctx, prepared.Guest)
	} else {
		err = host.Resume(ctx, prepared.Guest.Prepare)
	}
	if err != nil {
		return failure(err, "The workload may still be held")
	}
	return Result{Outcome: Resumed}
}

// CheckWake refuses, before any contact, a prepare whose VM could not resume as itself.
func CheckWake(prepared Result) error {
	switch {
	case prepared.Outcome != Prepared:
		return fmt.Errorf("the prepare failed, so resume it without --as-itself: %.500s", prepared.Error)
	case !prepared.Guest.Can(protocol.CanWake):
		return fmt.Errorf("--as-itself is given, but %w", protocol.Lacks(protocol.CanWake))
	}
	return nil
}

// Wake lets a VM that was paused to disk carry on as itself. Guest is nil if it was paused without a prepare.
func Wake(ctx context.Context, host *protocol.Host, guest *protocol.Declaration) Result {
	seed, err := protocol.Random(nil).Draw(ctx, protocol.SeedBytes)
	var woken protocol.Message
	if err == nil {
		// A VM that has only just been loaded may lose a hello.
		err = host.AwaitAgent(ctx)
	}
	if err == nil {
		woken, err = host.Wake(ctx, guest, seed)
	}
	if err != nil {
		return requestFailure(err, "The workload may still be held. This step may be repeated")
	}
	return Result{Outcome: Resumed, Generation: woken.Generation}
}

// MaxPreparedBytes limits the output of a prepare.
const MaxPreparedBytes = 4 * protocol.MaxMessageBytes

// ErrNotPrepared is the advice for a file that Parse cannot take.
var ErrNotPrepared = errors.New("it must be the output of `clonecheck guest prepare`")

// Parse returns the result that Prepare printed. Its Guest is not nil.
func Parse(text string) (result Result, err error) {
	switch err := textfile.JSON(text, &result); {
	case err != nil:
		return result, fmt.Errorf("%w; %w", err, ErrNotPrepared)
	case result.Guest != nil && result.Guest.Prepare != "":
		return result, nil
	case result.Outcome == Failed:
		return result, fmt.Errorf("that prepare failed: %.500s", result.Error)
	default:
		return result, ErrNotPrepared
	}
}

// CheckOrder refuses, before any contact, what the clone of that prepare could not do.
func CheckOrder(prepared Result, order protocol.Order, required ...protocol.Step) error {
	switch guest := prepared.Guest; {
	case prepared.Outcome != Prepared:
		return fmt.Errorf("the prepare failed, so its snapshot cannot be repaired: %.500s", prepared.Error)
	case !guest.Can(protocol.StepEntropy):
		return errNoEntropy
	case order.VPs != 0 && order.VPs < guest.OnlineVPs:
		return fmt.Errorf("--vps is %d, but %d were online in the source", order.VPs, guest.OnlineVPs)
	case order.VPs > guest.OnlineVPs && !guest.Can(protocol.StepVPs):
		return errors.New("--vps is given, but the guest cannot bring VPs online")
	case order.Identity != protocol.Identity{} && !guest.Can(protocol.StepIdentity):
		return errors.New("an identity is given, but the guest cannot take one")
	}
	for _, step := range required {
		if !slices.Contains(protocol.Steps(), step) {
			return fmt.Errorf("--require names %q; the steps are %v", step, protocol.Steps())
		}
	}
	clone := protocol.Clone{Guest: prepared.Guest, Order: order}
	return errors.Join(clone.Check(required, false), order.Identity.Complete(protocol.Generation{}).Validate())
}
