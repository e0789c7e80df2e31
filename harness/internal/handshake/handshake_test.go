package handshake

import (
	"context"
	"net"
	"os"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/clonecheck/clonecheck/guestagent/protocol"
)

var declared = &protocol.Declaration{Prepare: "P", Capabilities: protocol.Steps(), Generation: protocol.Generation{1}, OnlineVPs: 1}

// scripted returns a host whose guest answers each hello, and only the other requests that replies lists.
func scripted(t *testing.T, replies map[protocol.Type]protocol.Message) *protocol.Host {
	replies[protocol.Hello] = protocol.Message{Type: protocol.Welcome}
	host := &protocol.Host{Dial: func(context.Context) (net.Conn, error) {
		ours, theirs := net.Pipe()
		go func() {
			stream := protocol.NewStream(theirs)
			for request, err := stream.Receive(); err == nil; request, err = stream.Receive() {
				if reply, ok := replies[request.Type]; ok {
					reply.Transaction = request.Transaction
					_ = stream.Send(reply)
				}
			}
		}()
		return ours, nil
	}}
	t.Cleanup(host.Close)
	return host
}

// synctest's clock is a fake, so these times are exact.
func TestAPrepareAndItsUndoShareTheTimeout(t *testing.T) {
	for _, undone := range []bool{true, false} {
		synctest.Test(t, func(t *testing.T) {
			replies := map[protocol.Type]protocol.Message{}
			if undone {
				replies[protocol.Resume] = protocol.Message{Type: protocol.Resumed}
			}
			began := time.Now()
			result := Prepare(t.Context(), 8*time.Second, scripted(t, replies), nil)
			assert.Equal(t, Failed, result.Outcome)
			if undone {
				assert.Equal(t, 6*time.Second, time.Since(began))
				assert.Regexp(t, "--timeout 8s.*the guest runs on", result.Error)
				assert.Nil(t, result.Guest)
			} else {
				assert.Equal(t, 8*time.Second, time.Since(began))
				assert.Regexp(t, "The undo failed too.*may still be held", result.Error)
				assert.NotEmpty(t, result.Guest.Prepare)
			}
		})
	}
}

func TestAnInterruptedPrepareIsUndoneWithinABound(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		began := time.Now()
		assert.Contains(t, Prepare(ctx, time.Hour, scripted(t, map[protocol.Type]protocol.Message{}), nil).Error, `waiting for the guest's "resumed"`)
		assert.Equal(t, time.Second+mostUndoTime, time.Since(began))
	})
}

func TestAnAgentThatTellsNoStateIsNotGuessedAt(t *testing.T) {
	acknowledgement := func(id protocol.Generation, failing protocol.Step) protocol.Message {
		ack := protocol.Message{Type: protocol.Repaired, Generation: id}
		for _, step := range protocol.Steps() {
			if step == failing {
				ack.Steps = append(ack.Steps, protocol.StepResult{Step: step, Status: protocol.Failed})
				break
			}
			ack.Steps = append(ack.Steps, protocol.StepResult{Step: step, Status: protocol.Done})
		}
		return ack
	}
	type script = map[protocol.Type]protocol.Message
	good, refusal := acknowledgement(protocol.Generation{2}, ""), protocol.Message{Type: protocol.Refusal}
	for name, test := range map[string]struct {
		replies script
		destroy bool
		says    string
	}{
		"silence":            {script{}, false, "may be repeated"},
		"a refusal":          {script{protocol.Repair: refusal}, false, "does not say"},
		"an unknown state":   {script{protocol.Repair: {Type: protocol.Refusal, State: "later"}}, false, "does not say"},
		"the source":         {script{protocol.Repair: acknowledgement(declared.Generation, protocol.StepGeneration)}, false, "the source"},
		"a failed step":      {script{protocol.Repair: acknowledgement(protocol.Generation{2}, protocol.StepHooks)}, true, "still held"},
		"no word of ready":   {script{protocol.Repair: good}, false, "may be running"},
		"a refused commit":   {script{protocol.Repair: good, protocol.Commit: refusal}, true, "may have run"},
		"an ID that was old": {script{protocol.Repair: acknowledgement(declared.Generation, "")}, true, "not released"},
	} {
		synctest.Test(t, func(t *testing.T) {
			ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
			defer cancel()
			result := Repair(ctx, scripted(t, test.replies), declared, protocol.Order{})
			assert.Equal(t, []any{Failed, test.destroy}, []any{result.Outcome, result.Destroy}, name)
			assert.Contains(t, result.Error, test.says, name)
		})
	}
}

// Users keep this output beside their snapshots, so every release must read it.
func TestStoredOutputOfAPrepareStillOpens(t *testing.T) {
	stored, err := os.ReadFile("testdata/prepared.json")
	require.NoError(t, err)
	result, err := Parse(string(stored))
	require.NoError(t, err)
	assert.Equal(t, []protocol.Step{"generation", "wall-clock", "identity", "entropy", "vps", "hooks"}, result.Guest.Capabilities)
	assert.Contains(t, string(stored), `"generation":"`+result.Guest.Generation.String())
	require.NoError(t, CheckOrder(result, protocol.Order{VPs: 2}))

	for text, want := range map[string]string{
		string(stored) + string(stored):          "line 2",
		`{"outcome":"failed","Outcome":"ready"}`: "duplicate key",
	} {
		_, err := Parse(text)
		assert.ErrorContains(t, err, want)
	}
}
