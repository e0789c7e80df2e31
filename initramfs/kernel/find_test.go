package kernel

import (
	"debug/elf"
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestBzImageIsExtractedIntoTheCache(t *testing.T) {
	cache := emptyCache(t)
	for _, format := range []string{"gz", "xz", "zst"} {
		path := write(t, bzImage(t, format, vmlinux(format)), t.TempDir(), "vmlinuz")
		k, err := Find(t.Context(), Options{Path: path})
		require.NoError(t, err, format)
		assert.Equal(t, &Kernel{Architecture: "amd64", Image: path, BzImage: path, ELF: k.ELF, Release: testRelease}, k)
		assert.Contains(t, k.ELF, cache)
		extracted, err := os.ReadFile(k.ELF)
		require.NoError(t, err)
		assert.Equal(t, vmlinux(format), extracted)
	}
}

func TestWrongKernels(t *testing.T) {
	emptyCache(t)
	file := func(data []byte) string { return write(t, data, t.TempDir(), "kernel") }
	whole := bzImage(t, "xz", vmlinux(""))
	for _, test := range [][2]string{
		{"/absent", "does not exist"},
		{t.TempDir(), "is a folder"},
		{"/dev/zero", "not a regular file"},
		{file(nil), "neither an ELF file nor a bzImage"},
		{"/bin/sh", "an ordinary program"},
		{file(elfFile(elf.EM_AARCH64, "")), "EM_AARCH64"},
		{file(vmlinux("")[:340]), "cut short"},
		{file(whole[:1050]), "cut short"},
		{file(bzImage(t, "gz", elfFile(elf.EM_386, ""))), "EM_386"},
		{"reference", "make kernel"},
	} {
		_, err := Find(t.Context(), Options{Path: test[0]})
		require.ErrorContains(t, err, test[1])
		require.ErrorContains(t, err, "--kernel", "it names no fix")
	}
}

func TestSearchOrder(t *testing.T) {
	cache := emptyCache(t)
	image := bzImage(t, "gz", vmlinux(""))
	write(t, image, cache, "distribution/boot/vmlinuz-6.9.0")
	distribution := write(t, image, cache, "distribution/boot/vmlinuz-6.12.0")
	find := func(options Options) *Kernel {
		k, err := Find(t.Context(), options)
		require.NoError(t, err)
		return k
	}
	assert.Equal(t, distribution, find(Options{}).Image)

	reference := write(t, vmlinux(""), cache, "reference/vmlinux")
	sibling := write(t, image, cache, "reference/bzImage")
	assert.Equal(t, &Kernel{Architecture: "amd64", Image: reference, ELF: reference, BzImage: sibling, Release: testRelease}, find(Options{}))
	assert.Equal(t, reference, find(Options{Path: "reference"}).Image)
	assert.Equal(t, distribution, find(Options{Path: "distribution"}).Image)
}

func TestChoosePackages(t *testing.T) {
	debian := map[string]string{
		"linux-image-cloud-amd64":      "  Depends: linux-image-6.1.0-9-cloud-amd64\n",
		"linux-image-6.12-cloud-amd64": "  Depends: linux-image-6.12.9+deb12-cloud-amd64\n",
	}
	assert.Equal(t, []string{"linux-image-6.12.9+deb12-cloud-amd64"}, choosePackages(func(name string) string { return debian[name] }))
	ubuntu := map[string]string{
		"linux-image-generic":         "  Depends: linux-image-6.8.0-1-generic\n  Depends: linux-firmware\n",
		"linux-image-6.8.0-1-generic": "  Depends: kmod\n  Depends: linux-modules-6.8.0-1-generic\n",
	}
	assert.Equal(t, []string{"linux-image-6.8.0-1-generic", "linux-modules-6.8.0-1-generic"},
		choosePackages(func(name string) string { return ubuntu[name] }))
}

func TestAReadOnlySearchWritesNothing(t *testing.T) {
	cache := filepath.Join(t.TempDir(), "absent")
	t.Setenv("CLONECHECK_CACHE", cache)
	config := "IKCFG_ST" + string(compress(t, "gz", []byte("CONFIG_X86_64=y\n"))) + "IKCFG_ED"
	path := write(t, bzImage(t, "gz", vmlinux(config)), t.TempDir(), "vmlinuz")
	k, err := Find(t.Context(), Options{Path: path, ReadOnly: true})
	require.NoError(t, err)
	assert.Equal(t, testRelease, k.Release)
	_, err = k.Modules(GuestDrivers...)
	require.ErrorContains(t, err, "lacks CONFIG_", "the configuration inside the image is read")
	assert.NoDirExists(t, cache)
}

func TestTheBuildReplacesOnlyItsOwnFolders(t *testing.T) {
	for _, folder := range []string{"reference", "reference-build"} {
		cache := t.TempDir()
		notes := write(t, nil, cache, folder+"/notes")
		said, err := exec.CommandContext(t.Context(), "./build-reference", cache, write(t, nil, t.TempDir(), "empty.tar")).CombinedOutput()
		require.Error(t, err)
		assert.Contains(t, string(said), filepath.Dir(notes)+" was not made by this script")
		assert.FileExists(t, notes)
	}
}

func FuzzImage(f *testing.F) {
	f.Add(vmlinux(""))
	f.Add(elfFile(elf.EM_X86_64, "depends=a,b\x00"))
	for _, format := range []string{"gz", "xz", "zst"} {
		f.Add(bzImage(f, format, vmlinux("")))
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		_, _ = modinfoDepends(data)
		bzImageRelease(data)
		if isBzImage(data) {
			data, _ = extract(data)
		}
		if release, err := elfRelease(data); err == nil {
			assert.True(t, filepath.IsLocal(release), release)
		}
	})
}
