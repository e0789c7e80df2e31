package setup

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/clonecheck/clonecheck/harness"
	"github.com/clonecheck/clonecheck/harness/internal/rootfs"
	"github.com/clonecheck/clonecheck/harness/internal/targets"
	"github.com/clonecheck/clonecheck/harness/internal/worker"
	"github.com/clonecheck/clonecheck/harness/lab"
)

func TestTheGuestIsSizedForItsFiles(t *testing.T) {
	options := Options{Target: targets.Choice{Name: "kvm", Lab: lab.Always}}
	s, err := Resolve(t.Context(), options)
	require.NoError(t, err)
	assert.Equal(t, harness.DefaultMemoryMiB, s.options.MemoryMiB)

	big := filepath.Join(t.TempDir(), "big")
	require.NoError(t, os.WriteFile(big, nil, 0o644))
	require.NoError(t, os.Truncate(big, 115<<20))
	options.Image.Root, err = rootfs.Open(t.Context(), filepath.Dir(big), t.TempDir())
	require.NoError(t, err)
	s, err = Resolve(t.Context(), options)
	require.NoError(t, err)
	assert.Greater(t, s.options.MemoryMiB, s.image.LeastMemoryMiB())

	options.MemoryMiB = harness.DefaultMemoryMiB
	_, err = Resolve(t.Context(), options)
	require.ErrorContains(t, err, "do not fit in 256 MiB; give --memory at least")
}

func TestOnlyAnAdapterThatMayNeedKVMGetsAdviceAboutIt(t *testing.T) {
	s := &Setup{Target: &targets.Target{}}
	var hello worker.Hello
	assert.Empty(t, s.KVMAdvice(hello))
	s.Target.KVMProblem = "permission denied"
	assert.Regexp(t, "permission denied.*--lab always", s.KVMAdvice(hello))
	hello.Description.Backend = "tcg"
	assert.Empty(t, s.KVMAdvice(hello))
}
