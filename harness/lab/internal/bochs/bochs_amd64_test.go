package bochs

import (
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/clonecheck/clonecheck/harness/platform"
	"github.com/clonecheck/clonecheck/internal/cache"
)

func TestParseCPU(t *testing.T) {
	for text, want := range map[string]cpu{
		"max":                          {iceLake, 2, 400e6},
		"max,ips=100000000,count=1":    {iceLake, 1, 100e6},
		ivyBridge + ",count=1,count=8": {ivyBridge, 8, 400e6},
	} {
		got, err := parseCPU(text)
		require.NoError(t, err)
		assert.Equal(t, want, got)
	}
	for _, text := range []string{"", "EPYC", "max,", "max,-avx2", "max,count=0", "max,count=9", "max,ips=400", "max,ips=400000001", "max,count=2 ,x"} {
		_, err := parseCPU(text)
		require.ErrorContains(t, err, "; use ", text)
	}
}

func TestASecondHostDiffersInOneWay(t *testing.T) {
	other := Bochs{}.OtherCPU
	assert.Equal(t, ivyBridge+",count=1,ips=200000000", other("max,count=1,ips=200000000", platform.LesserModel))
	assert.Equal(t, iceLake+",count=2,ips=500000000", other("max", platform.OtherTSCRate))
	assert.Empty(t, other("max,ips=2000000000", platform.OtherTSCRate))
	assert.Empty(t, other("max", platform.OtherVendor))
}

func FuzzParseCPU(f *testing.F) {
	f.Add("max,count=1,ips=101000000")
	f.Fuzz(func(t *testing.T, text string) {
		c, err := parseCPU(text)
		if err != nil {
			return
		}
		again, err := parseCPU(c.String())
		require.NoError(t, err)
		assert.Equal(t, c, again)
		if faster := (Bochs{}).OtherCPU(text, platform.OtherTSCRate); faster != "" {
			again, err = parseCPU(faster)
			require.NoError(t, err)
			assert.Greater(t, again.ips, c.ips)
		}
	})
}

func TestNothingIsBuiltFromAnotherSource(t *testing.T) {
	t.Setenv("CLONECHECK_CACHE", t.TempDir())
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { _, _ = w.Write(make([]byte, tarball.Size)) }))
	defer server.Close()
	changed := tarball
	changed.URLs = []string{server.URL}

	var said strings.Builder
	_, err := cached(t.Context(), changed, &said)
	require.ErrorContains(t, err, "SHA-256")
	assert.Regexp(t, `(?s)^The Intel lab runs on Bochs\. Building it.*Downloading`, said.String())
	assert.Empty(t, cache.LookUp(cacheName()))

	t.Setenv("PATH", t.TempDir())
	_, err = cached(t.Context(), changed, io.Discard)
	require.ErrorContains(t, err, "apt-get install g++")
}

func TestLoadRefusesWhatDoesNotFit(t *testing.T) {
	image, err := os.Create(filepath.Join(t.TempDir(), "ram"))
	require.NoError(t, err)
	defer image.Close()
	// Any ELF file will do.
	const kernel = "/proc/self/exe"
	_, err = load(image, kernel, strings.Repeat("x", maxCmdline+1), 0, 1<<30)
	require.ErrorContains(t, err, "command line")
	_, err = load(image, kernel, "", holeStart, 8<<30)
	require.ErrorContains(t, err, "do not fit in 3072 MiB")
}
