package cli

import (
	"encoding/json"
	"io"
	"os"
	"strings"
	"testing"

	"github.com/spf13/cobra"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/clonecheck/clonecheck/guestagent/protocol"
	"github.com/clonecheck/clonecheck/harness/internal/exit"
	"github.com/clonecheck/clonecheck/harness/internal/handshake"
)

func readOrder(t *testing.T, line string, nics ...string) (protocol.Order, error) {
	guest := &protocol.Declaration{Capabilities: append(protocol.Steps(), protocol.CanTakeData)}
	for _, name := range nics {
		guest.NICs = append(guest.NICs, protocol.NIC{Name: name})
	}
	var flags orderFlags
	cmd := new(cobra.Command)
	flags.register(cmd)
	require.NoError(t, cmd.ParseFlags(strings.Fields(line)))
	return flags.read(t.Context(), handshake.Result{Outcome: handshake.Prepared, Guest: guest})
}

func TestTheFlagsOfNICsAreGatheredByName(t *testing.T) {
	for _, test := range []struct{ nics, line, want string }{
		{
			"eth0", "--mac 52:54:00:00:00:AB --address eth0=10.0.0.7/24 --address fd00::7/64 --gateway 10.0.0.1,fe80::1",
			`[{"name":"eth0","mac":"52:54:00:00:00:ab","addresses":["10.0.0.7/24","fd00::7/64"],"gateways":["10.0.0.1","fe80::1"]}]`,
		},
		{
			"eth0 eth1", "--mac eth1=02:00:00:00:00:01 --dns eth0=10.0.0.1,10.0.0.2",
			`[{"name":"eth1","mac":"02:00:00:00:00:01"},{"name":"eth0","dns":["10.0.0.1","10.0.0.2"]}]`,
		},
		{"", "--mac 02:00:00:00:00:01", `[{"mac":"02:00:00:00:00:01"}]`},
	} {
		order, err := readOrder(t, test.line, strings.Fields(test.nics)...)
		require.NoError(t, err)
		got, err := json.Marshal(order.NICs)
		require.NoError(t, err)
		assert.JSONEq(t, test.want, string(got))
	}
}

func TestABadOrderIsNamedAndShowsNoSecret(t *testing.T) {
	t.Chdir(t.TempDir())
	for line, want := range map[string]string{
		"--mac=":                       `"" is not a MAC`,
		"--mac eth0=00:00:00:00:00:00": "all zeros",
		"--mac 02:00:00:00:00:01":      "name the one",
		"--mac 02:00:00:00:00:01 --mac 02:00:00:00:00:02": "write NIC=MAC",
		"--mac ens3=02:00:00:00:00:01":                    `no NIC "ens3", only ["eth0" "eth1"]`,
		"--address eth0=10.0.0.7":                         "with its prefix length",
		"--gateway eth0=router":                           `--gateway: "router" is not an IP address`,
		"--data hunter2":                                  "KEY=VALUE",
		"--data hunter2/=x":                               "a key of the data",
		"--data a=1 --data-file a=hunter2":                "given twice",
		"--data-file a=hunter2":                           `"a": no such file`,
		"--data-file a=/dev/zero":                         "limit of 8192",
		"--data a=" + strings.Repeat("hunter2", 2000):     "the limit is 8192",
		"--require nets":                                  "the steps are",
	} {
		_, err := readOrder(t, line, "eth0", "eth1")
		require.ErrorContains(t, err, want)
		assert.NotContains(t, err.Error(), "hunter2")
	}
}

func TestHooksGetTheDataOnceAndNoResultHasIt(t *testing.T) {
	guest, _ := preparedGuest(t, true, true)
	require.NoError(t, os.WriteFile("token", []byte("hunter2\r\n\x00\xff"), 0o600))
	const flags = "--data tenant=a=b,c --data-file token=token"
	for range 2 {
		result := runGuest(t, 0, repairLine+flags)
		var sum int64
		for _, span := range result.Times {
			sum += span.Microseconds
		}
		assert.Positive(t, sum)
		assert.Equal(t, result.TotalMicroseconds, sum)
		printed, err := os.ReadFile("last")
		require.NoError(t, err)
		assert.NotRegexp(t, "hunter2|aHVudGVy", string(printed))
	}
	assert.Equal(t, []string{"tenant a=b,c", "token hunter2\r\n\x00\xff"}, guest.data)
	failsWith(t, repairLine+"--data tenant=other", protocol.StateReady, false, "did not get this data")
}

func TestStatusFollowsAVMThatResumesAsItself(t *testing.T) {
	guest, _ := preparedGuest(t, true, true)
	status := func() []any {
		result := runGuest(t, 0, "status --serial agent")
		return []any{result.State, result.Workload, result.Repaired}
	}
	assert.Equal(t, []any{protocol.StateClone, "held", false}, status())
	failsWith(t, resumeLine, protocol.StateClone, false, "--as-itself")
	failsWith(t, "resume --serial agent --as-itself", protocol.StateClone, false, "does not name it")
	assert.Equal(t, exit.Broken, exit.Of(runGuestTo(t, io.Discard, "resume --serial agent")))
	runGuest(t, 0, resumeLine+" --as-itself")
	assert.Equal(t, []any{protocol.StateRunning, "running", false}, status())
	assert.Len(t, guest.seed, 64)
	assert.Zero(t, guest.identity)

	preparedGuest(t, true, true)
	runGuest(t, 0, repairLine)
	assert.Equal(t, []any{protocol.StateReady, "running", true}, status())
}
