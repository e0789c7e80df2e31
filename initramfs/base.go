package initramfs

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strconv"

	"github.com/u-root/u-root/pkg/cpio"
	"golang.org/x/sys/unix"

	"github.com/clonecheck/clonecheck/initramfs/filetree"
	"github.com/clonecheck/clonecheck/internal/decompress"
)

// maxBase bounds a base image, packed and unpacked.
const maxBase = 2 << 30

// SetBase names an existing initramfs, in any compression that the kernel reads. It is written
// first, and unchanged unless the kernel could not read it; the kernel unpacks this image over it. Paths follow the base's symbolic
// links, such as /lib -> usr/lib, unless it is compressed with lzma or lzo.
func (i *Image) SetBase(hostPath string) error {
	if i.base != "" {
		return i.keep(fmt.Errorf("the image already has the base %s", i.base))
	}
	stat, err := os.Stat(hostPath)
	if err != nil {
		return i.keep(err)
	}
	var data []byte
	if stat.Mode().IsRegular() && stat.Size() <= maxBase {
		if data, err = os.ReadFile(hostPath); err != nil {
			return i.keep(err)
		}
	}
	if !isInitramfs(data) {
		return i.keep(fmt.Errorf("%s is not an initramfs; give a cpio archive in newc format, plain or compressed, of at most 2 GiB", hostPath))
	}

	added := i.files
	i.files, i.inBase = filetree.New(filetree.Limit{}), map[*filetree.Node]uint32{}
	i.base, i.baseSize.Packed = hostPath, uint64(len(data))
	i.baseKept = int64(len(data))
	if err := i.learnBase(data, true); err != nil {
		return i.keep(fmt.Errorf("the initramfs %s is damaged (%w); build it again", hostPath, err))
	}
	for _, n := range i.files.All {
		if !n.Implied {
			i.inBase[n] = n.Mode
		}
	}
	for name, n := range added.All {
		if !n.Implied {
			if err := i.put(name, n); err != nil {
				return err
			}
		}
	}
	return nil
}

func isNewc(data []byte) bool {
	return bytes.HasPrefix(data, []byte("070701")) || bytes.HasPrefix(data, []byte("070702"))
}

func isInitramfs(data []byte) bool {
	// gzip, xz, zstd, lz4, bzip2, lzma, lzo.
	magics := []string{"\x1f\x8b", "\xfd7zXZ", "\x28\xb5\x2f\xfd", "\x02\x21\x4c\x18", "BZh", "\x5d\x00", "\x89LZO"}
	return isNewc(data) || slices.ContainsFunc(magics, func(magic string) bool { return bytes.HasPrefix(data, []byte(magic)) })
}

// learnBase notes the folders and links in plain archives and in the first compressed one after
// them, which is how distributions lay an initramfs out.
func (i *Image) learnBase(data []byte, mayBeCompressed bool) error {
	for {
		if data = bytes.TrimLeft(data, "\x00"); len(data) == 0 {
			return nil
		}
		if !isNewc(data) {
			break
		}
		name, n, rest, err := cutMember(data)
		if err != nil {
			return err
		}
		if n.Is(unix.S_IFDIR) || n.Is(unix.S_IFLNK) {
			// The kernel passes over a member that it cannot create, too.
			_ = i.files.Put(name, n)
		}
		i.baseSize.Unpacked += inPages(uint64(len(data) - len(rest)))
		data = rest
	}
	if !mayBeCompressed {
		return errors.New("it holds something other than a cpio archive in newc format")
	}
	if hasForeignCheck(data) {
		return i.unpackBase(data)
	}
	r, err := decompress.Reader(data)
	if errors.Is(err, decompress.ErrUnknownFormat) && isInitramfs(data) {
		i.baseSize.Unpacked += usualRatio * uint64(len(data))
		return nil
	}
	if err != nil {
		return err
	}
	defer r.Close()
	plain, err := io.ReadAll(io.LimitReader(r, maxBase))
	// Some decoders stumble over what follows their stream. That is harmless after a whole archive.
	if err != nil && !bytes.HasSuffix(bytes.TrimRight(plain, "\x00"), []byte(cpio.Trailer)) {
		return err
	}
	return i.learnBase(plain, false)
}

// hasForeignCheck says whether data is an xz stream with a checksum beyond CRC32. That is xz's default, and Linux refuses it.
func hasForeignCheck(data []byte) bool {
	const checkAt, crc32 = 7, 1
	return len(data) > checkAt && bytes.HasPrefix(data, []byte("\xfd7zXZ\x00")) && data[checkAt] > crc32
}

// unpackBase has the compressed end of the base written out plain.
func (i *Image) unpackBase(end []byte) error {
	r, err := decompress.Stream(bytes.NewReader(end))
	if err != nil {
		return err
	}
	defer r.Close()
	if i.basePlain, err = io.ReadAll(io.LimitReader(r, maxBase)); err != nil {
		return err
	}
	i.baseKept -= int64(len(end))
	i.baseSize.Packed = uint64(i.baseKept) + uint64(len(i.basePlain))
	return i.learnBase(i.basePlain, false)
}

// cutMember takes one newc member off data. u-root's reader cannot be used: it stops at the first
// trailer without saying where, and trusts the lengths that it reads.
func cutMember(data []byte) (name string, n *filetree.Node, rest []byte, err error) {
	const headerSize, modeAt, sizeAt, nameSizeAt = 110, 14, 54, 94
	if len(data) < headerSize {
		return "", nil, nil, io.ErrUnexpectedEOF
	}
	field := func(at int) uint64 {
		value, fieldErr := strconv.ParseUint(string(data[at:at+8]), 16, 32)
		err = errors.Join(err, fieldErr)
		return value
	}
	mode, size, nameEnd := field(modeAt), field(sizeAt), headerSize+field(nameSizeAt)
	if err != nil {
		return "", nil, nil, err
	}
	start := (nameEnd + 3) &^ 3
	if start+size > uint64(len(data)) {
		return "", nil, nil, io.ErrUnexpectedEOF
	}
	n = &filetree.Node{Mode: uint32(mode)}
	if n.Is(unix.S_IFLNK) {
		n.Data = bytes.Clone(data[start : start+size])
	}
	return string(bytes.TrimRight(data[headerSize:nameEnd], "\x00")), n, data[start+size:], nil
}
