package mshv

import (
	"context"
	"fmt"

	"github.com/clonecheck/clonecheck/vmm/backend"
	"github.com/clonecheck/clonecheck/vmm/backend/internal/kick"
)

type vp struct {
	*channel
	partition *partition
	index     uint32
}

// Bits of APIC_BASE.
const (
	apicBootProcessor = 1 << 8
	apicX2Mode        = 1 << 10
	apicEnabled       = 1 << 11
	apicAddress       = 0xfee00000
)

// reset states what no source promises of a new VP.
func (v *vp) reset() error {
	base, activity := uint64(apicAddress|apicEnabled), uint64(activityAwaitingStartup)
	if v.index == 0 {
		base, activity = base|apicBootProcessor, 0
	}
	return v.set(assign(regInitialAPICID, uint64(v.index)), assign(regAPICBase, base), assign(regActivity, activity))
}

func (v *vp) Run(ctx context.Context, bus backend.Bus) error {
	if ctx.Err() != nil {
		// MSHV_RUN_VP always enters the guest, so a register shows instead that the VP can be reached.
		_, err := v.getOne(regRIP)
		return err
	}
	// The driver has nothing like KVM's immediate_exit, so there is no mark to set.
	defer kick.WhenDone(ctx, nil)()
	exit := new(message)
	for ctx.Err() == nil {
		// A kick that races with an exit returns the exit, which is finished before ctx is looked at.
		switch _, err := v.driver.Ioctl(v.fd, uint32(runVP), exit[:]); {
		case mustRepeat(err):
		case err != nil:
			return fmt.Errorf("%s: %w", requestNames[runVP], err)
		default:
			if err := v.handle(exit, bus); err != nil {
				return err
			}
		}
	}
	return nil
}
