package lab_test

import (
	"io/fs"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/clonecheck/clonecheck/harness/lab"
	"github.com/clonecheck/clonecheck/vmm/backend"
)

func TestTheLabStandsInOnlyForAnAbsentKVM(t *testing.T) {
	for _, c := range []struct {
		mode    lab.Mode
		kvm     error
		inLab   bool
		problem error
	}{
		{lab.Always, fs.ErrPermission, true, nil},
		{lab.Auto, backend.ErrAbsent, true, backend.ErrAbsent},
		{lab.Auto, fs.ErrNotExist, true, backend.ErrAbsent},
		{lab.Auto, fs.ErrPermission, false, fs.ErrPermission},
		{lab.Never, backend.ErrAbsent, false, backend.ErrAbsent},
	} {
		inLab, problem := c.mode.Choose(func() error { return c.kvm })
		assert.Equal(t, c.inLab, inLab, "%+v", c)
		assert.ErrorIs(t, problem, c.problem, "%+v", c)
	}
}

func TestNamingAHostAsksForTheLab(t *testing.T) {
	for host, want := range map[string]lab.Mode{"": lab.Auto, lab.AMD: lab.Always, lab.Intel: lab.Always} {
		mode, err := lab.Auto.On(host)
		require.NoError(t, err)
		assert.Equal(t, want, mode, host)
	}
	_, err := lab.Never.On(lab.Intel)
	require.ErrorContains(t, err, "never")
	_, err = lab.Always.On("Intel ")
	require.ErrorContains(t, err, "use amd or intel")
}
