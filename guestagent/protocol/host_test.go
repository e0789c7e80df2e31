package protocol

import (
	"bytes"
	"context"
	"errors"
	"net"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/clonecheck/clonecheck/guestagent/internal/frame"
)

var (
	declared = &Declaration{Prepare: "P", Capabilities: Steps(), Generation: Generation{1}, OnlineVPs: 1}
	order    = Order{Generation: Generation{2}, Seed: []byte("a secret seed of thirty-two bytes")}
)

// scripted returns a host whose guest reads one request past the hello, sends the answers and hangs up.
func scripted(answer func(request Message) []Message) *Host {
	return &Host{Dial: func(context.Context) (net.Conn, error) {
		ours, theirs := net.Pipe()
		go func() {
			defer theirs.Close()
			stream := NewStream(theirs)
			request, err := stream.Receive()
			if request.Type == Hello {
				_ = stream.Send(Message{Type: Welcome, Transaction: request.Transaction})
				request, err = stream.Receive()
			}
			if err == nil {
				for _, reply := range answer(request) {
					_ = stream.Send(reply)
				}
			}
		}()
		return ours, nil
	}}
}

func acknowledge(request Message) Message {
	ack := Message{Type: Repaired, Transaction: request.Transaction, Generation: order.Generation}
	for _, step := range Steps() {
		ack.Steps = append(ack.Steps, StepResult{Step: step, Status: Done})
	}
	return ack
}

func TestOnlyAFlawlessAcknowledgementIsAccepted(t *testing.T) {
	flaws := []func(ack *Message, i int){
		func(ack *Message, _ int) { ack.Transaction = "another" },
		func(ack *Message, _ int) { ack.Transaction = "" },
		func(ack *Message, _ int) { ack.Type = Ready },
		func(ack *Message, _ int) { ack.Type = Refusal },
		func(ack *Message, _ int) { ack.Generation = Generation{} },
		func(ack *Message, _ int) { ack.Generation = declared.Generation },
		func(ack *Message, i int) { ack.Generation[10+i] = 1 },
		func(ack *Message, i int) { ack.Steps = ack.Steps[:i] },
		func(ack *Message, i int) { ack.Steps = append(ack.Steps, ack.Steps[i]) },
		func(ack *Message, i int) { ack.Steps[i], ack.Steps[(i+1)%6] = ack.Steps[(i+1)%6], ack.Steps[i] },
		func(ack *Message, i int) { ack.Steps[i].Status = Failed },
		func(ack *Message, i int) { ack.Steps[i].Status = Skipped },
		func(ack *Message, i int) { ack.Steps[i].Status = Unsupported },
		func(ack *Message, i int) { ack.Steps[i].Status = "" },
	}
	rapid.Check(t, func(t *rapid.T) {
		flaw, step := rapid.IntRange(-1, len(flaws)-1).Draw(t, "flaw"), rapid.IntRange(0, 5).Draw(t, "step")
		stale := rapid.SliceOfN(rapid.SampledFrom([]Type{Welcome, Prepared, Ready, Refusal}), 0, 3).Draw(t, "stale replies")
		cancelled := rapid.IntRange(0, 4).Draw(t, "cancel") == 4
		ctx, cancel := context.WithCancel(t.Context())
		defer cancel()
		host := scripted(func(request Message) (replies []Message) {
			for _, kind := range stale {
				replies = append(replies, Message{Type: kind, Transaction: "earlier"})
			}
			ack := acknowledge(request)
			if flaw >= 0 {
				flaws[flaw](&ack, step)
			}
			if cancelled {
				cancel()
			}
			return append(replies, ack)
		})
		defer host.Close()
		_, err := host.Repair(ctx, declared, order)
		require.Equal(t, flaw < 0 && !cancelled, err == nil, "%v", err)
	})
}

func TestAHostThatDoesNotKnowTheIDTakesAnyNewOne(t *testing.T) {
	for id, accepted := range map[Generation]bool{{9}: true, declared.Generation: false, {}: false} {
		host := scripted(func(request Message) []Message {
			ack := acknowledge(request)
			ack.Generation = id
			return []Message{ack}
		})
		_, err := host.Repair(t.Context(), declared, Order{Seed: order.Seed})
		assert.Equal(t, accepted, err == nil, "%s: %v", id, err)
	}
}

func TestACommitIsRepeatedAfterACutButARepairIsNot(t *testing.T) {
	var requests atomic.Int32
	host := scripted(func(request Message) []Message {
		if requests.Add(1) < 3 {
			return nil
		}
		return []Message{{Type: Ready, Transaction: request.Transaction}}
	})
	_, err := host.Repair(t.Context(), declared, order)
	require.ErrorIs(t, err, errCut)
	assert.EqualValues(t, 1, requests.Load())
	require.NoError(t, host.Commit(t.Context(), Message{Transaction: "R"}))
	assert.EqualValues(t, 3, requests.Load())
}

