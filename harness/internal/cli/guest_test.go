package cli

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"io"
	"net"
	"os"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/clonecheck/clonecheck/guestagent"
	"github.com/clonecheck/clonecheck/guestagent/protocol"
	"github.com/clonecheck/clonecheck/guestagent/repair"
	"github.com/clonecheck/clonecheck/harness/internal/exit"
	"github.com/clonecheck/clonecheck/harness/internal/handshake"
)

// fakeGuest has no generation ID, so that it can stand for its own clone. If watched is set, its kernel has one.
type fakeGuest struct {
	repair.System
	steps []protocol.Step

	mu                sync.Mutex
	watched, restored bool
	frozen            bool
	identity          protocol.Identity
	seed              []byte
	// data is each key and value that the hook got.
	data []string
}

func (g *fakeGuest) set(change func()) error {
	g.mu.Lock()
	defer g.mu.Unlock()
	change()
	return nil
}

func (g *fakeGuest) isFrozen() (frozen bool) {
	_ = g.set(func() { frozen = g.frozen })
	return frozen
}

func (g *fakeGuest) Capabilities() []protocol.Step        { return g.steps }
func (g *fakeGuest) AwaitGenerator(context.Context) error { return nil }
func (g *fakeGuest) MarkBoundary() error                  { return g.set(func() { g.restored = false }) }
func (g *fakeGuest) OnlineVPs() ([]int, error)            { return []int{0, 1}, nil }
func (g *fakeGuest) SetWallClock(time.Time) error         { return nil }
func (g *fakeGuest) Rekey() error                         { return nil }
func (g *fakeGuest) Freeze(context.Context) error         { return g.set(func() { g.frozen = true }) }
func (g *fakeGuest) Thaw() error                          { return g.set(func() { g.frozen = false }) }
func (g *fakeGuest) AddEntropy(seed []byte) error {
	return g.set(func() { g.seed = bytes.Clone(seed) })
}

func (g *fakeGuest) Origin(context.Context) (origin repair.Origin, _ error) {
	err := g.set(func() {
		if g.restored {
			origin = repair.Restored
		} else if g.watched {
			origin = repair.Same
		}
	})
	return origin, err
}

func (g *fakeGuest) SetIdentity(identity protocol.Identity) error {
	return g.set(func() { g.identity = identity })
}

// serveGuest enters a new folder with an agent behind the socket "agent". Its hook fails for one kind of event.
func serveGuest(t *testing.T, failing repair.EventKind) *fakeGuest {
	t.Chdir(t.TempDir())
	listener, err := net.Listen("unix", "agent")
	require.NoError(t, err)
	t.Cleanup(func() { listener.Close() })
	guest := &fakeGuest{steps: []protocol.Step{protocol.StepWallClock, protocol.StepIdentity, protocol.StepEntropy, protocol.StepHooks}}
	agent := guestagent.New(guest, func(_ context.Context, event repair.Event) error {
		if event.Kind == failing {
			return errors.New("the hook broke")
		}
		return guest.set(func() {
			for _, key := range event.Data.Keys() {
				guest.data = append(guest.data, key+" "+string(event.Data[key]))
			}
		})
	})
	go func() { _ = agent.Serve(listener) }()
	return guest
}

func runGuestTo(t *testing.T, output io.Writer, line string) error {
	cmd := root()
	cmd.SetOut(output)
	cmd.SetErr(io.Discard)
	cmd.SetArgs(append([]string{"guest"}, strings.Fields(line)...))
	return cmd.ExecuteContext(t.Context())
}

// runGuest requires the exit code, and leaves the output in the file "last".
func runGuest(t *testing.T, code exit.Code, line string) (result handshake.Result) {
	var output bytes.Buffer
	err := runGuestTo(t, &output, line)
	require.Equal(t, code, exit.Of(err), "%v", err)
	require.NoError(t, json.Unmarshal(output.Bytes(), &result))
	require.NoError(t, os.WriteFile("last", output.Bytes(), 0o600))
	return result
}

