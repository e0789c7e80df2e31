// Package handshake plays the host's side of the agent's protocol for `clonecheck guest`, one step in each process.
package handshake

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"time"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/clonecheck/clonecheck/guestagent/protocol"
)

// SeedBytes is the size of the seed that a clone is given.
const SeedBytes = 64

// Outcome is how a step ended.
type Outcome string

// The outcomes.
const (
	Prepared Outcome = "prepared"
	Resumed  Outcome = "resumed"
	Ready    Outcome = "ready"
	Failed   Outcome = "failed"
)

// Result is what a step prints. That of a prepare is the input of the others.
type Result struct {
	Outcome Outcome `json:"outcome"`
	Error   string  `json:"error,omitempty"`
	// Destroy says that the VM must not be used.
	Destroy bool `json:"destroy,omitempty"`
	// Guest is also set by a prepare that failed and could not be undone, so that a resume can be tried again.
	Guest      *protocol.Declaration `json:"guest,omitempty"`
	Generation protocol.Generation   `json:"generation,omitzero"`
	Identity   protocol.Identity     `json:"identity,omitzero"`
	Steps      []protocol.StepResult `json:"steps,omitempty"`
}

// undoTimeout is for a resume after the prepare's own time has run out.
const undoTimeout = 30 * time.Second

// Prepare waits for the agent and has it hold the workload. Keep gets the result of a prepare that worked. If either
// fails, the guest is resumed.
func Prepare(ctx context.Context, host *protocol.Host, keep func(Result) error) Result {
	if err := host.AwaitAgent(ctx); err != nil {
		return Result{Outcome: Failed, Error: fmt.Sprintf("the agent did not answer: %v", err)}
	}
	transaction := protocol.NewTransaction()
	guest, err := host.Prepare(ctx, transaction)
	if err == nil && !guest.Can(protocol.StepEntropy) {
		err = errNoEntropy
	}
	if err == nil {
		result := Result{Outcome: Prepared, Guest: guest}
		if err = keep(result); err == nil {
			return result
		}
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), undoTimeout)
	defer cancel()
	if undoErr := host.Resume(ctx, transaction); undoErr != nil {
		return Result{
			Outcome: Failed, Guest: &protocol.Declaration{Prepare: transaction},
			Error: fmt.Sprintf("%v. Take no snapshot. The workload may still be held, because the resume failed too: %v", err, undoErr),
		}
	}
	return Result{Outcome: Failed, Error: fmt.Sprintf("%v. Take no snapshot; the guest runs on", err)}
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
		return Result{Outcome: Failed, Error: err.Error()}
	}
	return Result{Outcome: Resumed}
}

// FreshIdentity fills the empty fields at random. The generation ID would not do: a VMM may have none, or give
// siblings the same.
func FreshIdentity(given protocol.Identity) protocol.Identity {
	var unique protocol.Generation
	rand.Read(unique[:])
	return given.Complete(unique)
}

// Repair draws the seed, has a clone carry out the order, and releases its workload.
func Repair(ctx context.Context, host *protocol.Host, guest *protocol.Declaration, order protocol.Order) Result {
	order.Seed = make([]byte, SeedBytes)
	rand.Read(order.Seed)
	ack, err := host.Repair(ctx, guest, order)
	if err != nil {
		return Result{Outcome: Failed, Destroy: true, Error: fmt.Sprintf("%v. The workload is still held; destroy this clone", err)}
	}
	if err := host.Commit(ctx, ack); err != nil {
		return Result{Outcome: Failed, Destroy: true, Steps: ack.Steps, Error: fmt.Sprintf("%v. The workload may have run; destroy this clone", err)}
	}
	result := Result{Outcome: Ready, Generation: ack.Generation, Steps: ack.Steps}
	if guest.Can(protocol.StepIdentity) {
		result.Identity = order.Identity
	}
	return result
}

// Read returns the result that Prepare printed. Its Guest is not nil.
func Read(input io.Reader) (result Result, err error) {
	const advice = "it must be the output of `clonecheck guest prepare`"
	text := transform.NewReader(io.LimitReader(input, 4*protocol.MaxMessageBytes), unicode.BOMOverride(unicode.UTF8.NewDecoder()))
	decoder := json.NewDecoder(text)
	if err := decoder.Decode(&result); err != nil {
		return result, fmt.Errorf("%s: %w", advice, err)
	}
	switch {
	case decoder.More():
		return result, fmt.Errorf("%s, once: there is text after its JSON object", advice)
	case result.Guest != nil && result.Guest.Prepare != "":
		return result, nil
	case result.Outcome == Failed:
		return result, fmt.Errorf("that prepare failed: %.500s", result.Error)
	default:
		return result, errors.New(advice)
	}
}

// CheckOrder refuses, before any contact, what the clone of that prepare could not do.
func CheckOrder(prepared Result, order protocol.Order) error {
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
	return FreshIdentity(order.Identity).Validate()
}