// On a serial line, the answer to a prepare that was given up arrives ahead of its resume's.
func TestALateAnswerToThePrepareDoesNotFailItsResume(t *testing.T) {
	for _, late := range []Message{{Type: Prepared}, {Type: Refusal, Refuses: Prepare}} {
		late.Transaction = "P"
		host := scripted(func(Message) []Message { return []Message{late, {Type: Resumed, Transaction: "P"}} })
		require.NoError(t, host.Resume(t.Context(), "P"), late.Type)
	}
	for _, refuses := range []Type{Resume, ""} {
		host := scripted(func(Message) []Message {
			return []Message{{Type: Refusal, Refuses: refuses, Transaction: "P", Error: "no"}}
		})
		assert.ErrorContains(t, host.Resume(t.Context(), "P"), `refused "resume": no`)
	}
}

func TestAnEchoOfTheHelloIsNeitherAnAnswerNorAFault(t *testing.T) {
	var transcript strings.Builder
	host := &Host{Transcript: &transcript, Dial: func(context.Context) (net.Conn, error) {
		ours, theirs := net.Pipe()
		go func() {
			defer theirs.Close()
			stream := NewStream(theirs)
			hello, _ := stream.Receive()
			_ = stream.Send(hello)
			_ = stream.Send(Message{Type: Welcome, Transaction: hello.Transaction})
		}()
		return ours, nil
	}}
	defer host.Close()
	require.NoError(t, host.AwaitAgent(t.Context()))
	assert.Contains(t, transcript.String(), `"welcome"`)
}

func TestASocketPathThatIsTooLongFailsAtOnce(t *testing.T) {
	path := filepath.Join(t.TempDir(), strings.Repeat("l", 108))
	host := Host{Dial: func(ctx context.Context) (net.Conn, error) { return new(net.Dialer).DialContext(ctx, "unix", path) }}
	ctx, cancel := context.WithTimeout(t.Context(), 5*time.Second)
	defer cancel()
	assert.ErrorContains(t, host.AwaitAgent(ctx), path+" is longer than the 107 bytes")
}

func TestAGuestCannotKeepTheHostReading(t *testing.T) {
	host := scripted(func(Message) (replies []Message) {
		for range 1000 {
			replies = append(replies, Message{Type: Ready, Transaction: "another"})
		}
		return replies
	})
	_, err := host.Prepare(t.Context(), "P")
	assert.ErrorIs(t, err, ErrMalformed)
}

func TestTheTranscriptHoldsNoSeedEvenIfTheGuestEchoesIt(t *testing.T) {
	var transcript strings.Builder
	host := scripted(func(request Message) []Message {
		ack := acknowledge(request)
		ack.Seed = request.Seed
		return []Message{ack}
	})
	host.Transcript = &transcript
	_, err := host.Repair(t.Context(), declared, order)
	require.NoError(t, err)
	assert.Equal(t, 2, strings.Count(transcript.String(), `"seed_bytes":33`))
	assert.NotContains(t, transcript.String(), `"seed":`)
}

func TestIdentity(t *testing.T) {
	one, two := Identity{}.Complete(Generation{1}), Identity{}.Complete(Generation{15: 1})
	require.NoError(t, errors.Join(one.Validate(), two.Validate()))
	assert.NotEqual(t, one.Hostname, two.Hostname)
	assert.NotEqual(t, one.MachineID, two.MachineID)
	assert.NotEqual(t, one.BootID, two.BootID)
	assert.Equal(t, one, one.Complete(Generation{3}))
	for _, name := range []string{"a", "7", "xn--a.Example-1.b", strings.Repeat("a", 64)} {
		require.NoError(t, Identity{Hostname: name}.Complete(Generation{1}).Validate())
	}
	for _, bad := range []Identity{
		{Hostname: "a\n"}, {Hostname: "-a"}, {Hostname: strings.Repeat("a", 65)},
		{MachineID: strings.Repeat("A", 32)}, {BootID: one.MachineID},
		{Hostname: "a..b"}, {Hostname: "a-"}, {Hostname: "a."}, {Hostname: "a-.b"}, {Hostname: "a.-b"},
		{MachineID: strings.Repeat("0", 32)}, {BootID: "00000000-0000-0000-0000-000000000000"},
	} {
		assert.Error(t, bad.Complete(Generation{1}).Validate(), "%q", bad)
	}
}

func FuzzMessage(f *testing.F) {
	var good bytes.Buffer
	require.NoError(f, NewStream(&good).Send(acknowledge(Message{Transaction: "R"})))
	for _, seed := range []string{
		good.String()[14 : good.Len()-1], `{"v":1,"type":"repaired","txn":"R","steps":[null]}`, `{"v":1e99}`, `{"generation":"00"}`, "null", "[",
	} {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, payload []byte) {
		message, err := NewStream(bytes.NewBuffer(frame.Encode(payload))).Receive()
		if err != nil {
			return
		}
		assert.NotEmpty(t, message.Transaction)
		if accept(declared, Message{Generation: order.Generation, Seed: order.Seed}, message) == nil {
			assert.Equal(t, order.Generation, message.Generation)
			for i, step := range Steps() {
				assert.Equal(t, []any{step, Done}, []any{message.Steps[i].Step, message.Steps[i].Status})
			}
		}
	})
}