func TestGuestCommandsHoldResumeAndRepair(t *testing.T) {
	guest := serveGuest(t, "")
	runGuest(t, 0, "prepare --serial agent")
	assert.True(t, guest.isFrozen())
	assert.Equal(t, handshake.Resumed, runGuest(t, 0, "resume --serial agent --prepared last").Outcome)
	assert.False(t, guest.isFrozen())

	seen := map[string]bool{}
	for range 2 {
		runGuest(t, 0, "prepare --serial agent")
		saved, err := os.ReadFile("last")
		require.NoError(t, errors.Join(err, os.WriteFile("last", append([]byte("\ufeff"), saved...), 0o600)))
		result := runGuest(t, 0, "repair --serial agent --prepared last --hostname web-7")
		require.False(t, guest.isFrozen())
		assert.Equal(t, []any{handshake.Ready, "web-7", guest.identity}, []any{result.Outcome, result.Identity.Hostname, result.Identity})
		assert.Len(t, guest.seed, 64)
		seen[string(guest.seed)], seen[result.Identity.MachineID], seen[result.Identity.BootID] = true, true, true
	}
	assert.Len(t, seen, 6)
}

func TestAFailedRepairSaysToDestroyTheClone(t *testing.T) {
	guest := serveGuest(t, repair.PostRestore)
	runGuest(t, 0, "prepare --serial agent")
	result := runGuest(t, exit.Failed, "repair --serial agent --prepared last")
	assert.True(t, result.Destroy)
	assert.Regexp(t, "the hook broke.*still held; destroy this clone", result.Error)
	assert.True(t, guest.isFrozen())
}

type fullDisk struct{}

func (fullDisk) Write([]byte) (int, error) { return 0, syscall.ENOSPC }

func TestAPrepareThatIsOfNoUseIsUndone(t *testing.T) {
	guest := serveGuest(t, "")
	require.ErrorIs(t, runGuestTo(t, fullDisk{}, "prepare --serial agent"), syscall.ENOSPC)
	assert.False(t, guest.isFrozen())

	guest = serveGuest(t, "")
	guest.steps = nil
	assert.Contains(t, runGuest(t, exit.Failed, "prepare --serial agent").Error, `"entropy"`)
	assert.False(t, guest.isFrozen())
	assert.ErrorContains(t, runGuestTo(t, io.Discard, "repair --serial agent --prepared last"), "that prepare failed")
}

func TestAGuestThatNeverAnswersNamesTheTimeout(t *testing.T) {
	t.Chdir(t.TempDir())
	assert.Regexp(t, "--timeout 100ms.*no such file", runGuest(t, exit.Failed, "prepare --vsock none --timeout 100ms").Error)
}

func TestWrongUsageLeavesTheCloneItsOneRepair(t *testing.T) {
	serveGuest(t, "")
	runGuest(t, 0, "prepare --serial agent")
	require.NoError(t, errors.Join(os.WriteFile("empty", nil, 0o600), os.WriteFile("other", []byte("{}"), 0o600)))
	for flags, want := range map[string]string{
		"--serial agent --prepared last --hostname web_7": "host name",
		"--serial agent --prepared last --vps 1":          "2 were online",
		"--serial agent --prepared last --vps 3":          "cannot bring VPs online",
		"--serial agent --prepared last --timeout 0":      "--timeout",
		"--serial agent --prepared last --vsock agent":    "one of --vsock and --serial",
		"--serial last --prepared last":                   "not a Unix socket",
		"--serial agent --prepared empty":                 "output of `clonecheck guest prepare`",
		"--serial agent --prepared other":                 "output of `clonecheck guest prepare`",
		"--serial agent --prepared /dev/zero":             "output of `clonecheck guest prepare`",
		"--serial agent":                                  `"prepared" not set`,
	} {
		err := runGuestTo(t, io.Discard, "repair "+flags)
		require.ErrorContains(t, err, want)
		assert.Equal(t, exit.Broken, exit.Of(err), flags)
	}
	runGuest(t, 0, "repair --serial agent --prepared last")
}
