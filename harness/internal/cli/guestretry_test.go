package cli

import (
	"context"
	"io"
	"net"
	"os"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/clonecheck/clonecheck/guestagent/protocol"
	"github.com/clonecheck/clonecheck/harness/internal/exit"
	"github.com/clonecheck/clonecheck/harness/internal/handshake"
)

const repairLine, resumeLine = "repair --serial agent --prepared prepared ", "resume --serial agent --prepared prepared"

// preparedGuest leaves the output of its prepare in the file "prepared".
func preparedGuest(t *testing.T, watched, restored bool) (*fakeGuest, *protocol.Declaration) {
	guest := serveGuest(t, "")
	declared := runGuest(t, 0, "prepare --serial agent").Guest
	require.NoError(t, os.Rename("last", "prepared"))
	_ = guest.set(func() { guest.watched, guest.restored = watched, restored })
	return guest, declared
}

// loseAnswer plays a host that dies between its repair and its commit.
func loseAnswer(t *testing.T, declared *protocol.Declaration) protocol.Identity {
	host := &protocol.Host{Dial: func(ctx context.Context) (net.Conn, error) { return new(net.Dialer).DialContext(ctx, "unix", "agent") }}
	defer host.Close()
	identity := protocol.Identity{Hostname: "web-7"}.Complete(protocol.Generation{7})
	_, err := host.Repair(t.Context(), declared, protocol.Order{Identity: identity, Seed: make([]byte, 32)})
	require.NoError(t, err)
	return identity
}

func failsWith(t *testing.T, line string, state protocol.State, destroy bool, says string) {
	t.Helper()
	result := runGuest(t, exit.Failed, line)
	assert.Equal(t, []any{state, destroy}, []any{result.State, result.Destroy}, result.Error)
	assert.Regexp(t, says, result.Error)
	if !destroy {
		assert.NotContains(t, result.Error, "destroy")
	}
}

func TestARepeatedRepairFinishesTheFirst(t *testing.T) {
	guest, declared := preparedGuest(t, true, true)
	identity := loseAnswer(t, declared)
	failsWith(t, repairLine+"--hostname web-8", protocol.StateRepaired, false, `"web-7", not "web-8".* is held`)
	require.True(t, guest.isFrozen())
	for _, flags := range []string{"--hostname web-7", "", "--vps 2 --boot-id " + identity.BootID} {
		result := runGuest(t, 0, repairLine+flags)
		assert.Equal(t, []any{handshake.Ready, identity}, []any{result.Outcome, result.Identity})
		assert.False(t, guest.isFrozen())
	}
	assert.Equal(t, make([]byte, 32), guest.seed, "a second seed was taken")
	failsWith(t, repairLine+"--hostname web-8", protocol.StateReady, false, "workload runs")
	failsWith(t, resumeLine, protocol.StateReady, false, "is a clone")

	_ = guest.set(func() { guest.restored = true })
	failsWith(t, repairLine, protocol.StateUnusable, true, "copy")
}

func TestAGuestWithNoIDNeverVouchesForAnEarlierRepair(t *testing.T) {
	_, declared := preparedGuest(t, false, false)
	loseAnswer(t, declared)
	failsWith(t, repairLine, protocol.StateRepaired, true, "cannot tell.*still held")

	preparedGuest(t, false, false)
	runGuest(t, 0, repairLine)
	failsWith(t, repairLine, protocol.StateReady, false, "cannot tell.*workload runs")
}

func TestAStepThatReachesTheWrongGuestDoesNoHarm(t *testing.T) {
	source, _ := preparedGuest(t, true, false)
	failsWith(t, repairLine, protocol.StateSource, false, "This is a source")
	runGuest(t, 0, resumeLine)
	runGuest(t, 0, resumeLine)
	failsWith(t, repairLine, protocol.StateRunning, false, "it runs")
	assert.False(t, source.isFrozen())

	clone, _ := preparedGuest(t, true, true)
	failsWith(t, resumeLine, protocol.StateClone, false, "until it is repaired")
	failsWith(t, "prepare --serial agent", protocol.StateClone, false, "until it is repaired")
	assert.True(t, clone.isFrozen())
	runGuest(t, 0, repairLine)
}

func TestARepeatedPrepareTakesOverFromTheFirst(t *testing.T) {
	source, _ := preparedGuest(t, true, false)
	runGuest(t, 0, "prepare --serial agent")
	require.NoError(t, os.Rename("last", "second"))
	failsWith(t, resumeLine, protocol.StateSource, false, "another prepare")
	runGuest(t, 0, "resume --serial agent --prepared second")
	assert.False(t, source.isFrozen())
}

func TestTheTimeoutEndsTheWaitForPreparedAndForTheOutputsReader(t *testing.T) {
	t.Chdir(t.TempDir())
	stalledInput, _ := io.Pipe()
	defer stalledInput.Close()
	cmd := root()
	cmd.SetIn(stalledInput)
	cmd.SetArgs([]string{"guest", "resume", "--serial", "agent", "--prepared", "-", "--timeout", "1ms"})
	require.ErrorContains(t, cmd.ExecuteContext(t.Context()), "--prepared -: --timeout 1ms has passed")

	unread, stalledOutput := io.Pipe()
	defer unread.Close()
	require.ErrorContains(t, runGuestTo(t, stalledOutput, "prepare --serial none --timeout 1ms"), "--timeout 1ms has passed")
}
