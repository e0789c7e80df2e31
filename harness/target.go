package harness

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/clonecheck/clonecheck/harness/adapter"
	"github.com/clonecheck/clonecheck/harness/internal/rundelay"
	"github.com/clonecheck/clonecheck/harness/platform"
)

// CauseHang is the cause of an operation that had no deadline of its own, and that the harness gave up on while
// the adapter still answered. No adapter sends it.
const CauseHang adapter.Cause = "hang"

// The timeouts, on hardware, of an operation without a deadline.
const (
	bootTimeout      = 30 * time.Second
	operationTimeout = 15 * time.Second
)

// timeoutTarget is the Target that cases call. It ends the hang of an operation whose request has no deadline.
// An adapter counts real time, so it is sent the latest time at which the harness can give up.
type timeoutTarget struct {
	*adapter.Client
	platform platform.Platform
	meter    rundelay.Meter
	mode     string
	builds   *buildRun
}

var errHang = errors.New("the operation's time ran out")

type hangKey struct{}

// HangsAfter shortens the time after which an operation of T.Target that has no deadline counts as hung.
func HangsAfter(ctx context.Context, d time.Duration) context.Context {
	return context.WithValue(ctx, hangKey{}, d)
}

// await makes a call, which must read request only once it is called.
func (p timeoutTarget) await(ctx context.Context, onHardware time.Duration, request *adapter.Request, call func(context.Context) error) error {
	if request.TimeoutMS != 0 {
		return call(ctx)
	}
	timeout := p.platform.Scale(onHardware)
	if shorter, given := ctx.Value(hangKey{}).(time.Duration); given {
		timeout = min(timeout, shorter)
	}
	request.TimeoutMS = (rundelay.MaxStretch * timeout).Milliseconds()
	limited, cancel := p.meter.WithTimeout(ctx, timeout, errHang)
	defer cancel()
	err := call(limited)
	if !errors.Is(err, errHang) {
		return err
	}
	// If the adapter itself is silent, nothing is known of the VMM.
	asking, cancel := p.meter.WithTimeout(ctx, timeout/2, nil)
	defer cancel()
	status, statusErr := p.Status(asking, adapter.Request{VM: request.VM})
	if statusErr != nil {
		return err
	}
	message := fmt.Sprintf("a time-out of %v", timeout)
	if n := len(status.Phases); n > 0 {
		message += fmt.Sprintf("; its last finished phase is %.40q", status.Phases[n-1].Name)
	}
	return &adapter.Error{Message: message, Cause: CauseHang}
}

func (p timeoutTarget) Boot(ctx context.Context, r adapter.BootRequest) error {
	r.Machine.Mode = p.mode
	return p.await(ctx, bootTimeout, &r.Request, func(ctx context.Context) error { return p.Client.Boot(ctx, r) })
}

func (p timeoutTarget) Prepare(ctx context.Context, r adapter.Request) error {
	return p.await(ctx, operationTimeout, &r, func(ctx context.Context) error { return p.Client.Prepare(ctx, r) })
}

func (p timeoutTarget) Pause(ctx context.Context, r adapter.Request) error {
	return p.await(ctx, operationTimeout, &r, func(ctx context.Context) error { return p.Client.Pause(ctx, r) })
}

func (p timeoutTarget) Resume(ctx context.Context, r adapter.Request) error {
	return p.await(ctx, operationTimeout, &r, func(ctx context.Context) error { return p.Client.Resume(ctx, r) })
}

func (p timeoutTarget) Snapshot(ctx context.Context, r adapter.SnapshotRequest) error {
	r.Machine.Mode = p.mode
	return p.await(ctx, operationTimeout, &r.Request, func(ctx context.Context) error { return p.Client.Snapshot(ctx, r) })
}

func (p timeoutTarget) Restore(ctx context.Context, r adapter.RestoreRequest) (result adapter.RestoreResult, err error) {
	r.Machine.Mode = p.mode
	r.Controls.SwapBuilds = r.Controls.SwapBuilds || p.builds.control
	defer func() { p.builds.record(err) }()
	err = p.await(ctx, operationTimeout, &r.Request, func(ctx context.Context) (err error) {
		result, err = p.Client.Restore(ctx, r)
		return err
	})
	return result, err
}

func (p timeoutTarget) Balloon(ctx context.Context, r adapter.BalloonRequest) error {
	return p.await(ctx, operationTimeout, &r.Request, func(ctx context.Context) error { return p.Client.Balloon(ctx, r) })
}

func (p timeoutTarget) BalloonStats(ctx context.Context, r adapter.Request) (stats adapter.BalloonStats, err error) {
	err = p.await(ctx, operationTimeout, &r, func(ctx context.Context) (err error) {
		stats, err = p.Client.BalloonStats(ctx, r)
		return err
	})
	return stats, err
}

func (p timeoutTarget) Destroy(ctx context.Context, r adapter.Request) error {
	return p.await(ctx, operationTimeout, &r, func(ctx context.Context) error { return p.Client.Destroy(ctx, r) })
}
