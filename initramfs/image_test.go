package initramfs

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"crypto/sha256"
	"debug/elf"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"path"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/u-root/u-root/pkg/cpio"
	"github.com/ulikunitz/xz"
)

func hostFile(t testing.TB, name string, data []byte) string {
	file := filepath.Join(t.TempDir(), name)
	require.NoError(t, os.WriteFile(file, data, 0o644))
	return file
}

func packed(t testing.TB, image *Image) []byte {
	file := filepath.Join(t.TempDir(), "image")
	digest, err := image.WriteFile(t.Context(), file)
	require.NoError(t, err)
	data, err := os.ReadFile(file)
	require.NoError(t, err)
	require.Equal(t, fmt.Sprintf("sha256:%x", sha256.Sum256(data)), digest)
	return data
}

type member struct {
	cpio.Info
	contents string
}

func members(t *testing.T, archive []byte) map[string]member {
	records, err := cpio.ReadAllRecords(cpio.Newc.Reader(bytes.NewReader(archive)))
	require.NoError(t, err)
	all := map[string]member{}
	for _, record := range records {
		contents, err := io.ReadAll(io.NewSectionReader(record, 0, int64(record.FileSize)))
		require.NoError(t, err)
		all[record.Name] = member{record.Info, string(contents)}
	}
	return all
}

func gzipped(data []byte) []byte {
	var out bytes.Buffer
	w := gzip.NewWriter(&out)
	_, _ = w.Write(data)
	_ = w.Close()
	return out.Bytes()
}

func TestFilesTreesAndParents(t *testing.T) {
	file := hostFile(t, "file", []byte("from the host"))
	require.NoError(t, os.Symlink("file", file+"-link"))
	build := func() []byte {
		image := New()
		require.NoError(t, image.AddFile("/a/b/c", []byte("replaced"), 0o600))
		require.NoError(t, image.AddFile("a/b/c", []byte("given"), 0o4755))
		require.NoError(t, image.AddTree("/tree", filepath.Dir(file)))
		return packed(t, image)
	}
	first := build()
	all := members(t, first)
	for name := range all {
		if parent := path.Dir(name); parent != "." {
			assert.EqualValues(t, cpio.S_IFDIR, all[parent].Mode&cpio.S_IFMT, parent)
		}
	}
	assert.Equal(t, "given", all["a/b/c"].contents)
	assert.EqualValues(t, cpio.S_IFREG|0o4755, all["a/b/c"].Mode)
	assert.Equal(t, "from the host", all["tree/file"].contents)
	assert.Equal(t, "file", all["tree/file-link"].contents)
	assert.EqualValues(t, 5, all["dev/console"].Rmajor)

	require.NoError(t, os.Chtimes(file, time.Unix(1, 0), time.Unix(1, 0)))
	assert.Equal(t, first, build(), "the image is not reproducible")
}

func TestDynamicProgramBringsItsInterpreter(t *testing.T) {
	program, err := elf.Open("/bin/sh")
	require.NoError(t, err)
	defer program.Close()
	image := New()
	require.NoError(t, image.AddProgram("/init", "/bin/sh"))
	all := members(t, packed(t, image))
	require.NotNil(t, program.Section(".interp"), "this test needs a dynamic /bin/sh")
	interpreter, err := program.Section(".interp").Data()
	require.NoError(t, err)
	assert.NotEmpty(t, all[string(bytes.Trim(interpreter, "/\x00"))].contents)
}

func TestModulesArePlainAndInOrder(t *testing.T) {
	image := New()
	require.NoError(t, image.AddModules([]string{hostFile(t, "z.ko.gz", gzipped([]byte("\x7fELFz")))}))
	require.NoError(t, image.AddModules([]string{hostFile(t, "a.ko", []byte("\x7fELFa"))}))
	all := members(t, packed(t, image))
	assert.Equal(t, "\x7fELFz", all[".clonecheck/modules/000-z.ko"].contents)
	assert.Equal(t, "\x7fELFa", all[".clonecheck/modules/001-a.ko"].contents)
}

func containerExport(t testing.TB) []byte {
	var out bytes.Buffer
	w := tar.NewWriter(&out)
	for _, header := range []*tar.Header{
		{Name: "usr/lib/", Typeflag: tar.TypeDir, Mode: 0o755},
		{Name: "lib", Typeflag: tar.TypeSymlink, Linkname: "/usr/lib"},
		{Name: "usr/tool", Mode: 0o4750, Uid: 12, Gid: 34, Size: 4, ModTime: time.Unix(56, 0)},
		{Name: "usr/alias", Typeflag: tar.TypeLink, Linkname: "usr/tool"},
		{Name: "dev/console"},
		{Name: "../../climber", Size: 4},
	} {
		require.NoError(t, w.WriteHeader(header))
		_, err := w.Write([]byte("tool")[:header.Size])
		require.NoError(t, err)
	}
	require.NoError(t, w.Close())
	return out.Bytes()
}

