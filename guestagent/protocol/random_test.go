package protocol

import (
	"context"
	"net"
	"testing"

	"github.com/stretchr/testify/require"
)

// unnoticed is a context whose end no waiter has seen yet.
type unnoticed struct{ context.Context }

func (unnoticed) Done() <-chan struct{} { return nil }

// A source that reads a socket closes it at a cancel, and its error may arrive first.
func TestASourceIsNotBlamedForACancel(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	source := Random(func(context.Context, []byte) (int, error) {
		cancel()
		return 0, net.ErrClosed
	})
	_, err := source.Draw(unnoticed{ctx}, SeedBytes)
	require.ErrorIs(t, err, context.Canceled)
}
