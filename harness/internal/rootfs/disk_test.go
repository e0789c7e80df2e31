package rootfs

import (
	"bytes"
	"encoding/binary"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func makeExt4(t *testing.T) []byte {
	dir := t.TempDir()
	require.NoError(t, os.WriteFile(filepath.Join(dir, "key"), []byte("secret"), 0o600))
	path := filepath.Join(t.TempDir(), "root.ext4")
	require.NoError(t, exec.Command("/sbin/mkfs.ext4", "-d", dir, path, "4M").Run())
	image, err := os.ReadFile(path)
	require.NoError(t, err)
	return image
}

func TestAnExt4ImageMayBeCompressedOrPiped(t *testing.T) {
	image := makeExt4(t)
	plain, compressed := save(t, append(slices.Clone(image), "odd"...)), inTwoStreams(t, image)
	for _, path := range []string{plain, save(t, compressed), piped(t, image), piped(t, compressed)} {
		root, err := Open(t.Context(), path, t.TempDir())
		require.NoError(t, err)
		assert.Equal(t, map[string]string{"/key": "secret"}, contents(t, root))
		disk, err := root.Disk(t.Context(), t.TempDir())
		require.NoError(t, err)
		used, err := os.ReadFile(disk.Path)
		require.NoError(t, err)
		assert.True(t, bytes.Equal(image, used[:disk.Bytes]))
	}
	_, err := Open(t.Context(), save(t, compressed[:len(compressed)-9]), t.TempDir())
	require.ErrorContains(t, err, "unexpected EOF")
	_, err = Open(t.Context(), piped(t, image[:len(image)/2]), t.TempDir())
	require.ErrorContains(t, err, "it is cut short")
	_, err = OpenImage(t.Context(), "amd64", plain, t.TempDir())
	require.ErrorContains(t, err, "give it to --rootfs")
	binary.LittleEndian.PutUint32(image[1028:], 1<<31)
	_, err = Open(t.Context(), save(t, image), t.TempDir())
	assert.ErrorContains(t, err, "limit of 1.0 TiB")
}

func TestADamagedExt4ImageIsRefusedAsOne(t *testing.T) {
	image := makeExt4(t)
	with := func(at int, text string) []byte { return slices.Concat(image[:at], []byte(text), image[at+len(text):]) }
	for _, c := range []struct {
		content []byte
		cause   string
	}{
		{image[:1500], "superblock is damaged"},
		{with(1080, "xx"), "superblock is damaged"},
		{with(0, strings.Repeat("x", 2048)), "no ext4 superblock"},
		{with(1200, "x"), "check a copy with e2fsck"},
		{with(2048, strings.Repeat("x", 64)), "check a copy with e2fsck"},
	} {
		_, err := Open(t.Context(), save(t, c.content), t.TempDir())
		assert.ErrorContains(t, err, c.cause)
	}
}

func TestAnImageThatIsWrittenMeanwhileIsNoticed(t *testing.T) {
	path := save(t, makeExt4(t))
	root, err := Open(t.Context(), path, t.TempDir())
	require.NoError(t, err)
	require.NoError(t, root.CheckUnchanged())
	require.NoError(t, os.Chtimes(path, time.Time{}, time.Now().Add(time.Second)))
	assert.ErrorContains(t, root.CheckUnchanged(), "the image changed")
}

func TestAnotherFormatIsNamed(t *testing.T) {
	marked := func(at int, magic string) []byte {
		content := make([]byte, 1<<20)
		copy(content[510:], "\x55\xaa")
		copy(content[at:], magic)
		return content
	}
	for name, content := range map[string][]byte{
		"qcow2": marked(0, "QFI\xfb"), "SquashFS": marked(0, "hsqs"), "EROFS": marked(1024, "\xe2\xe1\xf5\xe0"),
		"Btrfs": marked(65600, "_BHRfS_M"), "GPT partition table": marked(512, "EFI PART"), "MBR partition table": marked(0, ""),
	} {
		for _, path := range []string{save(t, content), save(t, inTwoStreams(t, content))} {
			_, err := Open(t.Context(), path, t.TempDir())
			assert.ErrorContains(t, err, name)
		}
	}
}

func TestATarIsNotTakenForWhatItHolds(t *testing.T) {
	// The member's contents put a superblock where an image has its own.
	root, err := Open(t.Context(), save(t, archive(t, "hsqs="+string(makeExt4(t)[512:4096]))), t.TempDir())
	require.NoError(t, err)
	assert.Contains(t, contents(t, root), "/hsqs")
}
