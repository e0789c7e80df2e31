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
	"github.com/clonecheck/clonecheck/harness/internal/worker"
	"github.com/clonecheck/clonecheck/reports"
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
		"no lab for a shut KVM":  {denied, []error{absent}, true, false, `FIX +KVM +permission denied\n.*--lab always`},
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
			}.Examine(t.Context(), &out, nil)
			assert.Equal(t, c.canRun, canRun)
			assert.Regexp(t, c.says, out.String())
			assert.Equal(t, c.mshv[0] != nil, strings.Contains(out.String(), "never run"))
		})
	}
}

func TestAKVMThatOpensButRunsNoVMIsNoWay(t *testing.T) {
	t.Setenv("PATH", t.TempDir())
	t.Setenv("CLONECHECK_CACHE", t.TempDir())
	for outcome, says := range map[reports.Outcome]string{reports.Pass: `ok +a VM on kvm`, reports.Error: `FIX +a VM on kvm .*the guest did not boot`} {
		var out strings.Builder
		logs := doctor.Archive{}
		canRun := doctor.Host{
			ProbeKVM: func() error { return nil }, DiagnoseMSHV: func(context.Context, func(string, error)) {},
			Try: func(context.Context, string) (worker.Result, error) {
				return worker.Result{Case: reports.Case{Outcome: outcome, Reason: "the guest did not boot"}, Logs: map[string][]byte{"console.log": nil}}, nil
			},
		}.Examine(t.Context(), &out, logs)
		assert.Equal(t, outcome == reports.Pass, canRun)
		assert.Regexp(t, says, out.String())
		assert.Contains(t, logs, "kvm/console.log")
	}
}
