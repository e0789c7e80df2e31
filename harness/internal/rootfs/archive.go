package rootfs

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"

	"github.com/dustin/go-humanize"

	"github.com/clonecheck/clonecheck/harness/internal/ext4"
	"github.com/clonecheck/clonecheck/initramfs/filetree"
	"github.com/clonecheck/clonecheck/internal/decompress"
	"github.com/clonecheck/clonecheck/internal/sparse"
)

// tarRoom is what a tar file can take whose members are within the limits.
const tarRoom = maxBytes + maxNames<<10

// addArchive adds a tar file, which may be compressed, and may come through a pipe. For an ext4 image it calls onDisk instead,
// with nil if that can be used where it lies.
func addArchive(ctx context.Context, files *filetree.Tree, path, scratch string, onDisk func(stream io.Reader) error) error {
	spool, err := filetree.NewSpool(scratch, tarRoom)
	if err != nil {
		return err
	}
	defer spool.Close()
	add := func(archive filetree.Tar) error {
		head, inPlace, err := peek(&archive)
		switch {
		case isTar(head):
		case err != nil:
			return err
		case ext4.SizeOf(head) > maxBytes:
			return fmt.Errorf("its ext4 file system passes the limit of %s", humanize.IBytes(maxBytes))
		case ext4.SizeOf(head) > 0 && inPlace:
			return onDisk(nil)
		case ext4.SizeOf(head) > 0:
			return onDisk(archive.Stream)
		case otherFormat(head) != nil:
			return otherFormat(head)
		case bytes.HasPrefix(head, make([]byte, ext4.SuperblockAt)):
			return errors.New("it starts with zeros, so it is a tar file without files, or an ext4 image whose superblock is damaged")
		}
		if err = files.AddTar(ctx, archive); err != nil && !isTar(head) {
			return fmt.Errorf("it has no ext4 superblock, and %w", err)
		}
		return err
	}
	if info, err := os.Stat(path); err == nil && info.Mode().Type()&^fs.ModeDevice == 0 {
		file, err := os.Open(path)
		if err != nil {
			return err
		}
		defer file.Close()
		// fstat gives no size for a block device.
		size, err := file.Seek(0, io.SeekEnd)
		if err != nil {
			return err
		}
		return uncompressed(filetree.Tar{Stream: io.NewSectionReader(file, 0, size), OnHost: filetree.Extent{Path: path, Size: size}, Spool: spool}, add)
	}
	pipe := openPipe(path)
	defer pipe.Close()
	defer context.AfterFunc(ctx, func() { pipe.Close() })()
	return uncompressed(filetree.Tar{Stream: pipe, Spool: spool}, add)
}

// peek returns the start of an archive, which then still has it. An error that it meets comes again in its place.
func peek(archive *filetree.Tar) (head []byte, inPlace bool, err error) {
	head = make([]byte, headSize)
	var n int
	if section, isSection := archive.Stream.(*io.SectionReader); isSection {
		n, err = section.ReadAt(head, 0)
		inPlace = true
	} else {
		rest := archive.Stream
		if n, err = sparse.Fill(rest, head); err != nil {
			rest = failed{err}
		}
		archive.Stream = io.MultiReader(bytes.NewReader(head[:n]), rest)
	}
	if errors.Is(err, io.EOF) {
		err = nil
	}
	return head[:n], inPlace, err
}

type failed struct{ err error }

func (f failed) Read([]byte) (int, error) { return 0, f.err }

// openPipe returns a reader whose Close also ends a wait for the pipe's writer.
func openPipe(path string) io.ReadCloser {
	reader, writer := io.Pipe()
	go func() {
		file, err := os.Open(path)
		if err == nil {
			defer file.Close()
			_, err = io.Copy(writer, file)
		}
		writer.CloseWithError(err)
	}()
	return reader
}

// uncompressed calls use with the archive, decompressed on the way if its first bytes call for that.
func uncompressed(archive filetree.Tar, use func(filetree.Tar) error) error {
	buffered := bufio.NewReaderSize(archive.Stream, 256<<10)
	switch plain, err := decompress.Stream(buffered); {
	case err == nil:
		defer plain.Close()
		archive.Stream = plain
	case !errors.Is(err, decompress.ErrUnknownFormat):
		return err
	default:
		if section, inPlace := archive.Stream.(*io.SectionReader); inPlace {
			archive.Stream = io.NewSectionReader(section, 0, section.Size())
		} else {
			archive.Stream = buffered
		}
	}
	return use(archive)
}
