// Package rootfs reads the user's root file system from a folder, a tar file or a container image.
package rootfs

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"os"

	"golang.org/x/sys/unix"

	"github.com/clonecheck/clonecheck/initramfs/filetree"
)

// The limits of a root. Linux takes an initramfs only below 2 GiB.
const (
	MaxMiB   = 1800
	MaxNames = 500_000
)

// Root is a file system, and what its image says about running it.
type Root struct {
	Files                             *filetree.Tree
	Entrypoint, Command, Env, Volumes []string
	Dir, User                         string
}

func newTree() *filetree.Tree {
	return filetree.New(filetree.Limit{Bytes: MaxMiB << 20, Names: MaxNames})
}

// Open reads a folder, but for the files and folders in except, or a tar file or pipe. The root needs the files that
// this leaves in the scratch folder.
func Open(ctx context.Context, path, scratch string, except ...string) (*Root, error) {
	files := newTree()
	info, err := os.Stat(path)
	if err != nil {
		return nil, err
	}
	if info.IsDir() {
		err = files.AddFolder(ctx, "/", filetree.HostFolder{Path: path, Attributes: true, Except: except})
	} else {
		err = addArchive(ctx, files, path, scratch)
	}
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	if from := inTree(files); from.isLayout() || from.isDockerArchive() {
		return nil, fmt.Errorf("%s is a container image with layers, and no root file system; give it to --image", path)
	}
	return &Root{Files: files}, nil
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
