package targets

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/clonecheck/clonecheck/harness/lab"
)

func TestAModeIsCheckedAgainstItsTargetAndTheSettings(t *testing.T) {
	settings := filepath.Join(t.TempDir(), "settings.json")
	for _, test := range []struct{ name, mode, settings, says string }{
		{"qemu", "uffd", `{}`, `unknown --mode "uffd": qemu has mapped-ram, template`},
		{"firecracker", "pci", `{"args": ["--enable-pci"]}`, "--mode pci sets that"},
		{"firecracker", "diff", `{"requests": {"snapshot/load": {"track_dirty_pages": false}}}`, "--mode diff sets that"},
		{"firecracker", "diff", `{"page_server": ["/bin/sh"]}`, "needs a --mode that has one"},
		{"firecracker", "uffd", `{"page_server": ["sh"]}`, "absolute path of a program"},
		{"firecracker", "uffd", `{"page_server": ["/bin/sh"], "args": ["--enable-pci"]}`, ""},
	} {
		require.NoError(t, os.WriteFile(settings, []byte(test.settings), 0o600))
		target, err := Resolve(t.Context(), Choice{Name: test.name, Mode: test.mode, Lab: lab.Never, VMMPath: "/bin/sh", VMMConfig: settings})
		if test.says != "" {
			require.ErrorContains(t, err, test.says)
			continue
		}
		require.NoError(t, err)
		assert.Equal(t, test.mode, target.Report.Mode)
	}
	_, err := Resolve(t.Context(), Choice{Name: "kvm", Mode: "pci", Lab: lab.Never})
	assert.ErrorContains(t, err, "kvm has no modes")
}

func TestAThirdPartysAdapterIsAskedForItsModes(t *testing.T) {
	program := filepath.Join(t.TempDir(), "adapter")
	require.NoError(t, os.WriteFile(program, []byte(`#!/bin/sh
read request
echo '{"jsonrpc":"2.0","id":1,"result":{"protocol":1,"name":"n","unavailable":"no KVM","modes":["lazy"]}}'
read end
`), 0o700))
	modes, err := Modes(t.Context(), "exec:"+program)
	require.NoError(t, err)
	assert.Equal(t, []Mode{{Target: "exec:" + program, Name: "lazy"}}, modes)
}
