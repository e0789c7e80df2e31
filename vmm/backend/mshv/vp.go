package mshv

import (
	"context"
	"fmt"
	"runtime"
	"time"

	"golang.org/x/sys/unix"

	"github.com/clonecheck/clonecheck/vmm/backend"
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
	defer kickWhenDone(ctx)()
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

// The pause between kicks doubles from the first of these to the second.
const (
	firstKickPause = 50 * time.Microsecond
	lastKickPause  = 10 * time.Millisecond
)

// kickWhenDone signals the calling thread from the end of ctx until release. One signal would not do:
// the driver has nothing like KVM's immediate_exit, so one that lands just before the ioctl is lost.
func kickWhenDone(ctx context.Context) (release func()) {
	runtime.LockOSThread()
	thread := unix.Gettid()
	left, stopped := make(chan struct{}), make(chan struct{})
	stop := context.AfterFunc(ctx, func() {
		defer close(stopped)
		for pause := firstKickPause; ; pause = min(2*pause, lastKickPause) {
			// Go handles SIGURG and ignores stray ones. The thread lives until release, so this cannot fail.
			_ = unix.Tgkill(unix.Getpid(), thread, unix.SIGURG)
			select {
			case <-left:
				return
			case <-time.After(pause):
			}
		}
	})
	return func() {
		close(left)
		if !stop() {
			<-stopped
		}
		runtime.UnlockOSThread()
	}
}
