package filetree

import (
	"archive/tar"
	"bytes"
	"fmt"
	"io"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"
)

func tarOf(t testing.TB, headers ...*tar.Header) []byte {
	var out bytes.Buffer
	w := tar.NewWriter(&out)
	for _, header := range headers {
		require.NoError(t, w.WriteHeader(header))
		_, err := w.Write(make([]byte, header.Size))
		require.NoError(t, err)
	}
	require.NoError(t, w.Close())
	return out.Bytes()
}

func streamed(t testing.TB, archive []byte) Tar {
	spool, err := NewSpool(t.TempDir(), 1<<20)
	require.NoError(t, err)
	t.Cleanup(func() { spool.Close() })
	return Tar{Stream: bytes.NewReader(archive), Spool: spool}
}

func TestAFolderInALayerTakesNewAttributes(t *testing.T) {
	tree := New(Limit{})
	for _, layer := range [][]byte{
		tarOf(t, &tar.Header{Name: "a/", Mode: 0o700, PAXRecords: map[string]string{"SCHILY.xattr.user.old": "1"}}, &tar.Header{Name: "a/b"}),
		tarOf(t, &tar.Header{Name: "a/", Mode: 0o2775, Uid: 1, Gid: 2, ModTime: time.Unix(3, 0), PAXRecords: map[string]string{"SCHILY.xattr.user.new": "\x00\xff"}}),
	} {
		require.NoError(t, tree.AddLayer(t.Context(), streamed(t, layer)))
	}
	require.NotNil(t, tree.Stat("a/b"))
	folder := *tree.Stat("a")
	folder.children = nil
	assert.Equal(t, Node{Mode: unix.S_IFDIR | 0o2775, UID: 1, GID: 2, ModTime: 3, Xattrs: map[string]string{"user.new": "\x00\xff"}}, folder)
}

func TestFoldersAreMadeWhereDanglingLinksLead(t *testing.T) {
	tree := New(Limit{})
	require.NoError(t, tree.Put("/etc/dbus", Symlink("../var/run/dbus")))
	require.NoError(t, tree.Put("/var/run", Symlink("/../run")))
	require.NoError(t, tree.Put("/work", Symlink("srv/work/")))
	require.NoError(t, tree.MakeFolder("/etc/dbus"))
	require.NoError(t, tree.MakeFolder("/work"))
	assert.ElementsMatch(t, []string{"/etc", "/etc/dbus", "/run", "/run/dbus", "/srv", "/srv/work", "/var", "/var/run", "/work"},
		slices.Collect(maps.Keys(maps.Collect(tree.All))))
}

func TestImpliedFoldersAndWhiteoutsCountAsNames(t *testing.T) {
	for _, headers := range [][]*tar.Header{{{Name: "a/b/c"}}, {{Name: ".wh.a"}, {Name: ".wh.b"}, {Name: ".wh.c"}}} {
		assert.ErrorContains(t, New(Limit{Names: 2}).AddLayer(t.Context(), streamed(t, tarOf(t, headers...))), "limit of 2 names")
	}
}

func TestAHostFolderKeepsItsAttributes(t *testing.T) {
	dir := t.TempDir()
	for _, name := range []string{"own", "other", "result"} {
		require.NoError(t, os.WriteFile(filepath.Join(dir, name), nil, 0o644))
	}
	require.NoError(t, os.Chtimes(dir+"/own", time.Unix(5, 0), time.Unix(5, 0)))
	hasXattr := unix.Setxattr(dir+"/own", "user.a", []byte("b"), 0) == nil
	hasOwners := os.Chown(dir+"/other", 33, 34) == nil && os.Chown(dir+"/own", 7, 7) == nil && os.Chown(dir, 7, 7) == nil
	tree := New(Limit{})
	require.NoError(t, tree.AddFolder(t.Context(), "/", HostFolder{Path: dir, Attributes: true, Except: []string{dir + "/result"}}))
	assert.Nil(t, tree.Stat("result"))
	own, other := tree.Stat("own"), tree.Stat("other")
	assert.EqualValues(t, 5, own.ModTime)
	t.Run("extended attributes", func(t *testing.T) {
		if !hasXattr {
			t.Skip("the temporary folder has none")
		}
		assert.Equal(t, "b", own.Xattrs["user.a"])
	})
	t.Run("owners", func(t *testing.T) {
		if !hasOwners {
			t.Skip("giving a file away needs root")
		}
		assert.Equal(t, []uint32{0, 0, 33, 34}, []uint32{own.UID, own.GID, other.UID, other.GID})
	})
}

// FuzzLayers demands that whatever is accepted can be read, and found again by its name.
func FuzzLayers(f *testing.F) {
	f.Add(
		tarOf(f, &tar.Header{Name: "a/b", Size: 3}, &tar.Header{Name: "l", Typeflag: tar.TypeSymlink, Linkname: "../a"}),
		tarOf(f, &tar.Header{Name: "l/.wh..wh..opq"}, &tar.Header{Name: "c", Typeflag: tar.TypeLink, Linkname: "a/b"}, &tar.Header{Name: ".wh.d"}))
	f.Fuzz(func(t *testing.T, lower, upper []byte) {
		tree := New(Limit{Bytes: 1 << 20, Names: 1000})
		if tree.AddTar(t.Context(), streamed(t, lower)) != nil || tree.AddLayer(t.Context(), streamed(t, upper)) != nil {
			return
		}
		for name, n := range tree.All {
			at, err := tree.find(name, 0)
			require.NoError(t, err)
			require.Same(t, n, at.node())
			require.NoError(t, n.Read(func(contents *io.SectionReader) error {
				_, err := io.CopyN(io.Discard, contents, n.Size())
				return err
			}))
		}
	})
}

func BenchmarkWhiteouts(b *testing.B) {
	for _, folders := range []int{2000, 20_000} {
		var files, whiteouts []*tar.Header
		for i := range folders {
			files, whiteouts = append(files, &tar.Header{Name: fmt.Sprintf("p%d/f", i)}), append(whiteouts, &tar.Header{Name: fmt.Sprint(".wh.p", i)})
		}
		lower, upper := tarOf(b, files...), tarOf(b, whiteouts...)
		b.Run(fmt.Sprint(folders), func(b *testing.B) {
			for b.Loop() {
				tree := New(Limit{})
				require.NoError(b, tree.AddLayer(b.Context(), streamed(b, lower)))
				require.NoError(b, tree.AddLayer(b.Context(), streamed(b, upper)))
			}
		})
	}
}
