package linux

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/clonecheck/clonecheck/guestagent/internal/genid"
	"github.com/clonecheck/clonecheck/guestagent/internal/kmsg"
	"github.com/clonecheck/clonecheck/guestagent/protocol"
	"github.com/clonecheck/clonecheck/guestagent/repair"
)

// witness learns of restores, from the generation ID or else from the kernel's log.
type witness struct {
	device *genid.Device // nil if the agent cannot read an ID
	// blind is why a prepare fails if the kernel does not watch a device either. It is nil for a guest that may do
	// without one, in which the kernel's silence proves nothing.
	blind error
	forks *kmsg.Forks
	// These are read before the boundary, to keep sysfs off the path of a restore.
	kernelWatches bool
	marked        protocol.Generation
}

var errNoDevice = errors.New("the VM has no generation ID device. Give it one, or if the VMM has none, " +
	"add clonecheck.id=none to the kernel command line and never send a clone a resume")

func openWitness(source string, deviceOptional bool) (*witness, error) {
	device, err := genid.Open(source)
	var blind error
	switch {
	case errors.Is(err, genid.ErrKernelOnly):
		blind = fmt.Errorf("%w. The kernel does not watch it either, which needs CONFIG_VMGENID", err)
	case errors.Is(err, genid.ErrNoDevice):
		if source != "none" && !deviceOptional {
			blind = errNoDevice
		}
	case err != nil:
		return nil, err
	}
	log, err := kmsg.Open()
	if err != nil {
		return nil, err
	}
	return &witness{device: device, blind: blind, forks: kmsg.WatchForks(log)}, nil
}

// Generation implements repair.System.
func (w *witness) Generation() (protocol.Generation, error) {
	if w.device == nil {
		return protocol.Generation{}, genid.ErrNoDevice
	}
	return w.device.Read()
}

// MarkBoundary implements repair.System.
func (w *witness) MarkBoundary() (err error) {
	if w.device != nil {
		w.kernelWatches = w.device.KernelWatches()
		if w.marked, err = w.device.Read(); err != nil {
			return err
		}
	} else if w.kernelWatches = genid.DriverBound(); w.kernelWatches {
		w.forks.Follow()
	} else if w.blind != nil {
		return fmt.Errorf("a clone would take itself for the source: %w", w.blind)
	}
	return w.forks.Mark()
}

// Origin implements repair.System.
func (w *witness) Origin(ctx context.Context) (repair.Origin, error) {
	if w.device != nil {
		// The step was withdrawn, perhaps because the VMM never changes the ID.
		now, err := w.device.Read()
		if err == nil && now != w.marked {
			return repair.Restored, nil
		}
		return repair.Unknowable, err
	}
	if !w.kernelWatches {
		return repair.Unknowable, nil
	}
	forked, missed, err := w.forks.Seen(0)
	if err == nil && !forked {
		if err = genid.Settle(ctx); err == nil {
			forked, missed, err = w.forks.Seen(0)
		}
	}
	switch {
	case err != nil:
		return repair.Lost, err
	case forked:
		return repair.Restored, nil
	case w.blind == nil:
		return repair.Unknowable, nil
	case missed:
		return repair.Lost, nil
	default:
		return repair.Same, nil
	}
}

// AwaitForkReseed implements repair.System. The log is the kernel's only word of it.
func (w *witness) AwaitForkReseed(ctx context.Context) error {
	if !w.kernelWatches {
		return nil
	}
	for {
		switch forked, missed, err := w.forks.Seen(50 * time.Millisecond); {
		case err != nil || forked:
			return err
		case ctx.Err() != nil && missed:
			return fmt.Errorf("the kernel's log has overflowed, and what is left shows no reseed for the new ID: %w", context.Cause(ctx))
		case ctx.Err() != nil:
			return fmt.Errorf("the kernel was never notified of the new ID: %w", context.Cause(ctx))
		}
	}
}
