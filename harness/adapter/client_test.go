package adapter

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/clonecheck/clonecheck/guestagent/protocol"
)

// served records each request that reaches it, and answers with err.
type served struct {
	description Description
	requests    chan string
	err         error
	// release, if set, holds Restore until Cancel or the end of the connection.
	release chan struct{}
}

func (s *served) got(method string, request any) error {
	s.requests <- fmt.Sprintf("%s %+v", method, request)
	return s.err
}

func (s *served) Describe(context.Context) (Description, error)       { return s.description, s.err }
func (s *served) Boot(_ context.Context, r BootRequest) error         { return s.got("boot", r) }
func (s *served) Prepare(_ context.Context, r Request) error          { return s.got("prepare", r) }
func (s *served) Pause(_ context.Context, r Request) error            { return s.got("pause", r) }
func (s *served) Resume(_ context.Context, r Request) error           { return s.got("resume", r) }
func (s *served) Snapshot(_ context.Context, r SnapshotRequest) error { return s.got("snapshot", r) }
func (s *served) Destroy(_ context.Context, r Request) error          { return s.got("destroy", r) }
func (s *served) Alter(_ context.Context, r AlterRequest) error       { return s.got("alter", r) }

func (s *served) Status(_ context.Context, r Request) (Status, error) {
	return Status{State: Paused, VPRuns: 3}, s.got("status", r)
}

func (s *served) Cancel(context.Context, Request) error {
	close(s.release)
	return nil
}

func (s *served) Restore(ctx context.Context, r RestoreRequest) (RestoreResult, error) {
	err := s.got("restore", fmt.Sprintf("%d %+v", *r.VPs, r.Machine))
	select {
	case <-s.release:
	case <-ctx.Done():
	}
	return RestoreResult{Generation: protocol.Generation{15: 1}}, err
}

func serve(t *testing.T, err error) (*served, *Client, <-chan error) {
	target := &served{requests: make(chan string, 1), err: err, release: make(chan struct{})}
	ours, theirs := net.Pipe()
	ended := make(chan error, 1)
	go func() { ended <- Serve(target, theirs) }()
	client := NewClient(ours)
	t.Cleanup(func() { client.Close() })
	return target, client, ended
}

func TestEachRequestReachesItsMethod(t *testing.T) {
	target, client, _ := serve(t, nil)
	ctx := t.Context()
	r := Request{VM: "a", TimeoutMS: 5, Controls: Controls{HoldAt: "load", FailCall: 2, HostWithout: []string{"avx"}}}
	arrives := func(method string, request any, err error) {
		require.NoError(t, err, method)
		assert.Equal(t, fmt.Sprintf("%s %+v", method, request), <-target.requests)
	}
	boot, snapshot := BootRequest{Request: r, Cmdline: "a\nb", VPs: 2}, SnapshotRequest{Request: r, StayPaused: true}
	alter := AlterRequest{Path: "b", Alterations: []Alteration{AlterVendor}}
	arrives("boot", boot, client.Boot(ctx, boot))
	arrives("prepare", r, client.Prepare(ctx, r))
	arrives("pause", r, client.Pause(ctx, r))
	arrives("resume", r, client.Resume(ctx, r))
	arrives("snapshot", snapshot, client.Snapshot(ctx, snapshot))
	arrives("destroy", r, client.Destroy(ctx, r))
	arrives("alter", alter, client.Alter(ctx, alter))
	status, err := client.Status(ctx, r)
	arrives("status", r, err)
	assert.Equal(t, Status{State: Paused, VPRuns: 3}, status)
}

func TestACancelOvertakesARestore(t *testing.T) {
	target, client, _ := serve(t, nil)
	go func() {
		assert.Regexp(t, "^restore 0 ", <-target.requests, "a target of zero is not the same as none")
		_ = client.Cancel(t.Context(), Request{})
	}()
	result, err := client.Restore(t.Context(), RestoreRequest{VPs: new(0)})
	require.NoError(t, err)
	assert.Equal(t, protocol.Generation{15: 1}, result.Generation)
}

