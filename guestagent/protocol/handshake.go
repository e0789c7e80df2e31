package protocol

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
)

// Hold is the host's side of the handshake with a source: Prepare before the snapshot, and Resume after it.
type Hold struct {
	Host *Host
	// Transaction is the prepare that may hold the workload. While it is empty, there is nothing to resume.
	Transaction string
	// Guest is the answer to it, for the snapshot to keep. It is nil unless the workload is known to be held.
	Guest *Declaration
}

// Prepare has the guest hold its workload. After a failure, Transaction says whether it needs a Resume.
func (h *Hold) Prepare(ctx context.Context) (err error) {
	// A guest that took no connection holds nothing, and would not answer a resume either.
	if err := h.Host.connect(ctx); err != nil {
		return err
	}
	// No connection may be open at the boundary.
	defer h.Host.Close()
	h.Transaction = NewTransaction()
	h.Guest, err = h.Host.Prepare(ctx, h.Transaction)
	return err
}

// Resume releases the workload. After a failure it can be called again.
func (h *Hold) Resume(ctx context.Context) error {
	// Once a resume may have arrived, the declaration no longer describes a held guest.
	h.Guest = nil
	err := h.Host.Resume(ctx, h.Transaction)
	if err == nil {
		h.Transaction = ""
	}
	return err
}

// Clone is the host's side of the handshake with a clone: Check and Draw before any vCPU runs, and then Repair and
// Commit. They are separate so that a VMM can put its own phases between them, and name the one that failed.
type Clone struct {
	Host *Host
	// Guest is the snapshot's Hold.Guest.
	Guest *Declaration
	// Order is completed by Draw.
	Order Order
	// Ack is the acknowledgement that Repair accepted, and Ready the answer to Commit.
	Ack, Ready Message
}

// ErrUnprepared is Check's error for a snapshot without a declaration.
var ErrUnprepared = errors.New("the guest was not prepared for this snapshot, so it cannot be repaired: restore it without repair")

// Check refuses a guest that did not declare each required step, and StepEntropy too unless that is optional. It also
// refuses the NICs and data of an Order that the guest cannot take.
func (c *Clone) Check(required []Step, entropyOptional bool) error {
	if c.Guest == nil {
		return ErrUnprepared
	}
	lacking := []error{c.Guest.CheckOrder(c.Order)}
	for _, step := range required {
		if !c.Guest.Can(step) {
			lacking = append(lacking, fmt.Errorf("the guest did not declare the required capability %q", step))
		}
	}
	if !entropyOptional && !c.Guest.Can(StepEntropy) {
		lacking = append(lacking, fmt.Errorf("the guest did not declare the capability %q: make entropy optional to go on without it", StepEntropy))
	}
	return errors.Join(lacking...)
}

// Draw fills in the order's identity, and its seed if the guest declared StepEntropy. Only entropy can fail it.
//
// The identity is derived from Order.Generation. A host that did not draw that ID itself leaves it zero until after
// Draw, and gets a random identity: a VMM may have no ID, or give siblings the same.
func (c *Clone) Draw(ctx context.Context, entropy Random) (err error) {
	unique := c.Order.Generation
	if unique.IsZero() {
		rand.Read(unique[:])
	}
	c.Order.Identity = c.Order.Identity.Complete(unique)
	if c.Guest.Can(StepEntropy) {
		c.Order.Seed, err = entropy.Draw(ctx, SeedBytes)
	}
	return err
}

// Repair has the guest carry out the order. The workload stays held.
func (c *Clone) Repair(ctx context.Context) (err error) {
	c.Ack, err = c.Host.Repair(ctx, c.Guest, c.Order)
	return err
}

// Commit releases the workload, and waits until it is ready. If it fails, the workload may have run.
func (c *Clone) Commit(ctx context.Context) (err error) {
	if c.Ready, err = c.Host.commit(ctx, c.Ack); err != nil {
		return err
	}
	if err := CheckNICs(c.Order.NICs, c.Ready.NICs); err != nil {
		return fmt.Errorf("%w: at readiness %w", ErrBadAcknowledgement, err)
	}
	return nil
}

// NICs returns what the clone had at readiness.
func (c *Clone) NICs() []NIC { return c.Ready.NICs }
