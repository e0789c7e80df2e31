package linux

import (
	"encoding/hex"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/prometheus/procfs"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// No test here may set an identity or mount anything: that would change this host.

func TestTheNewNameResolvesAsTheOldOneDid(t *testing.T) {
	for _, c := range []struct{ old, text, want string }{
		{"db", "127.0.0.1 localhost\n127.0.1.1  db.lan DB # db\r\n10.0.0.9 db.other\n", "127.0.0.1 localhost\n127.0.1.1\tweb.lan web # db\r\n10.0.0.9 db.other\n"},
		{"db.lan", "10.0.0.1 db.lan db dbx", "10.0.0.1\tweb web dbx"},
		{"localhost", "127.0.0.1 localhost", "127.0.0.1 localhost\n127.0.1.1\tweb\n"},
		{"db", "# 10.0.0.1 db\n10.0.0.2 db2\n", "# 10.0.0.1 db\n10.0.0.2 db2\n"},
		{"db", "10.0.0.1 db\n10.0.0.2 web\n", "10.0.0.1 db\n10.0.0.2 web\n"},
	} {
		assert.Equal(t, c.want, renameHost(c.text, c.old, "web"))
	}
}

func FuzzRenameHost(f *testing.F) {
	f.Add("127.0.1.1 db.lan db # x\n::1 localhost\n", "db")
	f.Fuzz(func(t *testing.T, text, old string) {
		renamed := renameHost(text, old, "web")
		assert.Equal(t, renamed, renameHost(renamed, old, "web"))
		assert.Equal(t, strings.Count(text, "#"), strings.Count(renamed, "#"))
	})
}

func TestTheSecretsTagIsSystemds(t *testing.T) {
	// systemd 252 printed this for `systemd-id128 machine-id --app-specific=d3acecba0dad4cdfb8c9381528936c58`.
	assert.Equal(t, "f65a25a6c02a44888e0e49b6adb6b1f9", hex.EncodeToString([]byte(secretTag("0123456789abcdef0123456789abcdef\n"))))
}

func TestOnlyAProcThatIsWholeGetsASpare(t *testing.T) {
	for below, want := range map[string]bool{
		"/sys": true, "/proc/sys/fs/binfmt_misc": true, "/proc/kcore": false, "/proc/sys": false, spareProc: false, BootIDFile: false,
	} {
		mounts := []*procfs.MountInfo{
			{MountID: 1, MountPoint: "/"}, {MountID: 2, ParentID: 1, MountPoint: "/proc", FSType: "proc"}, {MountID: 3, ParentID: 2, MountPoint: below},
		}
		if below == "/sys" {
			mounts[2].ParentID = 1
		}
		assert.Equal(t, want, isProcWhole(mounts), below)
	}
	assert.False(t, isProcWhole(nil))
}

func TestACoverIsAsPrivateAsTheFileBeneath(t *testing.T) {
	file, cover := filepath.Join(t.TempDir(), "key"), filepath.Join(t.TempDir(), "cover")
	require.NoError(t, os.WriteFile(file, nil, 0o640))
	require.NoError(t, os.WriteFile(cover, []byte("a longer text"), 0o644))
	want, err := attributesOf(file)
	require.NoError(t, err)
	require.NoError(t, want.writeCover(cover, "new"))
	got, err := attributesOf(cover)
	require.NoError(t, err)
	assert.Equal(t, want, got)
	assert.Equal(t, "new", readSmall(cover))
}

func TestOnlyAFileThatIsSurelyAbsentIsLeftOut(t *testing.T) {
	dir := t.TempDir()
	require.NoError(t, os.Symlink("loop", dir+"/loop"))
	for _, absent := range []string{dir + "/missing", dir + "/loop", os.DevNull + "/below"} {
		require.NoError(t, identityFile{path: absent}.replace())
	}
	// This stands in for EACCES and EIO, which a test that runs as root cannot cause.
	assert.Error(t, identityFile{path: dir + "/" + strings.Repeat("x", 256)}.replace())
}

func TestWhoIsNotToldOfARestore(t *testing.T) {
	const page = "7f00-7f01 rw-p 00000000 00:00 0\nVmFlags: rd wr mr wf \n"
	assert.True(t, watchesForksOnly(page))
	assert.False(t, watchesForksOnly(page+"7f02-7f03 r--s 00000000 00:05 9 /dev/sysgenid\n"))
	assert.False(t, watchesForksOnly(strings.Replace(page, "wf", "wf dp", 1)))
	assert.False(t, watchesForksOnly(strings.Replace(page, "wf", "ac", 1)))
}

func FuzzWatchesForksOnly(f *testing.F) {
	f.Add("VmFlags: rd wf\n")
	f.Fuzz(func(t *testing.T, smaps string) {
		assert.False(t, watchesForksOnly(smaps) && !strings.Contains(smaps, "wf"))
	})
}
