// Package rootfs reads the user's root file system from a folder, a tar file, an ext4 image or a container image.
package rootfs

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/clonecheck/clonecheck/harness/internal/ext4"
	"github.com/clonecheck/clonecheck/initramfs/filetree"
	"github.com/clonecheck/clonecheck/internal/sparse"
)

// The limits of a root. The bytes, with holes, bound the time for which an archive is unpacked. The names bound the host's memory.
const (
	maxBytes = 1 << 40
	maxNames = 5_000_000
)

// Root is a file system, and what its image says about running it.
type Root struct {
	Files                             *filetree.Tree
	Entrypoint, Command, Env, Volumes []string
	Dir, User                         string

	// disk is nil until Disk is called, unless the user has brought it.
	disk *ext4.Image
}

// Disk returns the root as an image, which it makes in scratch unless the user has brought one.
func (r *Root) Disk(ctx context.Context, scratch string) (_ *ext4.Image, err error) {
	if r.disk == nil {
		if r.disk, err = ext4.Write(ctx, r.Files, scratch); err != nil {
			return nil, fmt.Errorf("making the guest's disk: %w%s", err, adviseOnSpace(err))
		}
	}
	return r.disk, nil
}

// CheckUnchanged is that of the disk, once there is one.
func (r *Root) CheckUnchanged() error {
	if r.disk == nil {
		return nil
	}
	return r.disk.CheckUnchanged()
}

// adviseOnSpace goes by the text, which is all that e2fsprogs gives.
func adviseOnSpace(err error) string {
	if !strings.Contains(strings.ToLower(err.Error()), unix.ENOSPC.Error()) {
		return ""
	}
	return "; point TMPDIR at a folder with free space"
}

func newTree() *filetree.Tree {
	return filetree.New(filetree.Limit{Bytes: maxBytes, Names: maxNames})
}

// Open reads a folder, but for the files and folders in except, or else a tar file or an ext4 image, which may be compressed
// and may come through a pipe. The root needs the files that this leaves in the scratch folder.
func Open(ctx context.Context, path, scratch string, except ...string) (*Root, error) {
	root := &Root{Files: newTree()}
	info, err := os.Stat(path)
	if err != nil {
		return nil, err
	}
	if info.IsDir() {
		err = root.Files.AddFolder(ctx, "/", filetree.HostFolder{Path: path, Attributes: true, Except: except})
	} else {
		err = addArchive(ctx, root.Files, path, scratch, func(copied io.Reader) error { return root.openDisk(ctx, path, copied, scratch) })
	}
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	if from := inTree(root.Files); from.isLayout() || from.isDockerArchive() {
		return nil, fmt.Errorf("%s is a container image with layers, and no root file system; give it to --image", path)
	}
	return root, nil
}

// openDisk uses the file at path where it lies, unless its contents come as a stream.
func (r *Root) openDisk(ctx context.Context, path string, stream io.Reader, scratch string) (err error) {
	if stream != nil {
		path = filepath.Join(scratch, "unpacked.ext4")
		err = sparse.Save(ctx, path, io.LimitReader(stream, maxBytes))
	}
	if err == nil {
		r.disk, err = ext4.Open(ctx, path, scratch)
	}
	if err != nil {
		return fmt.Errorf("%w%s", err, adviseOnSpace(err))
	}
	return r.disk.List(ctx, r.Files)
}

// store finds a regular file of an image's archive or folder.
type store func(name string) (*filetree.Node, error)

func inTree(files *filetree.Tree) store {
	return func(name string) (*filetree.Node, error) {
		if n := files.Stat(name); n.Is(unix.S_IFREG) {
			return n, nil
		}
		return nil, fmt.Errorf("it has no %.200s", name)
	}
}

// read returns a manifest or a configuration.
func (s store) read(name string) (text []byte, err error) {
	// This is twice what registries take.
	const largest = 8 << 20
	n, err := s(name)
	if err != nil {
		return nil, err
	}
	if n.Size() > largest {
		return nil, fmt.Errorf("its %.200s has more than %d MiB", name, largest>>20)
	}
	err = n.Read(func(contents *io.SectionReader) error {
		text, err = io.ReadAll(contents)
		return err
	})
	return text, err
}

func (s store) isLayout() bool {
	marker, _ := s.read("oci-layout")
	return bytes.Contains(marker, []byte("imageLayoutVersion"))
}

func (s store) isDockerArchive() bool {
	manifest, _ := s.read("manifest.json")
	return bytes.Contains(manifest, []byte(`"Layers"`)) && bytes.Contains(manifest, []byte(`"Config"`))
}
