package doctor_test

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/clonecheck/clonecheck/harness/internal/doctor"
	"github.com/clonecheck/clonecheck/vmm/backend"
)

func TestVerdict(t *testing.T) {
	absent, denied := backend.ErrAbsent, errors.New("permission denied")
	for name, c := range map[string]struct {
		kvm     error
		mshv    []error
		hasQEMU bool
		canRun  bool
		says    string
	}{
		"KVM":                    {nil, []error{absent}, false, true, "uses this host's KVM"},
		"only QEMU":              {absent, []error{absent}, true, true, "uses the lab"},
		"nothing":                {absent, []error{absent}, false, false, `FIX +lab .*\n +Install QEMU`},
		"no lab for a shut KVM":  {denied, []error{absent}, true, false, `FIX +KVM +permission denied\n.*Linux 5.16`},
		"MSHV":                   {absent, []error{nil, nil}, false, true, "--target mshv"},
		"MSHV with a wrong step": {absent, []error{nil, denied}, false, false, `ok +MSHV +a step\nFIX +MSHV +a step: permission denied`},
	} {
		t.Run(name, func(t *testing.T) {
			dir := t.TempDir()
			t.Setenv("PATH", dir)
			t.Setenv("CLONECHECK_CACHE", dir)
			if c.hasQEMU {
				require.NoError(t, os.WriteFile(filepath.Join(dir, "qemu-system-x86_64"), []byte("#!/bin/sh\necho QEMU 9\n"), 0o755))
			}
			var out strings.Builder
			canRun := doctor.Host{
				ProbeKVM: func() error { return c.kvm }, MSHVNote: "never run",
				DiagnoseMSHV: func(_ context.Context, report func(string, error)) {
					for _, err := range c.mshv {
						report("a step", err)
					}
				},
			}.Examine(t.Context(), &out)
			assert.Equal(t, c.canRun, canRun)
			assert.Regexp(t, c.says, out.String())
			assert.Equal(t, c.mshv[0] != nil, strings.Contains(out.String(), "never run"))
		})
	}
}
