package rootfs

import (
	"bufio"
	"context"
	"errors"
	"io"
	"os"

	"github.com/clonecheck/clonecheck/initramfs/filetree"
	"github.com/clonecheck/clonecheck/internal/decompress"
)

// tarRoom is what a tar file can take whose members are within the limits.
const tarRoom = MaxMiB<<20 + MaxNames<<10

// addArchive adds a tar file, which may be compressed, and may come through a pipe.
func addArchive(ctx context.Context, files *filetree.Tree, path, scratch string) error {
	spool, err := filetree.NewSpool(scratch, tarRoom)
	if err != nil {
		return err
	}
	defer spool.Close()
	add := func(archive filetree.Tar) error { return files.AddTar(ctx, archive) }
	if file, err := filetree.HostFile(path); err == nil {
		return file.Read(func(contents *io.SectionReader) error {
			return uncompressed(filetree.Tar{Stream: contents, OnHost: file.OnHost, Spool: spool}, add)
		})
	}
	pipe := openPipe(path)
	defer pipe.Close()
	defer context.AfterFunc(ctx, func() { pipe.Close() })()
	return uncompressed(filetree.Tar{Stream: pipe, Spool: spool}, add)
}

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
