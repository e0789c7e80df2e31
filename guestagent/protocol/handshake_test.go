package protocol

import (
	"context"
	"errors"
	"net"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestAHoldLastsUntilAResumeIsAnswered(t *testing.T) {
	var answer Type
	hold := Hold{Host: scripted(func(request Message) []Message {
		return []Message{{Type: answer, Transaction: request.Transaction, VPs: 1}}
	})}
	defer hold.Host.Close()

	answer = Refusal
	require.Error(t, hold.Prepare(t.Context()))
	assert.NotEmpty(t, hold.Transaction, "a prepare that arrived needs a resume")
	assert.Nil(t, hold.Guest)

	answer = Prepared
	require.NoError(t, hold.Prepare(t.Context()))
	assert.Equal(t, hold.Transaction, hold.Guest.Prepare)
	assert.Nil(t, hold.Host.conn, "a connection would be open at the boundary")

	answer = Refusal
	require.Error(t, hold.Resume(t.Context()))
	assert.NotEmpty(t, hold.Transaction)
	assert.Nil(t, hold.Guest, "the workload may run")

	answer = Resumed
	require.NoError(t, hold.Resume(t.Context()))
	assert.Empty(t, hold.Transaction)
}

func TestAGuestThatTookNoConnectionNeedsNoResume(t *testing.T) {
	hold := Hold{Host: &Host{Dial: func(context.Context) (net.Conn, error) { return nil, net.ErrClosed }}}
	ctx, cancel := context.WithTimeout(t.Context(), time.Millisecond)
	defer cancel()
	require.ErrorIs(t, hold.Prepare(ctx), context.DeadlineExceeded)
	assert.Empty(t, hold.Transaction)
}

func TestAnIdentityIsRandomUnlessTheHostDrewTheGenerationID(t *testing.T) {
	draw := func(generation Generation) Order {
		clone := Clone{Guest: declared, Order: Order{Generation: generation, Identity: Identity{Hostname: "mine"}}}
		require.NoError(t, clone.Draw(t.Context(), nil))
		require.NoError(t, clone.Order.Identity.Validate())
		assert.Equal(t, "mine", clone.Order.Identity.Hostname)
		assert.Equal(t, generation, clone.Order.Generation)
		assert.Len(t, clone.Order.Seed, SeedBytes)
		return clone.Order
	}
	first, second := draw(Generation{7}), draw(Generation{7})
	assert.Equal(t, first.Identity, second.Identity)
	assert.NotEqual(t, first.Seed, second.Seed)
	first, second = draw(Generation{}), draw(Generation{})
	assert.NotEqual(t, first.Identity, second.Identity)
}

func TestOnlyAGuestThatDeclaredEntropyIsDrawnASeed(t *testing.T) {
	failing := func(context.Context, []byte) (int, error) { return 0, errors.ErrUnsupported }
	require.ErrorIs(t, new(Clone).Check(nil, true), ErrUnprepared)
	require.ErrorIs(t, (&Clone{Guest: declared}).Draw(t.Context(), failing), errors.ErrUnsupported)

	clone := Clone{Guest: &Declaration{Capabilities: []Step{StepIdentity}}}
	require.ErrorContains(t, clone.Check(nil, false), `"entropy"`)
	require.ErrorContains(t, clone.Check([]Step{StepIdentity, StepVPs}, true), `"vps"`)
	require.NoError(t, clone.Check([]Step{StepIdentity}, true))
	require.NoError(t, clone.Draw(t.Context(), failing))
	assert.Empty(t, clone.Order.Seed)
}
