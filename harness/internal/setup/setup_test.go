package setup

import (
	"cmp"
	"os/exec"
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

func TestAGuestIsSizedForItsImageOnlyIfThatIsInItsRAM(t *testing.T) {
	options := Options{Target: targets.Choice{Name: "kvm", Lab: lab.Always}}
	s, err := Resolve(t.Context(), options)
	require.NoError(t, err)
	assert.Equal(t, harness.DefaultMemoryMiB, s.memoryMiB)

	image := filepath.Join(t.TempDir(), "root.ext4")
	resolve := func(size string) (*Setup, error) {
		require.NoError(t, exec.Command("/sbin/mkfs.ext4", "-F", "-O", "^has_journal", image, size).Run())
		options.Image.Root, err = rootfs.Open(t.Context(), image, t.TempDir())
		require.NoError(t, err)
		s, err = Resolve(t.Context(), options)
		require.NoError(t, err)
		assert.Equal(t, cmp.Or(options.MemoryMiB, rootMemoryMiB), s.memoryMiB)
		if err := s.image.PackRoot(t.Context(), t.TempDir()); err != nil {
			return nil, err
		}
		return s, s.sizeGuest()
	}
	s, err = resolve("200M")
	require.NoError(t, err)
	assert.Greater(t, s.memoryMiB, 3*200+rootMemoryMiB/2)

	options.MemoryMiB = rootMemoryMiB
	_, err = resolve("200M")
	require.ErrorContains(t, err, "do not fit in 512 MiB; give --memory at least")
	_, err = resolve("10G")
	require.ErrorContains(t, err, "its 10240 MiB are more than the 1900")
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
