package sshd

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"testing/fstest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// No test here may use a Host, which would replace this host's keys.

func TestKeysAreFoundWhereSSHDFindsThem(t *testing.T) {
	dir := t.TempDir()
	require.NoError(t, os.CopyFS(dir, fstest.MapFS{
		"main":     {Data: []byte("#HostKey /unused\nInclude d/*.conf main\n  hostkey=/a # b\r\nHostKeyAlgorithms ssh-ed25519\n")},
		"d/x.conf": {Data: []byte("HostKey \"/with space\"\nHostCertificate /a-cert.pub")},
	}))
	var found settings
	found.addOptions(dir, strings.Fields("sshd: /usr/sbin/sshd -Def main -h mine -h /b -oHostKey=/c -p 22 [listener] 0 of 10-100 startups"))
	found.readIncludes(dir)
	assert.ElementsMatch(t, []string{"/a", "/b", "/c", "/with space", dir + "/mine"}, found.keys)
	assert.True(t, found.certified)
}

func TestANewKeyIsOfTheOldOnesKindAndMode(t *testing.T) {
	if _, err := exec.LookPath(keygen()); err != nil {
		t.Skip("there is no ssh-keygen")
	}
	for kind, bits := range map[string]string{"ed25519": "256", "ecdsa": "384", "rsa": "1024"} {
		path := filepath.Join(t.TempDir(), "key")
		_, err := runKeygen(t.Context(), "-q", "-t", kind, "-b", bits, "-N", "", "-f", path)
		require.NoError(t, err)
		require.NoError(t, os.Chmod(path+".pub", 0o640))
		before, err := runKeygen(t.Context(), "-y", "-f", path)
		require.NoError(t, err)

		old, err := describe(t.Context(), path)
		require.NoError(t, err)
		require.NoError(t, old.renew(t.Context(), t.TempDir(), "web"))

		renewed, err := describe(t.Context(), path)
		require.NoError(t, err)
		assert.Equal(t, key{path, kind, bits}, renewed)
		after, err := runKeygen(t.Context(), "-y", "-f", path)
		require.NoError(t, err)
		assert.NotEqual(t, strings.Fields(before)[1], strings.Fields(after)[1])
		public, err := os.ReadFile(path + ".pub")
		require.NoError(t, err)
		assert.Equal(t, after, string(public))
		info, err := os.Stat(path + ".pub")
		require.NoError(t, err)
		assert.Equal(t, os.FileMode(0o640), info.Mode())
	}
}

func FuzzSettings(f *testing.F) {
	f.Add(`-oHostKey="/a b" -h`)
	f.Add("HostKey /a # b")
	f.Fuzz(func(t *testing.T, text string) {
		var found settings
		found.addLine(text)
		found.addOptions("", strings.Fields(text))
		for _, path := range append(found.keys, found.includes...) {
			assert.Contains(t, text, path)
		}
	})
}
