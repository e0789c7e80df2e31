package pageserver

import (
	"bytes"
	"crypto/rand"
	"encoding/json"
	"net"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"
)

const page = 4096

// attach plays Firecracker: it registers size bytes of memory, and hands them to a server of the file.
func attach(t *testing.T, path string, size int) (memory []byte, conn net.Conn, ended <-chan error) {
	fd, _, errno := unix.Syscall(unix.SYS_USERFAULTFD, unix.O_CLOEXEC, 0, 0)
	if errno != 0 {
		t.Skip("this host allows no userfaultfd:", errno)
	}
	faults := userfaultfd(fd)
	t.Cleanup(faults.close)
	memory, err := unix.Mmap(-1, 0, size, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANONYMOUS)
	require.NoError(t, err)
	const uffdioAPI, uffdioRegister, version, featureRemove, modeMissing = 0xc018aa3f, 0xc020aa00, 0xaa, 1 << 3, 1
	require.NoError(t, ioctl(faults, uffdioAPI, &[3]uint64{version, featureRemove}))
	require.NoError(t, ioctl(faults, uffdioRegister, &[4]uint64{addressOf(memory), uint64(size), modeMissing}))

	t.Chdir(t.TempDir())
	result := make(chan error, 1)
	go func() { result <- Serve("pages.sock", path) }()
	require.Eventually(t, func() bool {
		conn, err = net.Dial("unix", "pages.sock")
		return err == nil
	}, time.Minute, time.Millisecond)
	t.Cleanup(func() { conn.Close() })
	message, err := json.Marshal([]region{{Address: addressOf(memory), Size: uint64(size), Offset: page, PageSize: page}})
	require.NoError(t, err)
	_, _, err = conn.(*net.UnixConn).WriteMsgUnix(message, unix.UnixRights(int(fd)), nil)
	require.NoError(t, err)
	return memory, conn, result
}

// load faults inside a system call, where the thread does not hold up Go's scheduler.
func load(t *testing.T, memory []byte) []byte {
	path := filepath.Join(t.TempDir(), "copy")
	require.NoError(t, os.WriteFile(path, memory, 0o600))
	data, err := os.ReadFile(path)
	require.NoError(t, err)
	return data
}

func randomFile(t *testing.T, size int) (path string, content []byte) {
	path, content = filepath.Join(t.TempDir(), "memory"), make([]byte, size)
	_, _ = rand.Read(content)
	require.NoError(t, os.WriteFile(path, content, 0o600))
	return path, content
}

func TestPagesComeFromTheFileUntilTheyAreRemoved(t *testing.T) {
	path, content := randomFile(t, 41*page)
	want := content[page:]
	memory, conn, ended := attach(t, path, len(want))
	assert.Equal(t, want[5*page:6*page], load(t, memory[5*page:6*page]))
	// The first range has been loaded, and the second lies amid a block that has not.
	for _, at := range []int{4 * page, 20 * page} {
		require.NoError(t, unix.Madvise(memory[at:at+2*page], unix.MADV_DONTNEED))
		clear(want[at : at+2*page])
	}
	assert.True(t, bytes.Equal(want, load(t, memory)))
	conn.Close()
	assert.NoError(t, <-ended)
}

func TestAShortFileIsRefused(t *testing.T) {
	path, _ := randomFile(t, 4*page)
	_, _, ended := attach(t, path, 4*page)
	assert.ErrorContains(t, <-ended, "truncated")
}

func TestAHugePageIsRemovedOnlyWhole(t *testing.T) {
	const huge = 2 << 20
	s, err := newServer(nil, 0, []region{{Address: huge, Size: 4 * huge, PageSize: huge}})
	require.NoError(t, err)
	defer s.close()
	s.remove(huge+page, 4*huge-page)
	assert.Equal(t, []pageState{missing, removed, missing, missing}, s.pages[0])
}

func FuzzParseRegions(f *testing.F) {
	f.Add(`[{"base_host_virt_addr":4096,"size":8192,"offset":0,"page_size":4096}]`)
	f.Fuzz(func(t *testing.T, message string) {
		const fileSize = 1 << 22
		regions, _ := parseRegions(strings.NewReader(message), fileSize)
		for _, r := range regions {
			assert.LessOrEqual(t, max(r.Size, r.Offset+r.Size), uint64(fileSize))
			assert.Zero(t, r.Size%r.PageSize)
		}
	})
}
