package kernel

import (
	"archive/tar"
	"bytes"
	"crypto/sha256"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/blakesmith/ar"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// suitableConfig has every driver built in.
func suitableConfig() []byte {
	config := "CONFIG_X86_64=y\n"
	for _, driver := range slices.Concat(GuestDrivers, LabDrivers) {
		config += "CONFIG_" + driver.Option + "=y\n"
	}
	return []byte(config)
}

func kernelDeb(t *testing.T, image, config string) []byte {
	var files, deb bytes.Buffer
	archive := tar.NewWriter(&files)
	for name, data := range map[string][]byte{image: bzImage(t, "gz", vmlinux("")), config: suitableConfig()} {
		require.NoError(t, archive.WriteHeader(&tar.Header{Name: "./" + name, Size: int64(len(data))}))
		_, err := archive.Write(data)
		require.NoError(t, err)
	}
	require.NoError(t, archive.Close())
	members := ar.NewWriter(&deb)
	require.NoError(t, members.WriteGlobalHeader())
	for i, data := range [][]byte{[]byte("2.0\n"), compress(t, "xz", files.Bytes())} {
		require.NoError(t, members.WriteHeader(&ar.Header{Name: []string{"debian-binary", "data.tar.xz"}[i], Size: int64(len(data))}))
		_, err := members.Write(data)
		require.NoError(t, err)
	}
	return deb.Bytes()
}

// mirror serves a file whole under /good, with a changed byte under /changed, and half of it under /cut.
func mirror(t *testing.T, file []byte) string {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		body := slices.Clone(file)
		switch strings.Split(r.URL.Path, "/")[1] {
		case "good":
		case "changed":
			body[len(body)/2]++
		case "cut":
			body = body[:len(body)/2]
		default:
			http.NotFound(w, r)
			return
		}
		w.Header().Set("Content-Length", strconv.Itoa(len(file)))
		_, _ = w.Write(body)
	}))
	t.Cleanup(server.Close)
	return server.URL
}

func pin(t *testing.T, deb []byte, paths ...string) pinnedPackage {
	pinned, server := pinnedPackage{Size: int64(len(deb)), SHA256: fmt.Sprintf("%x", sha256.Sum256(deb))}, mirror(t, deb)
	for _, path := range paths {
		pinned.URLs = append(pinned.URLs, server+path)
	}
	return pinned
}

func TestAKernelIsFetchedWithoutApt(t *testing.T) {
	t.Setenv("PATH", t.TempDir())
	const modules = "usr/lib/modules/" + testRelease
	for image, config := range map[string]string{"boot/vmlinuz-" + testRelease: "boot/config-" + testRelease, modules + "/vmlinuz": modules + "/config"} {
		cache := emptyCache(t)
		k, err := fetch(t.Context(), pin(t, kernelDeb(t, image, config), "/gone", "/cut", "/changed", "/good"), io.Discard)
		require.NoError(t, err)
		assert.Equal(t, filepath.Join(cache, distributionDir, image), k.Image)
		again, err := Find(t.Context(), Options{Path: "distribution"})
		require.NoError(t, err)
		assert.Equal(t, k, again)
	}
}

func TestAnAptWithoutAKernelIsPassedOver(t *testing.T) {
	tools := t.TempDir()
	for _, tool := range []string{"apt-get", "apt-cache", "dpkg-deb"} {
		require.NoError(t, os.WriteFile(filepath.Join(tools, tool), []byte("#!/bin/sh\n"), 0o755))
	}
	t.Setenv("PATH", tools)
	emptyCache(t)
	var said strings.Builder
	_, err := fetch(t.Context(), pin(t, kernelDeb(t, "boot/vmlinuz-1", "boot/config"), "/good"), &said)
	require.NoError(t, err)
	assert.Contains(t, said.String(), "apt offers none of")
}

func TestABadDownloadIsNotKept(t *testing.T) {
	t.Setenv("PATH", t.TempDir())
	deb := kernelDeb(t, "boot/vmlinuz-1", "boot/config")
	for path, want := range map[string]string{"/gone": "404 Not Found", "/cut": "the transfer ended after", "/changed": "SHA-256 is"} {
		cache := emptyCache(t)
		_, err := fetch(t.Context(), pin(t, deb, path), io.Discard)
		require.ErrorContains(t, err, want)
		require.ErrorContains(t, err, "run 'make kernel'")
		assert.NoDirExists(t, filepath.Join(cache, distributionDir))
	}
}

func TestEachKernelThatIsPassedOverHasItsReason(t *testing.T) {
	emptyCache(t)
	root, image := t.TempDir(), bzImage(t, "gz", vmlinux(""))
	write(t, image, root, "boot/vmlinuz-5.14.0")
	write(t, bytes.ReplaceAll(suitableConfig(), []byte("CONFIG_VMGENID=y"), nil), root, "boot/config-"+testRelease)
	write(t, []byte("text"), root, "boot/vmlinuz-0-rescue")
	found, reasons := firstSuitable(t.Context(), root, Options{Progress: io.Discard})
	assert.Nil(t, found)
	assert.Regexp(t, `vmlinuz-5.14.0 lacks CONFIG_VMGENID.*\n.*vmlinuz-0-rescue is not an x86-64 Linux kernel.*\n$`, reasons)
}

// The script pins a real tarball, so only its refusals can be tested with a server of our own.
func TestTheSourceIsCheckedBeforeItIsKept(t *testing.T) {
	tools := t.TempDir()
	for _, tool := range []string{"bash", "env", "realpath", "mktemp", "rm", "curl", "sha256sum"} {
		path, err := exec.LookPath(tool)
		require.NoError(t, err)
		require.NoError(t, os.Symlink(path, filepath.Join(tools, tool)))
	}
	server := mirror(t, make([]byte, 4096))
	for path, want := range map[string]string{"/gone": "could not download", "/cut": "could not download", "/changed": "has the wrong SHA-256"} {
		dir := t.TempDir()
		cmd := exec.CommandContext(t.Context(), "./fetch-source", filepath.Join(dir, "source"))
		cmd.Env = []string{"PATH=" + tools, "KERNEL_MIRROR=" + server + path}
		said, err := cmd.CombinedOutput()
		require.Error(t, err)
		assert.Contains(t, string(said), want)
		left, err := os.ReadDir(dir)
		require.NoError(t, err)
		assert.Empty(t, left)
	}
}
