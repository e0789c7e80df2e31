package rootfs

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/layout"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/tarball"
	"github.com/klauspost/compress/zstd"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// archive makes a tar file of "NAME=CONTENT", "NAME>SYMBOLIC TARGET" and "NAME|HARD TARGET". "NAME/=" is a folder.
func archive(t *testing.T, members ...string) []byte {
	var buffer bytes.Buffer
	writer := tar.NewWriter(&buffer)
	for _, member := range members {
		at := strings.IndexAny(member, "=>|")
		header, content := &tar.Header{Name: member[:at], Mode: 0o644, Linkname: member[at+1:]}, ""
		if header.Typeflag = map[byte]byte{'=': tar.TypeReg, '>': tar.TypeSymlink, '|': tar.TypeLink}[member[at]]; member[at] == '=' {
			content, header.Linkname = header.Linkname, ""
		}
		if strings.HasSuffix(header.Name, "/") {
			header.Typeflag = tar.TypeDir
		}
		header.Size = int64(len(content))
		require.NoError(t, writer.WriteHeader(header))
		_, err := io.WriteString(writer, content)
		require.NoError(t, err)
	}
	require.NoError(t, writer.Close())
	return buffer.Bytes()
}

func contents(t *testing.T, root *Root) map[string]string {
	found := map[string]string{}
	require.NoError(t, root.Files.EachFile(func(names []string, file *io.SectionReader) error {
		content, err := io.ReadAll(file)
		for _, name := range names {
			found[name] = string(content)
		}
		return err
	}))
	return found
}

func save(t *testing.T, content []byte) string {
	path := filepath.Join(t.TempDir(), "input")
	require.NoError(t, os.WriteFile(path, content, 0o644))
	return path
}

// inTwoStreams compresses as a parallel compressor does.
func inTwoStreams(t *testing.T, content []byte) []byte {
	var buffer bytes.Buffer
	for _, part := range [][]byte{content[:600], content[600:]} {
		writer := gzip.NewWriter(&buffer)
		_, err := writer.Write(part)
		require.NoError(t, err)
		require.NoError(t, writer.Close())
	}
	return buffer.Bytes()
}

func TestATarMayBeCompressed(t *testing.T) {
	plain := archive(t, "var/run>/run", "run/a=1", "var/run/caf\xe9=2")
	encoder, err := zstd.NewWriter(nil)
	require.NoError(t, err)
	for _, content := range [][]byte{plain, inTwoStreams(t, plain), encoder.EncodeAll(plain, nil)} {
		root, err := Open(t.Context(), save(t, content), t.TempDir())
		require.NoError(t, err)
		assert.Equal(t, map[string]string{"/run/a": "1", "/run/caf\xe9": "2"}, contents(t, root))
	}
	cut := inTwoStreams(t, plain)
	_, err = Open(t.Context(), save(t, cut[:len(cut)-9]), t.TempDir())
	assert.ErrorContains(t, err, "unexpected EOF")
}

func TestHardLinksCountOnceAndTooMuchIsRefused(t *testing.T) {
	dir := t.TempDir()
	sparse := func(name string) {
		require.NoError(t, os.WriteFile(filepath.Join(dir, name), nil, 0o644))
		require.NoError(t, os.Truncate(filepath.Join(dir, name), 600<<30))
	}
	sparse("a")
	require.NoError(t, os.Link(filepath.Join(dir, "a"), filepath.Join(dir, "b")))
	root, err := Open(t.Context(), dir, t.TempDir())
	require.NoError(t, err)
	assert.Same(t, root.Files.Stat("a"), root.Files.Stat("b"))
	sparse("c")
	_, err = Open(t.Context(), dir, t.TempDir())
	assert.ErrorContains(t, err, "limit of 1.0 TiB")
}

