// Package rootfs reads the user's root file system from a folder, a tar file or a container image.
package rootfs

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"os"

	"github.com/clonecheck/clonecheck/initramfs"
	"github.com/clonecheck/clonecheck/internal/decompress"
)

// The limits of a root. Linux takes an initramfs only below 2 GiB.
const (
	MaxMiB   = 1800
	MaxNames = 500_000
)

// Root is a file system, and what its image says about running it.
type Root struct {
	Files                    *initramfs.Image
	Entrypoint, Command, Env []string
	Dir, User                string
}

func newTree() *initramfs.Image { return initramfs.NewTree(MaxMiB<<20, MaxNames) }

// Open reads a folder or a tar file. The root needs the files that this leaves in the scratch folder.
func Open(ctx context.Context, path, scratch string) (*Root, error) {
	files, _, err := load(ctx, path, scratch)
	if err != nil {
		return nil, err
	}
	if isLayout(files) || isDockerArchive(files) {
		return nil, fmt.Errorf("%s is a container image with layers, and no root file system; give it to --image", path)
	}
	return &Root{Files: files}, nil
}

func isLayout(files *initramfs.Image) bool {
	return bytes.Contains(files.Head("oci-layout", 4096), []byte("imageLayoutVersion"))
}

func isDockerArchive(files *initramfs.Image) bool {
	manifest := files.Head("manifest.json", 64<<10)
	return bytes.Contains(manifest, []byte(`"Layers"`)) && bytes.Contains(manifest, []byte(`"Config"`))
}

// load lists a folder or a tar file, and also returns the path of that tar file once it is uncompressed.
func load(ctx context.Context, path, scratch string) (files *initramfs.Image, plain string, err error) {
	files = newTree()
	source, err := os.Open(path)
	if err != nil {
		return nil, "", err
	}
	defer source.Close()
	if info, err := source.Stat(); err == nil && info.IsDir() {
		return files, "", files.AddTree("/", path)
	}
	plain = path
	stream, err := decompress.Stream(source)
	if err == nil {
		defer stream.Close()
		room := int64(tarRoom)
		plain, err = spool(ctx, stream, scratch, &room)
	}
	if err != nil && !errors.Is(err, decompress.ErrUnknownFormat) {
		return nil, "", fmt.Errorf("decompressing %s: %w", path, err)
	}
	return files, plain, files.AddTar("/", plain)
}

// tarRoom is what a tar file can take whose members are within the limits.
const tarRoom = MaxMiB<<20 + MaxNames<<10

// spool copies a stream into a new file, and takes its size from room.
func spool(ctx context.Context, stream io.Reader, scratch string, room *int64) (path string, err error) {
	file, err := os.CreateTemp(scratch, "tar-")
	if err != nil {
		return "", err
	}
	for err == nil {
		var n int64
		n, err = io.CopyN(file, stream, 16<<20)
		if *room -= n; *room < 0 {
			err = fmt.Errorf("the files pass the limit of %d MiB", MaxMiB)
		} else if ctx.Err() != nil {
			err = context.Cause(ctx)
		}
	}
	if errors.Is(err, io.EOF) {
		err = nil
	}
	return file.Name(), errors.Join(err, file.Close())
}
