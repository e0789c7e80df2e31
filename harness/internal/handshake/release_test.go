package handshake

import (
	"bytes"
	"cmp"
	"context"
	"os"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/clonecheck/clonecheck/guestagent/protocol"
)

// earlierAgent answers as the agent of 0514833 did in a real guest.
func earlierAgent(t *testing.T) (*protocol.Host, Result) {
	frames, err := os.ReadFile("testdata/agent-0514833.frames")
	require.NoError(t, err)
	requests := map[protocol.Type]protocol.Type{protocol.Prepared: protocol.Prepare, protocol.Repaired: protocol.Repair, protocol.Ready: protocol.Commit}
	stream, replies := protocol.NewStream(bytes.NewBuffer(frames)), map[protocol.Type]protocol.Message{}
	for reply, err := stream.Receive(); err == nil; reply, err = stream.Receive() {
		replies[cmp.Or(reply.Refuses, requests[reply.Type])] = reply
	}
	host := scripted(t, replies)
	prepared := Prepare(t.Context(), time.Minute, host, func(context.Context, Result) error { return nil })
	require.Equal(t, Prepared, prepared.Outcome, prepared.Error)
	return host, prepared
}

func TestAnEarlierAgentsCloneIsReadyButItsNetworkIsNotCalledRepaired(t *testing.T) {
	host, prepared := earlierAgent(t)
	result := Repair(t.Context(), host, prepared.Guest, protocol.Order{})
	require.Equal(t, Ready, result.Outcome, result.Error)
	assert.Contains(t, result.Steps, protocol.StepResult{Step: protocol.StepNetwork, Status: protocol.Unsupported})
	for _, warning := range []string{prepared.Warning, result.Warning} {
		assert.Contains(t, warning, "keeps its source's MAC")
	}
}

func TestAnEarlierAgentIsNotAskedForWhatItWouldIgnore(t *testing.T) {
	host, prepared := earlierAgent(t)
	for _, order := range []protocol.Order{{NICs: []protocol.NIC{{MAC: protocol.MAC{2}}}}, {Data: protocol.Data{"a": nil}}} {
		require.ErrorContains(t, CheckOrder(prepared, order), "too old")
		_, err := host.Repair(t.Context(), prepared.Guest, order)
		require.ErrorContains(t, err, "too old")
	}
	assert.Zero(t, host.RepairSent())
	require.ErrorContains(t, CheckOrder(prepared, protocol.Order{}, protocol.StepNetwork), `required capability "network"`)
	require.ErrorContains(t, CheckWake(prepared), "too old")
	for _, result := range []Result{Wake(t.Context(), host, nil), Status(t.Context(), host)} {
		assert.Equal(t, Failed, result.Outcome)
		assert.Contains(t, result.Error, "too old for this, and nothing has changed")
	}
}
