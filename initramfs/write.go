package initramfs

import (
	"bufio"
	"bytes"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"path/filepath"
	"slices"

	"github.com/google/renameio/v2"
	"github.com/klauspost/compress/zstd"
	"github.com/u-root/u-root/pkg/cpio"
)

// WriteFile writes the image to path, which never holds half of one, and returns its digest as
// "sha256:HEX".
func (i *Image) WriteFile(path string) (digest string, err error) {
	if i.err != nil {
		return "", i.err
	}
	hash := sha256.New()
	file, err := renameio.NewPendingFile(path, renameio.WithTempDir(filepath.Dir(path)), renameio.WithStaticPermissions(0o644))
	if err == nil {
		defer func() { _ = file.Cleanup() }()
		if err = i.Stream(io.MultiWriter(file, hash)); err == nil {
			err = file.CloseAtomicallyReplace()
		}
	}
	if err != nil {
		return "", fmt.Errorf("write the initramfs %s: %w", path, err)
	}
	return fmt.Sprintf("sha256:%x", hash.Sum(nil)), nil
}

// Compress has the image written with zstd, for a kernel with CONFIG_RD_ZSTD. It must have no base.
func (i *Image) Compress() { i.compressed = true }

// Stream writes the image to w. Like WriteFile, it returns the first error of any Add method.
func (i *Image) Stream(w io.Writer) error {
	// A container's export has an empty file in the console's place.
	i.addConsole()
	if i.err != nil {
		return i.err
	}
	if i.compressed {
		compressor, _ := zstd.NewWriter(w, zstd.WithEncoderLevel(zstd.SpeedFastest)) // The option is valid.
		return errors.Join(i.write(compressor), compressor.Close())
	}
	buffered := bufio.NewWriterSize(w, 1<<18)
	if err := i.write(buffered); err != nil {
		return err
	}
	return buffered.Flush()
}

func (i *Image) write(w io.Writer) error {
	if i.base != "" {
		if err := i.writeBase(w); err != nil {
			return err
		}
	}
	links := map[*node]uint64{}
	for _, n := range i.nodes {
		links[n]++
	}
	inodes := map[*node]uint64{}
	archive := cpio.Newc.Writer(w)
	// Sorting puts each folder before what it holds.
	for _, name := range slices.Sorted(maps.Keys(i.nodes)) {
		n := i.nodes[name]
		if n.inBase {
			continue
		}
		repeated := inodes[n] != 0
		if !repeated {
			inodes[n] = uint64(len(inodes) + 1)
		}
		record := cpio.Record{Info: n.info}
		record.Name, record.Ino, record.NLink = name, inodes[n], links[n]
		var err error
		if repeated && n.is(cpio.S_IFREG) {
			// The kernel links this name to the earlier one with the same inode number.
			err = archive.WriteRecord(record)
		} else {
			err = n.writeWithContents(archive, record)
		}
		if err != nil {
			return err
		}
	}
	return cpio.WriteTrailer(archive)
}

func (n *node) writeWithContents(archive cpio.RecordWriter, record cpio.Record) error {
	return n.read(func(contents *io.SectionReader) error {
		record.ReaderAt = contents
		return archive.WriteRecord(record)
	})
}

func (i *Image) writeBase(w io.Writer) error {
	file, err := os.Open(i.base)
	if err != nil {
		return err
	}
	defer file.Close()
	size, err := io.Copy(w, io.MultiReader(io.LimitReader(file, i.baseKept), bytes.NewReader(i.basePlain)))
	if err != nil {
		return err
	}
	// The kernel looks for the next archive at a multiple of four bytes, and an lz4 stream ends only
	// at four zero bytes.
	_, err = w.Write(make([]byte, 4+(-size&3)))
	return err
}
