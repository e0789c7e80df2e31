package guestagent

import (
	"bytes"
	"os"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/clonecheck/clonecheck/guestagent/protocol"
)

// playEarlierHost sends what `clonecheck guest` of 0514833 sent for a prepare and a repair, with another seed. It
// returns the last reply of each type.
func playEarlierHost(t *testing.T, m *machine) map[protocol.Type]protocol.Message {
	frames, err := os.ReadFile("testdata/host-0514833.frames")
	require.NoError(t, err)
	agent, stream := newAgent(m), protocol.NewStream(bytes.NewBuffer(frames))
	replies := map[protocol.Type]protocol.Message{}
	for request, err := stream.Receive(); err == nil; request, err = stream.Receive() {
		reply := agent.handle(request)
		if replies[reply.Type] = reply; reply.Type == protocol.Prepared {
			m.id = cloneID
		}
	}
	return replies
}

func statuses(ack protocol.Message) (all []string) {
	for _, step := range ack.Steps {
		all = append(all, string(step.Step)+" "+string(step.Status))
	}
	return all
}

// That host accepts exactly these six steps.
func TestAnEarlierHostsCloneGetsANetworkIdentityToo(t *testing.T) {
	steps := []string{"generation done", "wall-clock done", "identity done", "entropy done", "vps done", "hooks done"}
	m := newMachine()
	nics := withNICs(m, "eth0")
	replies := playEarlierHost(t, m)
	assert.Equal(t, steps, statuses(replies[protocol.Repaired]))
	assert.Contains(t, replies, protocol.Ready)
	assert.Equal(t, []any{"web-8", drawnMAC, false}, []any{m.identity.Hostname, nics.nics[0].MAC, m.frozen})

	m = newMachine()
	withNICs(m, "eth0")
	m.failing, steps[5] = "net repair", "hooks failed"
	replies = playEarlierHost(t, m)
	require.Equal(t, steps, statuses(replies[protocol.Repaired]))
	assert.Contains(t, replies[protocol.Repaired].Steps[5].Error, "repairing the network")
	assert.True(t, m.frozen)
}
