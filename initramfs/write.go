package initramfs

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"math"
	"os"
	"path/filepath"

	"github.com/google/renameio/v2"
	"github.com/klauspost/compress/zstd"
	"github.com/u-root/u-root/pkg/cpio"
	"golang.org/x/sys/unix"

	"github.com/clonecheck/clonecheck/initramfs/filetree"
)

// WriteFile writes the image to path, which never holds half of one, and returns its digest as
// "sha256:HEX". It gives up when ctx ends.
func (i *Image) WriteFile(ctx context.Context, path string) (digest string, err error) {
	if i.err != nil {
		return "", i.err
	}
	hash := sha256.New()
	file, err := renameio.NewPendingFile(path, renameio.WithTempDir(filepath.Dir(path)), renameio.WithStaticPermissions(0o644))
	if err == nil {
		defer func() { _ = file.Cleanup() }()
		// The next write then fails.
		defer context.AfterFunc(ctx, func() { _ = file.File.Close() })()
		if err = i.Stream(io.MultiWriter(file, hash)); err == nil {
			err = file.CloseAtomicallyReplace()
		}
	}
	if err != nil {
		return "", fmt.Errorf("write the initramfs %s: %w", path, cmp.Or(context.Cause(ctx), err))
	}
	return fmt.Sprintf("sha256:%x", hash.Sum(nil)), nil
}

// Compress has the image written with zstd, for a kernel with CONFIG_RD_ZSTD. It must have no base.
func (i *Image) Compress() { i.compressed = true }

// Stream writes the image to w. Like WriteFile, it returns the first error of any Add method.
func (i *Image) Stream(w io.Writer) error {
	// A host's folder may have taken the console's place.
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
	links := map[*filetree.Node]uint64{}
	for _, n := range i.files.All {
		links[n]++
	}
	inodes := map[*filetree.Node]uint64{}
	archive := cpio.Newc.Writer(w)
	for name, n := range i.files.All {
		switch {
		case i.fromBase(n):
			continue
		case len(name) > unix.PathMax:
			// The kernel would pass over it in silence.
			return fmt.Errorf("the path %.100q is too long for an initramfs", name)
		case n.Size() > math.MaxUint32:
			return fmt.Errorf("%s is too large: a file in an initramfs must be under 4 GiB", name)
		}
		repeated := inodes[n] != 0
		if !repeated {
			inodes[n] = uint64(len(inodes) + 1)
		}
		record := cpio.Record{Info: cpio.Info{
			Name: name[1:], Ino: inodes[n], NLink: links[n], Mode: uint64(n.Mode), UID: uint64(n.UID), GID: uint64(n.GID),
			MTime: uint64(min(max(n.ModTime, 0), math.MaxUint32)), FileSize: uint64(n.Size()), Rmajor: uint64(n.Major), Rminor: uint64(n.Minor),
		}}
		var err error
		if repeated && n.Is(unix.S_IFREG) {
			// The kernel links this name to the earlier one with the same inode number.
			err = archive.WriteRecord(record)
		} else {
			err = n.Read(func(contents *io.SectionReader) error {
				record.ReaderAt = contents
				return archive.WriteRecord(record)
			})
		}
		if err != nil {
			return err
		}
	}
	return cpio.WriteTrailer(archive)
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