func mergedUsr(t testing.TB) []byte {
	base := New()
	require.NoError(t, base.AddFile("/usr/lib/old", []byte("x"), 0o644))
	require.NoError(t, base.AddSymlink("/lib", "usr/lib"))
	return packed(t, base)
}

func TestBaseComesFirstAndKeepsItsLinks(t *testing.T) {
	plain := mergedUsr(t)
	for name, base := range map[string][]byte{
		"plain":           plain,
		"gzip":            gzipped(plain),
		"after microcode": slices.Concat(packed(t, New()), gzipped(plain), []byte{0}),
	} {
		image := New()
		require.NoError(t, image.AddFile("/lib/before", nil, 0o644))
		require.NoError(t, image.SetBase(hostFile(t, "base", base)), name)
		require.NoError(t, image.AddFile("/lib/after", nil, 0o644))
		data := packed(t, image)
		rest, found := bytes.CutPrefix(data, base)
		require.True(t, found, name)
		ours := bytes.TrimLeft(rest, "\x00")
		assert.Zero(t, (len(data)-len(ours))%4, name)
		assert.ElementsMatch(t, []string{"dev/console", "usr/lib/before", "usr/lib/after"}, slices.Collect(maps.Keys(members(t, ours))), name)
	}
}

func TestABaseFromPlainXZIsUnpackedForTheKernel(t *testing.T) {
	plain, microcode := mergedUsr(t), packed(t, New())
	for _, check := range []byte{xz.CRC32, xz.CRC64, xz.SHA256} {
		var compressed bytes.Buffer
		w, err := xz.WriterConfig{CheckSum: check}.NewWriter(&compressed)
		require.NoError(t, err)
		_, err = w.Write(plain)
		require.NoError(t, errors.Join(err, w.Close()))
		image, base := New(), slices.Concat(microcode, compressed.Bytes())
		require.NoError(t, image.SetBase(hostFile(t, "base", base)))
		if check != xz.CRC32 {
			base = slices.Concat(microcode, plain)
		}
		assert.True(t, bytes.HasPrefix(packed(t, image), base), "check %d", check)
	}
}

func TestBadInputWritesNothing(t *testing.T) {
	text := hostFile(t, "text", bytes.Repeat([]byte("text"), 200))
	for want, add := range map[string]func(*Image) error{
		"no such file":         func(i *Image) error { return i.AddHostFile("/a", "/absent") },
		"not a regular file":   func(i *Image) error { return i.AddHostFile("/a", t.TempDir()) },
		"not a directory":      func(i *Image) error { return i.AddTree("/a", text) },
		"not a program":        func(i *Image) error { return i.AddProgram("/a", text) },
		"not an initramfs":     func(i *Image) error { return i.SetBase(text) },
		"build it again":       func(i *Image) error { return i.SetBase(hostFile(t, "cut", gzipped(mergedUsr(t))[:60])) },
		"other than a cpio":    func(i *Image) error { return i.SetBase(hostFile(t, "tgz", gzipped(containerExport(t)))) },
		"install the kernel":   func(i *Image) error { return i.AddModules([]string{text}) },
		"console is not a":     func(i *Image) error { return i.AddFile("/dev/console/a", nil, 0) },
		"loop of symbolic":     func(i *Image) error { _ = i.AddSymlink("/a", "a"); return i.AddFile("/a/b", nil, 0) },
		"only a folder can be": func(i *Image) error { return i.AddFile("/", nil, 0) },
	} {
		image, dir := New(), t.TempDir()
		require.ErrorContains(t, add(image), want)
		_, err := image.WriteFile(t.Context(), filepath.Join(dir, "image"))
		require.ErrorContains(t, err, want)
		left, err := os.ReadDir(dir)
		require.NoError(t, err)
		assert.Empty(t, left)
	}
}

func FuzzArchives(f *testing.F) {
	f.Add(containerExport(f))
	f.Add(mergedUsr(f))
	f.Add(gzipped(mergedUsr(f)))
	f.Fuzz(func(t *testing.T, data []byte) {
		file := hostFile(t, "archive", data)
		if image := New(); image.SetBase(file) == nil {
			assert.True(t, bytes.HasPrefix(packed(t, image), data))
		}
	})
}