func layered(t *testing.T, architecture string) v1.Image {
	image, err := mutate.ConfigFile(empty.Image, &v1.ConfigFile{OS: "linux", Architecture: architecture, RootFS: v1.RootFS{Type: "layers"}, Config: v1.Config{
		Entrypoint: []string{"app"}, Cmd: []string{"serve"}, Env: []string{"A=1"}, WorkingDir: "/srv", User: "www",
	}})
	require.NoError(t, err)
	for _, members := range [][]string{
		{"keep=1", "gone=2", "folder/gone=3", "opaque/old=4", "changed=5", "lib>usr/lib", "usr/lib/gone=6"},
		{".wh.gone=", ".wh.folder=", "opaque/new=7", "opaque/.wh..wh..opq=", "changed=8", "link|keep", "lib/.wh.gone=", "lib/new=9"},
	} {
		content := archive(t, members...)
		layer, err := tarball.LayerFromOpener(func() (io.ReadCloser, error) { return io.NopCloser(bytes.NewReader(content)), nil })
		require.NoError(t, err)
		image, err = mutate.AppendLayers(image, layer)
		require.NoError(t, err)
	}
	return image
}

func writeLayout(t *testing.T, architectures ...string) string {
	var platforms v1.ImageIndex = empty.Index
	for _, architecture := range architectures {
		platforms = mutate.AppendManifests(platforms, mutate.IndexAddendum{
			Add: layered(t, architecture), Descriptor: v1.Descriptor{Platform: &v1.Platform{OS: "linux", Architecture: architecture}},
		})
	}
	dir, err := layout.Write(t.TempDir(), mutate.AppendManifests(empty.Index, mutate.IndexAddendum{Add: platforms}))
	require.NoError(t, err)
	return string(dir)
}

func writeSaved(t *testing.T, architecture string) []byte {
	tag, err := name.NewTag("app:1")
	require.NoError(t, err)
	var saved bytes.Buffer
	require.NoError(t, tarball.Write(tag, layered(t, architecture), &saved))
	return saved.Bytes()
}

func TestEachFormOfAnImageGivesTheSameRoot(t *testing.T) {
	dir, saved := writeLayout(t, "arm64", "amd64"), writeSaved(t, "amd64")
	ociArchive, err := exec.Command("tar", "-C", dir, "-c", ".").Output()
	require.NoError(t, err)
	for _, path := range []string{dir, save(t, ociArchive), save(t, saved), save(t, inTwoStreams(t, saved))} {
		root, err := OpenImage(t.Context(), "amd64", path, t.TempDir())
		require.NoError(t, err)
		assert.Equal(t, map[string]string{"/keep": "1", "/link": "1", "/opaque/new": "7", "/changed": "8", "/usr/lib/new": "9"}, contents(t, root))
		root.Files = nil
		assert.Equal(t, &Root{Entrypoint: []string{"app"}, Command: []string{"serve"}, Env: []string{"A=1"}, Dir: "/srv", User: "www"}, root)

		_, err = Open(t.Context(), path, t.TempDir())
		assert.ErrorContains(t, err, "--image")
	}
}

func TestTheGuestsArchitectureIsPicked(t *testing.T) {
	_, err := OpenImage(t.Context(), "arm64", writeLayout(t, "amd64", "arm64"), t.TempDir())
	require.NoError(t, err)
	_, err = OpenImage(t.Context(), "arm64", writeLayout(t, "amd64"), t.TempDir())
	assert.ErrorContains(t, err, "the image is for linux/amd64, and the guest is linux/arm64")
}

func TestAWrongImageIsRefusedWithItsCause(t *testing.T) {
	damaged := writeLayout(t, "amd64")
	layers, err := layered(t, "amd64").Layers()
	require.NoError(t, err)
	digest, err := layers[1].Digest()
	require.NoError(t, err)
	require.NoError(t, os.WriteFile(filepath.Join(damaged, "blobs/sha256", digest.Hex), inTwoStreams(t, archive(t, "other=1")), 0o644))
	for path, cause := range map[string]string{
		save(t, archive(t, "bin/sh=")):  "--rootfs",
		save(t, []byte("words")):        "not a whole tar file",
		save(t, writeSaved(t, "arm64")): "linux/arm64",
		writeLayout(t, "arm64"):         "the image is for linux/arm64",
		damaged:                         "layer 2: it is damaged",
	} {
		_, err := OpenImage(t.Context(), "amd64", path, t.TempDir())
		assert.ErrorContains(t, err, cause)
	}
}