func TestServeEndsItsOperationsWhenTheHarnessGoesAway(t *testing.T) {
	target, client, ended := serve(t, nil)
	go func() {
		<-target.requests
		client.Close()
	}()
	_, err := client.Restore(t.Context(), RestoreRequest{VPs: new(1)})
	require.ErrorContains(t, err, "the adapter broke")
	assert.NoError(t, <-ended)
}

func TestOnlyATypedErrorIsTheVMMs(t *testing.T) {
	sent := &Error{Message: "no", Cause: CauseCPU, Phase: "validate", VP: new(0), Refused: true, Mismatches: []string{"vendor"}, Undo: "nor"}
	_, client, _ := serve(t, fmt.Errorf("wrapped: %w", sent))
	var received *Error
	require.ErrorAs(t, client.Pause(t.Context(), Request{}), &received)
	assert.Equal(t, sent, received)

	_, client, _ = serve(t, errors.New("a bug"))
	err := client.Pause(t.Context(), Request{})
	require.ErrorContains(t, err, "a bug")
	assert.NotErrorAs(t, err, &received)
}

// answered hands use a client whose adapter reads one request, writes reply and hangs up.
func answered(t *testing.T, reply string, use func(*testing.T, *Client)) {
	synctest.Test(t, func(t *testing.T) {
		ours, theirs := net.Pipe()
		go func() {
			defer theirs.Close()
			if _, err := bufio.NewReader(theirs).ReadString('\n'); err == nil {
				_, _ = io.WriteString(theirs, reply+"\n")
				// A hang-up may overtake the last reply. The bubble's clock moves only once that is delivered.
				_ = theirs.SetReadDeadline(time.Now().Add(time.Second))
				_, _ = theirs.Read(make([]byte, 1))
			}
		}()
		client := NewClient(ours)
		defer client.Close()
		use(t, client)
	})
}

const envelope = `{"jsonrpc":"2.0","id":1,`

var nonsense = map[string]string{
	"starting up":                                       "logs belong on standard error",
	`{"id":1,"result":null}`:                            "not a JSON-RPC 2.0 response",
	`[` + envelope + `"result":null}]`:                  "not a JSON-RPC 2.0 response",
	envelope + `"method":"pause"}`:                      "not a JSON-RPC 2.0 response",
	`{"jsonrpc":"2.0","id":1}`:                          "not a JSON-RPC 2.0 response",
	envelope + `"error":null}`:                          "not a JSON-RPC 2.0 response",
	envelope + `"error":"no"}`:                          "the adapter broke",
	envelope + `"error":{"code":1,"message":"m"}}`:      "no cause",
	envelope + `"error":{"code":-32601,"message":"m"}}`: "the adapter broke",
	`{"jsonrpc":"2.0","id":2,"result":null}`:            "closed the connection",
	strings.Repeat("x", maxMessageBytes):                "longer than",
}

func TestNonsenseIsNeitherSuccessNorTheVMMsFailure(t *testing.T) {
	for reply, want := range nonsense {
		answered(t, reply, func(t *testing.T, client *Client) {
			err := client.Pause(t.Context(), Request{})
			require.ErrorContains(t, err, want, "%.80s", reply)
			assert.NotErrorAs(t, err, new(*Error), "%.80s", reply)
			assert.Less(t, len(err.Error()), 1000)
		})
	}
}

func TestASilentAdapterCostsOnlyTheDeadline(t *testing.T) {
	ours, theirs := net.Pipe()
	go func() { _, _ = io.Copy(io.Discard, theirs) }()
	client := NewClient(ours)
	defer client.Close()
	ctx, cancel := context.WithTimeout(t.Context(), 10*time.Millisecond)
	defer cancel()
	assert.ErrorContains(t, client.Pause(ctx, Request{}), "no answer")
}

// deaf is a connection to an adapter that has closed its input, which is noticed before anything is read.
type deaf struct {
	net.Conn
	written chan struct{}
}

func (d deaf) Write([]byte) (int, error) {
	close(d.written)
	return 0, syscall.EPIPE
}

