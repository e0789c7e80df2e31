package protocol

import (
	"context"
	"errors"
	"fmt"
	"time"

	"golang.org/x/sys/unix"
)

// SeedBytes is the length of the seed that a clone gets.
const SeedBytes = 64

// Random fills p with random bytes and returns their number. It is called once for each ID or seed, and
// should return when ctx is done. Nil is the operating system's generator.
type Random func(ctx context.Context, p []byte) (int, error)

// getrandom calls getrandom(2) itself. crypto/rand would end the process on an error, and cannot be cancelled.
func getrandom(ctx context.Context, p []byte) (int, error) {
	for ctx.Err() == nil {
		n, err := unix.Getrandom(p, unix.GRND_NONBLOCK)
		if !errors.Is(err, unix.EAGAIN) && !errors.Is(err, unix.EINTR) {
			return n, err
		}
		time.Sleep(10 * time.Millisecond) // The host's own generator is not initialised yet.
	}
	return 0, context.Cause(ctx)
}

// Draw returns exactly size bytes or an error, by the deadline even if the source ignores it.
func (r Random) Draw(ctx context.Context, size int) ([]byte, error) {
	if r == nil {
		r = getrandom
	}
	drawn := make([]byte, size)
	done := make(chan error, 1)
	go func() {
		n, err := r(ctx, drawn)
		if err == nil && n != size {
			err = fmt.Errorf("it returned %d bytes of %d", n, size)
		}
		done <- err
	}()
	select {
	case err := <-done:
		// A source may fail in its own words because ctx ended.
		if err == nil || ctx.Err() == nil {
			return drawn, err
		}
	case <-ctx.Done():
	}
	return nil, context.Cause(ctx)
}
