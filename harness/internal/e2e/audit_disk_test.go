package e2e_test

import (
	"crypto/sha256"
	"os"
	"os/exec"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func shell(t *testing.T, script string) {
	t.Helper()
	said, err := exec.Command("sh", "-ec", "PATH=$PATH:/sbin\n"+script).CombinedOutput()
	require.NoError(t, err, "%s", said)
}

func digestOf(t *testing.T, path string) [sha256.Size]byte {
	content, err := os.ReadFile(path)
	require.NoError(t, err)
	return sha256.Sum256(content)
}

// makeBusyBoxRoot enters a new folder, and makes a root file system there.
func makeBusyBoxRoot(t *testing.T) {
	t.Chdir(t.TempDir())
	shell(t, "mkdir -p root/bin; cp /bin/busybox root/bin; for name in sh sleep; do ln -s busybox root/bin/$name; done")
}

// usesADisk does what fails on an overlay file system, in RAM, or without free space.
const usesADisk = `set -e
id() { cat /proc/sys/kernel/random/uuid; }
id >> /state/old; id > /state/new
inode=$(stat -c %i /state); mv /state /moved; [ "$(stat -c %i /moved)" = "$inode" ]
dd if=/dev/zero of=/direct bs=1M count=12 oflag=direct; rm /direct
mkdir /upper /work /merged /ram; mount -t overlay -o lowerdir=/moved,upperdir=/upper,workdir=/work none /merged; id > /merged/layered
mount -t tmpfs none /ram; id > /ram/id
mount -t debugfs none /sys/kernel/debug
cat /usr/share/doc/tool/read.key > /dev/null
exec sleep 999`

func TestAuditBootsAFullExt4ImageAndLeavesItAsItIs(t *testing.T) {
	makeBusyBoxRoot(t)
	write(t, "root/state/old", "built in\n")
	write(t, "root/var/lib/dpkg/info/tool.list", "/usr/share/doc/tool/read.key\n/usr/share/doc/tool/unread.key\n")
	for _, name := range []string{"srv/deep/down/site", "usr/share/doc/tool/read.key", "usr/share/doc/tool/unread.key"} {
		writeKey(t, "root/"+name)
	}
	// The last write fills the image, and so fails.
	shell(t, `mkfs.ext4 -q -m 0 -d root 'my,root?.img' 8M; ln 'my,root?.img' plain; tr '\0' x < /dev/zero | head -c 8M > filler
		debugfs -w -R 'write filler filler' plain; e2fsck -fy plain || [ $? = 1 ]; dumpe2fs -h plain | grep '^Free blocks: *0$'; chmod 444 plain`)
	before := digestOf(t, "plain")

	output := audit(t, 1, "--rootfs", "my,root?.img", "--", "sh", "-c", usesADisk)
	assertRows(t, output, "REPEATS +REPEATS", "/moved/old", "/moved/new", "/merged/layered", "/upper/layered", "/ram/id",
		"/srv/deep/down/site", "/usr/share/doc/tool/read.key")
	assertRows(t, output, "- +note", "/usr/share/doc/tool/unread.key")
	assert.Equal(t, before, digestOf(t, "plain"))
}

func TestAnAuditWhoseDiskFailsDoesNotPass(t *testing.T) {
	makeBusyBoxRoot(t)
	write(t, "root/damaged", "a")
	// debugfs does not mind an extent that lies in the superblock's own block, and Linux does.
	shell(t, "mkfs.ext4 -q -b 4096 -d root root.img 8M; debugfs -w -R 'sif damaged block[5] 0' root.img")
	output := audit(t, 2, "--rootfs", "root.img", "--", "sh", "-c", "cat /damaged; exec sleep 999")
	assert.Regexp(t, `the guest's disk failed; .*e2fsck.*EXT4-fs error`, output)
}

func TestAnAdapterWithoutDisksIsAuditedFromRAM(t *testing.T) {
	makeBusyBoxRoot(t)
	write(t, "adapter", "#!/bin/sh\n"+clonecheck+" adapter qemu: qemu-system-x86_64 '' tcg '' | sed -u 's/\"device:[a-z-]*disk\",//g'\n")
	// Without a UUID, the file system is walked.
	shell(t, "mkfs.ext4 -q -U clear -d root root.img 8M")
	output := run(t, 1, "audit", "--target", "exec:./adapter", "--for", "0s", "--rootfs", "root.img", "--",
		"sh", "-c", "! [ -e /dev/vda ] && cat /proc/sys/kernel/random/uuid > /id && exec sleep 999")
	assert.Contains(t, output, "The image goes into the guest's RAM")
	assertRows(t, output, "REPEATS +REPEATS", "/id")
}
