package rootfs

import (
	"context"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"path/filepath"
	"slices"

	v1 "github.com/google/go-containerregistry/pkg/v1"

	"github.com/clonecheck/clonecheck/initramfs/filetree"
)

// OpenImage is Open for the archive of `docker save`, an OCI archive or an OCI layout. It takes the image for a GOARCH.
func OpenImage(ctx context.Context, architecture, path, scratch string) (root *Root, err error) {
	info, err := os.Stat(path)
	if err != nil {
		return nil, err
	}
	// A layout's blobs may be links to files outside it.
	var from store = func(name string) (*filetree.Node, error) {
		return filetree.HostFile(filepath.Join(path, filepath.Clean("/"+name)))
	}
	if !info.IsDir() {
		// The limit on bytes is for the layers of one image, and the archive may have other platforms too.
		files := filetree.New(filetree.Limit{Names: maxNames})
		from, err = inTree(files), addArchive(ctx, files, path, scratch, func(io.Reader) error {
			return errors.New("it is an ext4 file system, and no container image; give it to --rootfs")
		})
	}
	if err == nil {
		root, err = flatten(ctx, architecture, from, scratch)
	}
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return root, nil
}

func flatten(ctx context.Context, architecture string, from store, scratch string) (*Root, error) {
	image, err := findImage(architecture, from)
	if err != nil {
		return nil, err
	}
	run, digests := image.config.Config, image.config.RootFS.DiffIDs
	if len(image.layers) != len(digests) {
		return nil, fmt.Errorf("the image has %d layers, and its configuration names %d", len(image.layers), len(digests))
	}
	spool, err := filetree.NewSpool(scratch, tarRoom)
	if err != nil {
		return nil, err
	}
	defer spool.Close()
	root := &Root{
		Files: newTree(), Entrypoint: run.Entrypoint, Command: run.Cmd, Env: run.Env, Dir: run.WorkingDir, User: run.User,
		Volumes: slices.Sorted(maps.Keys(run.Volumes)),
	}
	// A plain layer is listed without reading its contents. Its digest waits until the image is known to fit.
	unread := make([]*filetree.Node, len(digests))
	for i, name := range image.layers {
		layer, err := from(name)
		if err == nil {
			err = layer.Read(func(contents *io.SectionReader) error {
				return uncompressed(filetree.Tar{Stream: contents, OnHost: layer.OnHost, Spool: spool}, func(archive filetree.Tar) error {
					if _, inPlace := archive.Stream.(*io.SectionReader); inPlace {
						unread[i] = layer
						return root.Files.AddLayer(ctx, archive)
					}
					return verify(ctx, archive.Stream, digests[i], func(stream io.Reader) error {
						archive.Stream = stream
						return root.Files.AddLayer(ctx, archive)
					})
				})
			})
		}
		if err != nil {
			return nil, fmt.Errorf("layer %d: %w", i+1, err)
		}
	}
	for i, layer := range unread {
		if layer == nil {
			continue
		}
		if err := layer.Read(func(contents *io.SectionReader) error {
			return verify(ctx, contents, digests[i], func(io.Reader) error { return nil })
		}); err != nil {
			return nil, fmt.Errorf("layer %d: %w", i+1, err)
		}
	}
	return root, nil
}

// verify lets use read the stream, reads the rest, and compares the digest of the whole.
func verify(ctx context.Context, stream io.Reader, want v1.Hash, use func(io.Reader) error) error {
	hash, err := v1.Hasher(want.Algorithm)
	if err != nil {
		return err
	}
	if err := use(io.TeeReader(stream, hash)); err != nil {
		return err
	}
	for err == nil {
		if _, err = io.CopyN(hash, stream, 16<<20); ctx.Err() != nil {
			return context.Cause(ctx)
		}
	}
	if !errors.Is(err, io.EOF) {
		return fmt.Errorf("it is damaged: %w", err)
	}
	if got := hex.EncodeToString(hash.Sum(nil)); got != want.Hex {
		return fmt.Errorf("it is damaged: its digest is %s:%s, not %s", want.Algorithm, got, want)
	}
	return nil
}
