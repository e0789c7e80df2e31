package cli

import (
	"fmt"
	"strings"
	"testing"

	"github.com/spf13/pflag"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestEachCloneOfVMRestoreGetsItsOwnNIC(t *testing.T) {
	for args, want := range map[string]string{
		"": "[]",
		"--mac 02:00:00:00:00:01 --mac 02:00:00:00:00:02 --dns ::1": "[{ 02:00:00:00:00:01 [] [] [::1]} { 02:00:00:00:00:02 [] [] [::1]}]",
		"--address 10.0.0.2/24,fd00::2/64 --address 10.0.0.3/24":    "[10.0.0.2/24 fd00::2/64] [] []} { 00:00:00:00:00:00 [10.0.0.3/24]",
		"--mac 02:00:00:00:00:01":                                   "there are 1 of --mac",
		"--address 10.0.0.2/24 --address 10.0.0.3":                  `--address: netip.ParsePrefix("10.0.0.3")`,
		"--mac 02:00:00:00:00:01 --mac 01:00:00:00:00:02":           "multicast",
		"--gateway router":                                          "--gateway: ",
	} {
		var f cloneNetworkFlags
		flags := pflag.NewFlagSet("", pflag.ContinueOnError)
		f.register(flags)
		require.NoError(t, flags.Parse(strings.Fields(args)))
		if nics, err := f.nics(2); err != nil {
			assert.Contains(t, err.Error(), want, args)
		} else {
			assert.Contains(t, fmt.Sprint(nics), want, args)
		}
	}
}