func TestAFailedWriteEndsTheConnectionWithTheAdaptersOwnCause(t *testing.T) {
	for want, adapter := range map[string]func(net.Conn){
		"closed the connection":         func(conn net.Conn) { conn.Close() },
		"logs belong on standard error": func(conn net.Conn) { _, _ = io.WriteString(conn, "usage\n") },
		"stopped reading requests":      func(net.Conn) {},
	} {
		synctest.Test(t, func(t *testing.T) {
			ours, theirs := net.Pipe()
			conn := deaf{ours, make(chan struct{})}
			client := NewClient(conn)
			defer client.Close()
			go func() {
				<-conn.written
				time.Sleep(time.Millisecond)
				adapter(theirs)
			}()
			require.ErrorContains(t, client.Pause(t.Context(), Request{}), want)
			assert.ErrorContains(t, client.Err(), want, "a case that ignores the error must not pass")
		})
	}
}

const described = `"protocol":1,"name":"n","transport":"vsock","max_vps":1,"generation_device":"acpi","clock_policies":[{}]`

func TestDescriptions(t *testing.T) {
	for change, want := range map[string]string{
		`"added_later":1`:                    "",
		`"unavailable":"why","transport":""`: "",
		`"protocol":0`:                       "speaks protocol 0",
		`"protocol":2`:                       "speaks protocol 2",
		`"name":""`:                          "no name",
		`"transport":"pigeon"`:               `"pigeon"`,
		`"max_vps":0`:                        "max_vps",
		`"max_vps":"many"`:                   "max_vps",
		`"clock_policies":[]`:                "clock_policies",
	} {
		answered(t, envelope+`"result":{`+described+","+change+"}}", func(t *testing.T, client *Client) {
			_, err := client.Describe(t.Context())
			if want == "" {
				assert.NoError(t, err, change)
			} else {
				assert.ErrorContains(t, err, want, change)
			}
		})
	}
}

func FuzzReply(f *testing.F) {
	f.Add(envelope + `"result":{` + described + "}}")
	f.Add(envelope + `"error":{"code":1,"message":"m","data":{"cause":"cpu","vp":1}}}`)
	for reply := range nonsense {
		f.Add(reply[:min(len(reply), 200)])
	}
	f.Fuzz(func(t *testing.T, reply string) {
		answered(t, reply, func(t *testing.T, client *Client) {
			d, err := client.Describe(t.Context())
			if failure, ok := errors.AsType[*Error](err); ok {
				assert.NotEmpty(t, failure.Cause)
			} else if err == nil && d.Unavailable == "" {
				assert.NotEmpty(t, d.ClockPolicies, "cases index the first policy")
				assert.Equal(t, Protocol, d.Protocol)
			}
		})
	})
}

func TestDialGuest(t *testing.T) {
	dir := t.TempDir()
	listener, err := net.Listen("unix", filepath.Join(dir, VsockSocket))
	require.NoError(t, err)
	defer listener.Close()
	dial := func(answer string) (net.Conn, error) {
		go func() {
			if conn, err := listener.Accept(); err == nil {
				defer conn.Close()
				line, _ := bufio.NewReader(conn).ReadString('\n')
				assert.Equal(t, "CONNECT 7\n", line)
				_, _ = io.WriteString(conn, answer)
			}
		}()
		return DialGuest(t.Context(), Vsock, dir, 7, "")
	}
	conn, err := dial("OK 1\nthe guest's")
	require.NoError(t, err)
	defer conn.Close()
	rest, _ := io.ReadAll(conn)
	assert.Equal(t, "the guest's", string(rest))
	for _, answer := range []string{"", "NO\n", strings.Repeat("x", 100)} {
		_, err := dial(answer)
		assert.ErrorContains(t, err, "vsock port 7", answer)
	}
}

func TestUnknownCapabilitiesAreListedOnce(t *testing.T) {
	d := Description{Capabilities: []Capability{"generation_id", Repair, MaskHost, InjectEntropy}, HarnessProvides: []Capability{"generation_id", "other"}}
	assert.Equal(t, []string{"generation_id", "other"}, d.UnknownCapabilities())

	d = Description{}
	for _, name := range definitions(t)["Capability"].Enum {
		d.Capabilities = append(d.Capabilities, Capability(name))
	}
	assert.Empty(t, d.UnknownCapabilities(), "each capability of the schema has a meaning")
}
