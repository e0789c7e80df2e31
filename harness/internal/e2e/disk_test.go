package e2e_test

import (
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/clonecheck/clonecheck/reports"
)

// diskServer puts each line at the start of its disk, and answers with what was there. Closing the device writes it back.
const diskServer = `#!/bin/sh
echo booted > /dev/vda
echo serving
while read -r request; do
	read -r before < /dev/vda
	echo "$request" > /dev/vda
	read -r after < /dev/vda
	echo "before=$before after=$after."
done
`

func TestEachCloneHasItsOwnCopyOfTheUsersDisk(t *testing.T) {
	t.Chdir(t.TempDir())
	content := func(path string) string {
		data, err := os.ReadFile(path)
		require.NoError(t, err)
		return string(data)
	}
	image := strings.Repeat("pristine image.\n", 4096)
	write(t, "image", image)
	write(t, "server", diskServer)
	assert.Contains(t, run(t, 2, "vm", "boot", "--disk", "server"), "not a raw image")

	run(t, 0, "vm", "snapshot", "snap", "--disk", "image", "--until", "serving", "--", "./server")
	assert.Equal(t, 2, strings.Count(ask(t, "snap", "--clones", "2"), "before=booted after=ping."))
	assert.Equal(t, image, content("image"))
	assert.Equal(t, "booted\n"+image[7:], content("snap/disk"))
	assert.Contains(t, run(t, 0, "vm", "inspect", "snap", "--verify"), "64 KiB, checksum verified")

	write(t, "snap/disk", image)
	assert.Contains(t, run(t, 1, "vm", "inspect", "snap", "--verify"), "snap/disk is corrupt")
}

func TestQEMUKeepsItsDisks(t *testing.T) {
	s := newSite(t)
	s.start("--target", "qemu", "--run", "disk/").passes("disk/direct-io", "disk/cached-io", "disk/requests-in-service", "disk/requests-queued", "disk/private")
	assert.Equal(t, reports.ByTarget, s.result("disk/direct-io").ProvidedBy)
	assert.Equal(t, reports.ByHarness, s.result("disk/private").ProvidedBy)
}
