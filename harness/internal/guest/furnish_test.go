package guest

import (
	"os"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestFoldersAreMadeWhereDanglingLinksLead(t *testing.T) {
	dir := t.TempDir()
	for name, target := range map[string]string{"id": "run/../lib/dbus/id", "run": dir + "/var/run/", "loop": "loop", "file": "/dev/null"} {
		require.NoError(t, os.Symlink(target, dir+"/"+name))
	}
	require.NoError(t, makeParents(dir+"/id"))
	assert.DirExists(t, dir+"/var/run")
	assert.DirExists(t, dir+"/var/lib/dbus")
	assert.NoDirExists(t, dir+"/var/lib/dbus/id")
	require.NoError(t, os.WriteFile(dir+"/id", nil, 0o644))
	require.ErrorContains(t, makeParents(dir+"/loop/child"), "too many levels")
	assert.ErrorContains(t, makeParents(dir+"/file/child"), "not a directory")
}
