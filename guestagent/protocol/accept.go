package protocol

import (
	"errors"
	"fmt"
	"slices"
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
	// NICs need StepNetwork. A NIC that is not among them gets an identity by default.
	NICs []NIC
	// Data needs CanTakeData.
	Data Data
}

// CheckOrder refuses NICs and data that are invalid, or that the guest would ignore.
func (d *Declaration) CheckOrder(order Order) error {
	switch {
	case len(order.NICs) > 0 && !d.Can(StepNetwork):
		return fmt.Errorf("a network identity is given, but %w", Lacks(StepNetwork))
	case len(order.Data) > 0 && !d.Can(CanTakeData):
		return fmt.Errorf("data is given, but %w", Lacks(CanTakeData))
	}
	err := errors.Join(ValidateNICs(order.NICs), order.Data.Validate())
	if err == nil && len(order.NICs) > 1 && !(Message{NICs: order.NICs, Data: order.Data}).Fits() {
		err = fmt.Errorf("the NICs and the data together do not fit into a message of %d bytes", MaxMessageBytes)
	}
	// Without the source's NICs, only the guest can check their names.
	if err == nil && len(d.NICs) > 0 {
		_, err = NameNICs(order.NICs, d.NICs)
	}
	return err
}

// Lacks is the error for a capability that an agent of an earlier release does not have.
func Lacks(capability Step) error {
	cause := "its agent is too old"
	if capability != CanWake {
		cause += ", or clonecheck.without is set"
	}
	return fmt.Errorf("the guest did not declare the capability %q: %s. Update the agent in the image, and take a new snapshot", capability, cause)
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
	ack := Message{Type: Repaired, Transaction: e.Transaction, Generation: e.Generation, Steps: e.Steps, NICs: e.NICs}
	if err := accept(guest, Message{Generation: order.Generation, Seed: order.Seed}, ack); err != nil {
		return Message{}, err
	}
	if err := CheckNICs(order.NICs, e.NICs); err != nil {
		return Message{}, fmt.Errorf("after it %w", err)
	}
	if len(order.Data) > 0 && !e.SameData {
		return Message{}, errors.New("its hooks did not get this data")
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
	steps := slices.DeleteFunc(Steps(), func(step Step) bool { return step == StepNetwork && !guest.Can(step) })
	for i, step := range steps {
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
	if len(ack.Steps) != len(steps) {
		return fmt.Errorf("%w: it has %d steps, not %d", ErrBadAcknowledgement, len(ack.Steps), len(steps))
	}
	if err := CheckNICs(request.NICs, ack.NICs); err != nil {
		return fmt.Errorf("%w: %w", ErrBadAcknowledgement, err)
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
