package labtest_test

import (
	"os"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/clonecheck/clonecheck/harness/lab/labtest"
)

func TestMain(m *testing.M) { labtest.Main(m) }

func TestKVMAndKernelAreAtHand(t *testing.T) {
	const createVM = 0xae01
	device, err := os.OpenFile("/dev/kvm", os.O_RDWR, 0)
	require.NoError(t, err)
	defer device.Close()
	vm, err := unix.IoctlRetInt(int(device.Fd()), createVM)
	require.NoError(t, err)
	require.NoError(t, unix.Close(vm))

	k := labtest.Kernel(t)
	for _, path := range append([]string{k.Image, k.ELF}, labtest.GuestModules(t)...) {
		require.FileExists(t, path)
	}
}
