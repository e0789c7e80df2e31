package lab_test

import (
	"io/fs"
	"testing"

	"github.com/stretchr/testify/assert"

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
