package external

import (
	"context"
	"errors"

	"github.com/clonecheck/clonecheck/harness/adapter"
)

const phaseBalloon = "balloon"

// BalloonDriver is the Driver of a VMM that claims a balloon.
type BalloonDriver interface {
	// SetBalloon takes the balloon's size and that of the guest's RAM, in MiB.
	SetBalloon(ctx context.Context, size, ram int) error
}

// StatisticsDriver is the Driver of a VMM that claims the balloon's statistics.
type StatisticsDriver interface {
	// FreeBytes returns VIRTIO_BALLOON_S_MEMFREE, or zero before the guest has reported it.
	FreeBytes(ctx context.Context) (uint64, error)
}

var _ adapter.Ballooner = (*Target)(nil)

// Balloon implements adapter.Ballooner.
func (t *Target) Balloon(ctx context.Context, r adapter.BalloonRequest) error {
	return onBalloon(ctx, t, r.Request, func(ctx context.Context, v *vm, driver BalloonDriver) error {
		return driver.SetBalloon(ctx, r.SizeMiB, v.origin.Boot.MemoryMiB)
	})
}

// BalloonStats implements adapter.Ballooner.
func (t *Target) BalloonStats(ctx context.Context, r adapter.Request) (stats adapter.BalloonStats, err error) {
	err = onBalloon(ctx, t, r, func(ctx context.Context, _ *vm, driver StatisticsDriver) error {
		free, err := driver.FreeBytes(ctx)
		stats.FreeMiB = int(free >> 20)
		return err
	})
	return stats, err
}

func onBalloon[D any](ctx context.Context, t *Target, r adapter.Request, step func(context.Context, *vm, D) error) error {
	return t.onVM(ctx, r, func(v *vm, ctx context.Context) error {
		driver, ok := v.driver.(D)
		if !ok {
			return errors.ErrUnsupported
		}
		return v.phase(ctx, phaseBalloon, func(ctx context.Context) error { return step(ctx, v, driver) })
	})
}
