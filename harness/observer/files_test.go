package observer

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"
)

// save makes one write of 100 bytes and another of the rest, and returns their lengths and the first error.
func save(path string) string {
	fd, err := unix.Open(path, unix.O_WRONLY|unix.O_CREAT|unix.O_TRUNC, 0o666)
	if err != nil {
		return err.Error()
	}
	defer unix.Close(fd)
	first, _ := unix.Write(fd, make([]byte, 100))
	second, err := unix.Write(fd, make([]byte, 200-max(first, 0)))
	return fmt.Sprint(first, second, errors.Join(err, unix.Fsync(fd)))
}

func sharedDir(t *testing.T) string {
	dir, err := os.MkdirTemp("", "observer") //nolint:usetesting // Another user must reach it.
	require.NoError(t, err)
	t.Cleanup(func() { os.RemoveAll(dir) })
	require.NoError(t, os.Chmod(dir, 0o777))
	return dir
}

func TestFileCallsAreRecordedAndFailed(t *testing.T) {
	b, dir := observe(t, Host{Files: true}), sharedDir(t)
	path := filepath.Join(dir, "memory7")
	saveWith := func(fault *FileFault) string {
		require.NoError(t, b.Watch(t.Context(), Faults{Dir: dir, File: fault}))
		answer := b.call("child save", path)
		assert.Equal(t, fault != nil, b.record().Failed)
		return answer
	}
	assert.Equal(t, "100 100 <nil>", saveWith(nil))
	steps := []Step{{Open, "memory", 1, 0}, {Write, "memory", 0, 200}, {Sync, "memory", 1, 0}}
	assert.Equal(t, steps, b.record().Steps)

	assert.Equal(t, ErrDiskFull.Error(), saveWith(&FileFault{Step: steps[0]}))
	assert.Equal(t, "100 100 "+ErrDisk.Error(), saveWith(&FileFault{Step: steps[2]}))
	assert.Equal(t, "50 150 <nil>", saveWith(&FileFault{Step: steps[1], Short: true}))
	assert.Equal(t, "30 -1 "+ErrDiskFull.Error(), saveWith(&FileFault{Step: Step{Action: Write, Bytes: 30}}))
	info, err := os.Stat(path)
	require.NoError(t, err)
	assert.EqualValues(t, 30, info.Size())
}

func TestOnlyTheVMMsCallsBeneathTheDirectoryAreFailed(t *testing.T) {
	b, dir := observe(t, Host{Files: true}), sharedDir(t)
	require.NoError(t, b.Watch(t.Context(), Faults{Dir: dir, File: &FileFault{Step: Step{Action: Open}}}))
	assert.Equal(t, "100 100 <nil>", b.call("child save", filepath.Join(sharedDir(t), "state")))
	assert.Equal(t, "100 100 <nil>", b.call("save", filepath.Join(dir, "state")), "an adapter that has not called KVM")
	assert.False(t, b.record().Failed)

	const getAPIVersion = 0xae00
	b.call(getAPIVersion)
	assert.Equal(t, ErrDiskFull.Error(), b.call("save", filepath.Join(dir, "state")))
}
