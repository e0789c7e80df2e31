package vmm

import (
	"context"
	"errors"
	"fmt"
	"time"

	"golang.org/x/sys/unix"

	"github.com/clonecheck/clonecheck/guestagent/protocol"
)

// SeedBytes is the length of the seed that a clone gets.
const SeedBytes = 64

// Source fills p with random bytes and returns their number. It is called once for each ID or seed, and
// should return when ctx is done. Nil is the operating system's generator.
type Source func(ctx context.Context, p []byte) (int, error)

// system is getrandom itself. crypto/rand would end the process on an error, and cannot be cancelled.
func system(ctx context.Context, p []byte) (int, error) {
	for ctx.Err() == nil {
		n, err := unix.Getrandom(p, unix.GRND_NONBLOCK)
		if !errors.Is(err, unix.EAGAIN) && !errors.Is(err, unix.EINTR) {
			return n, err
		}
		time.Sleep(10 * time.Millisecond) // The host's own generator is not initialised yet.
	}
	return 0, context.Cause(ctx)
}

// draw returns exactly size bytes or an error, by the deadline even if the source ignores it.
func (s Source) draw(ctx context.Context, size int) ([]byte, error) {
	if s == nil {
		s = system
	}
	drawn := make([]byte, size)
	done := make(chan error, 1)
	go func() {
		n, err := s(ctx, drawn)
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

// sourceError blames a source for its failure, unless the caller cancelled.
func sourceError(cause Cause, name string, err error) error {
	if errors.Is(err, context.Canceled) {
		return err
	}
	return because(cause, fmt.Errorf("the %s source failed: %w", name, err))
}

func (m *Machine) drawGeneration(ctx context.Context, parent protocol.Generation) error {
	drawn, err := m.options.Generations.draw(ctx, len(m.generation))
	if err == nil {
		switch m.generation = protocol.Generation(drawn); {
		case m.generation.IsZero():
			err = errors.New("it returned zero")
		case m.generation == parent:
			err = errors.New("it returned the parent's ID")
		default:
			return nil
		}
	}
	return sourceError(CauseGenerationSource, "generation ID", err)
}
