package targets

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/clonecheck/clonecheck/harness/lab"
	"github.com/clonecheck/clonecheck/harness/target/intree"
	"github.com/clonecheck/clonecheck/initramfs/kernel"
	"github.com/clonecheck/clonecheck/vmm/backend"
)

func TestMSHVNeedsAGuestWithHyperVsClock(t *testing.T) {
	absent := func() (backend.Backend, error) { return nil, backend.ErrAbsent }
	target, err := Choice{Name: "mshv", Lab: lab.Auto}.resolveInTree(intree.Config{Backend: "mshv", Open: absent})
	require.NoError(t, err)
	dir := t.TempDir()
	require.NoError(t, os.WriteFile(filepath.Join(dir, "config"), []byte("CONFIG_X86_64=y\n"), 0o600))
	_, err = (&kernel.Kernel{Image: filepath.Join(dir, "vmlinux")}).Modules(target.Drivers...)
	require.ErrorContains(t, err, "CONFIG_HYPERV")
}
