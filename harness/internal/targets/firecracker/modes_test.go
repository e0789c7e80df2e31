package firecracker

import (
	"bytes"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/clonecheck/clonecheck/harness/adapter"
	"github.com/clonecheck/clonecheck/internal/sparse"
)

func TestADiffThatCouldNotBeMergedStaysInTheChain(t *testing.T) {
	dir, size := t.TempDir(), os.Getpagesize()
	if err := sparse.CheckExact(dir); err != nil {
		t.Skip(err)
	}
	var c chain
	defer c.close()
	// take writes a diff with a page for each byte that is not a dot.
	take := func(pages, whole string) error {
		diff, err := os.Create(filepath.Join(dir, diffFile))
		require.NoError(t, err)
		defer diff.Close()
		require.NoError(t, diff.Truncate(int64(len(pages)*size)))
		for at, value := range []byte(pages) {
			if value != '.' {
				_, err := diff.WriteAt(bytes.Repeat([]byte{value}, size), int64(at*size))
				require.NoError(t, err)
			}
		}
		return c.merge(diff.Name(), filepath.Join(dir, whole))
	}
	require.NoError(t, take("aaaa.", "first"))
	require.NoError(t, os.Remove(filepath.Join(dir, "first")))
	require.Error(t, take(".bb..", "missing/second"))
	require.NoError(t, take("..c\x00.", "third"))
	merged, err := os.ReadFile(filepath.Join(dir, "third"))
	require.NoError(t, err)
	var want []byte
	for _, value := range []byte("abc\x00\x00") {
		want = append(want, bytes.Repeat([]byte{value}, size)...)
	}
	assert.True(t, bytes.Equal(want, merged))
}

func TestThePoolOfHugePagesLimitsGuests(t *testing.T) {
	pool, d := t.TempDir(), adapter.Description{}
	set := func(name, pages string) {
		require.NoError(t, os.WriteFile(filepath.Join(pool, name), []byte(pages+"\n"), 0o600))
	}
	require.ErrorContains(t, fitHugePages(&d, pool), "vm.nr_hugepages=1024")
	set("nr_hugepages", "3000")
	set("free_hugepages", "1000")
	require.ErrorContains(t, fitHugePages(&d, pool), "vm.nr_hugepages=3024")
	set("free_hugepages", "2148")
	set("resv_hugepages", "100")
	require.NoError(t, fitHugePages(&d, pool))
	assert.Equal(t, 512, d.MaxMemoryMiB)
}

func TestTheJailerHasFirecrackersSuffix(t *testing.T) {
	assert.Equal(t, "/firecracker/jailer-v1.16.0-x86_64", jailerOf("/firecracker/firecracker-v1.16.0-x86_64"))
	assert.Equal(t, "/bin/jailer", jailerOf("/bin/fc"))
}
