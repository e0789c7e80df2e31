package rootfs

import (
	"archive/tar"
	"bytes"
	"context"
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"syscall"
	"testing"

	"github.com/pierrec/lz4/v4"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// piped returns the path of a pipe that gives content.
func piped(t *testing.T, content []byte) string {
	path := filepath.Join(t.TempDir(), "pipe")
	require.NoError(t, syscall.Mkfifo(path, 0o600))
	if content != nil {
		go func() { _ = os.WriteFile(path, content, 0) }()
	}
	return path
}

func TestAnArchiveMayComeThroughAPipe(t *testing.T) {
	image := saved(t, asIs, archive(t, "a=1"))
	for _, content := range [][]byte{image, inTwoStreams(t, image)} {
		root, err := OpenImage(t.Context(), "amd64", piped(t, content), t.TempDir())
		require.NoError(t, err)
		assert.Equal(t, map[string]string{"/a": "1"}, contents(t, root))
	}
}

func TestTheWaitForAPipeEndsWithTheContext(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	_, err := Open(ctx, piped(t, nil), t.TempDir())
	assert.Error(t, err)
}

func TestCompressionIsToldByItsWholeMagicNumber(t *testing.T) {
	plain := archive(t, "BZh9=1")
	var framed bytes.Buffer
	for _, part := range [][]byte{plain[:600], plain[600:]} {
		writer := lz4.NewWriter(&framed)
		_, err := writer.Write(part)
		require.NoError(t, errors.Join(err, writer.Close()))
	}
	for _, content := range [][]byte{plain, framed.Bytes()} {
		root, err := Open(t.Context(), save(t, content), t.TempDir())
		require.NoError(t, err)
		assert.Equal(t, map[string]string{"/BZh9": "1"}, contents(t, root))
	}
}

func TestNoMemberOfATarIsLostInSilence(t *testing.T) {
	whole := archive(t, "a=1", "key=2")
	for length := 0; length < len(whole); length += 128 {
		for _, path := range []string{save(t, whole[:length]), piped(t, whole[:length])} {
			_, err := Open(t.Context(), path, t.TempDir())
			require.ErrorContains(t, err, "not a whole tar file", "%d bytes", length)
			require.ErrorContains(t, err, path)
		}
	}
	_, err := Open(t.Context(), save(t, slices.Concat(whole, whole)), t.TempDir())
	assert.ErrorContains(t, err, "more members after its end")
}

func TestTooMuchIsRefusedByItsHeader(t *testing.T) {
	var header bytes.Buffer
	require.NoError(t, tar.NewWriter(&header).WriteHeader(&tar.Header{Name: "huge", Size: 3 << 40}))
	start := append(header.Bytes(), make([]byte, 512)...)
	_, err := Open(t.Context(), save(t, inTwoStreams(t, start)), t.TempDir())
	require.ErrorContains(t, err, "limit of 1.0 TiB")
	_, err = OpenImage(t.Context(), "amd64", save(t, saved(t, asIs, start)), t.TempDir())
	assert.ErrorContains(t, err, "limit of 1.0 TiB")
}

func TestASparseMemberIsNotHeldInMemory(t *testing.T) {
	const size = 64 << 20
	dir := t.TempDir()
	file, err := os.Create(filepath.Join(dir, "lastlog"))
	require.NoError(t, err)
	_, err = file.WriteAt([]byte("entry"), size/2)
	require.NoError(t, errors.Join(err, file.Truncate(size), file.Close()))
	for _, format := range []string{"gnu", "posix"} {
		sparse, err := exec.Command("tar", "--sparse", "--format", format, "-C", dir, "-c", "lastlog").Output()
		require.NoError(t, err)
		var before, after runtime.MemStats
		runtime.ReadMemStats(&before)
		root, err := Open(t.Context(), save(t, sparse), t.TempDir())
		runtime.ReadMemStats(&after)
		require.NoError(t, err)
		assert.Less(t, after.TotalAlloc-before.TotalAlloc, uint64(size/8))
		content := contents(t, root)["/lastlog"]
		require.Len(t, content, size)
		assert.Equal(t, "\x00entry\x00", content[size/2-1:][:7])
	}
}
