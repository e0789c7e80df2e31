package rootfs

import (
	"bytes"
	"fmt"
)

// headSize reaches the last magic number in otherFormats.
const headSize = 68 << 10

func hasAt(head []byte, at int, magic string) bool {
	return len(head) > at && bytes.HasPrefix(head[at:], []byte(magic))
}

func isTar(head []byte) bool { return hasAt(head, 257, "ustar") }

const (
	convert = "convert it with `qemu-img convert -O raw`"
	mount   = "mount it, and give its folder to --rootfs"
	cutOut  = "give --rootfs the root partition alone: `partx FILE` lists its START and SECTORS, " +
		"and `dd if=FILE of=root.ext4 skip=START count=SECTORS conv=sparse` copies it"
)

// otherFormats are what a user may take for a root that can be audited. Several have a partition table's mark too.
var otherFormats = []struct {
	at                  int
	magic, name, remedy string
}{
	{0, "QFI\xfb", "a qcow2 image", convert},
	{0, "KDMV", "a VMDK image", convert},
	{0, "vhdxfile", "a VHDX image", convert},
	{0, "conectix", "a VHD image", convert},
	{64, "\x7f\x10\xda\xbe", "a VDI image", convert},
	{0, "\x3a\xff\x26\xed", "an Android sparse image", "convert it with simg2img"},
	{0, "hsqs", "a SquashFS image", "convert it with sqfs2tar, or unpack it with unsquashfs"},
	{1024, "\xe2\xe1\xf5\xe0", "an EROFS image", "unpack it with `fsck.erofs --extract=DIR`"},
	{0, "XFSB", "an XFS file system", mount},
	{0x10040, "_BHRfS_M", "a Btrfs file system", mount},
	{0x8001, "CD001", "an ISO 9660 image", mount},
	{0, "LUKS\xba\xbe", "a LUKS volume", "open it, and give its device to --rootfs"},
	{0, "07070", "a cpio archive", "unpack it with `cpio -i`"},
	{0, "PK\x03\x04", "a zip archive", "unpack it with unzip"},
	{512, "EFI PART", "a disk with a GPT partition table", cutOut},
	{510, "\x55\xaa", "a disk with an MBR partition table", cutOut},
}

// otherFormat names the format of a file that is neither tar nor ext4, if it is a known one.
func otherFormat(head []byte) error {
	for _, format := range otherFormats {
		if hasAt(head, format.at, format.magic) {
			return fmt.Errorf("it is %s, and neither a tar file nor a raw ext4 image; %s", format.name, format.remedy)
		}
	}
	return nil
}
