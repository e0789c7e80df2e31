package protocol

import (
	"errors"
	"fmt"
)

// ErrBadAcknowledgement is wrapped by the error for an acknowledgement that is for another transaction or
// generation, or that does not account for every step.
var ErrBadAcknowledgement = errors.New("the acknowledgement cannot be accepted")

// Order is what a host asks of a clone.
type Order struct {
	// Generation is the clone's ID. If it is zero, the host does not know it and any new one will do.
	Generation Generation
	Identity   Identity
	// Seed is empty for a guest that did not declare StepEntropy.
	Seed []byte
	// VPs is the number of VPs to have online.
	VPs int
}

// StepError is a repair step that the guest reported as failed.
type StepError struct {
	Step   Step
	Reason string
	State  State
	// SameGeneration says that the guest read the ID that it had at the prepare.
	SameGeneration bool
}

func (e *StepError) Error() string {
	return fmt.Sprintf("repair step %q failed: %.500s", e.Step, e.Reason)
}

// Accept returns an acknowledgement for Commit, if the earlier repair is all that order asks for. Any value will do
// for a field that order leaves empty.
func (e *Earlier) Accept(guest *Declaration, order Order) (Message, error) {
	ack := Message{Type: Repaired, Transaction: e.Transaction, Generation: e.Generation, Steps: e.Steps}
	if err := accept(guest, Message{Generation: order.Generation, Seed: order.Seed}, ack); err != nil {
		return Message{}, err
	}
	for _, field := range []struct{ name, has, wanted string }{
		{"host name", e.Identity.Hostname, order.Identity.Hostname},
		{"machine ID", e.Identity.MachineID, order.Identity.MachineID},
		{"boot ID", e.Identity.BootID, order.Identity.BootID},
	} {
		if field.wanted != "" && field.has != field.wanted {
			return Message{}, fmt.Errorf("it gave the %s %.80q, not %q", field.name, field.has, field.wanted)
		}
	}
	if order.VPs != 0 && e.VPs != order.VPs {
		return Message{}, fmt.Errorf("it left %d VPs online, not %d", e.VPs, order.VPs)
	}
	if !e.SameVM {
		return Message{}, errors.New("the guest cannot tell whether it is that clone or a later copy of it")
	}
	return ack, nil
}

// accept says why ack does not prove that request was carried out, if it does not.
func accept(guest *Declaration, request, ack Message) error {
	for i, step := range Steps() {
		if i >= len(ack.Steps) || ack.Steps[i].Step != step {
			return fmt.Errorf("%w: step %d is not %q", ErrBadAcknowledgement, i+1, step)
		}
		want := Done
		if !guest.Can(step) {
			want = Unsupported
		} else if step == StepEntropy && len(request.Seed) == 0 {
			want = Skipped
		}
		switch result := ack.Steps[i]; result.Status {
		case want:
		case Failed:
			same := !ack.Generation.IsZero() && ack.Generation == guest.Generation
			return &StepError{Step: step, Reason: result.Error, State: ack.State, SameGeneration: same}
		default:
			return fmt.Errorf("%w: step %q is %.40q, not %q", ErrBadAcknowledgement, step, result.Status, want)
		}
	}
	if len(ack.Steps) != len(Steps()) {
		return fmt.Errorf("%w: it has %d steps, not %d", ErrBadAcknowledgement, len(ack.Steps), len(Steps()))
	}
	if !guest.Can(StepGeneration) {
		return nil
	}
	if ack.Generation.IsZero() || ack.Generation == guest.Generation {
		return fmt.Errorf("%w: generation %s is not new", ErrBadAcknowledgement, ack.Generation)
	}
	if !request.Generation.IsZero() && ack.Generation != request.Generation {
		return fmt.Errorf("%w: it is for generation %s, not %s", ErrBadAcknowledgement, ack.Generation, request.Generation)
	}
	return nil
}
