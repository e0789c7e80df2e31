package initramfs

import (
	"archive/tar"
	"bytes"
	"fmt"
	"io"
	"maps"
	"os"
	"path"
	"slices"
	"strings"

	"github.com/u-root/u-root/pkg/cpio"
)

// NewTree returns an empty image for Graft. It refuses more than maxBytes of contents or maxEntries names,
// counting those that are later replaced.
func NewTree(maxBytes uint64, maxEntries int) *Image {
	return &Image{nodes: map[string]*node{}, quota: &quota{maxBytes: maxBytes, maxEntries: maxEntries}}
}

type quota struct {
	bytes, maxBytes     uint64
	entries, maxEntries int
}

func (q *quota) charge(n *node) error {
	if q == nil {
		return nil
	}
	if q.entries++; !n.charged {
		q.bytes, n.charged = q.bytes+n.info.FileSize, true
	}
	if q.bytes > q.maxBytes || q.entries > q.maxEntries {
		return fmt.Errorf("the files pass the limit of %d MiB or %d names", q.maxBytes>>20, q.maxEntries)
	}
	return nil
}

// Graft adds all of another image beneath path. Its absolute links were followed within itself.
func (i *Image) Graft(path string, tree *Image) error {
	if tree.err != nil {
		return i.keep(tree.err)
	}
	if err := i.put(path, directory(0o755)); err != nil {
		return i.keep(err)
	}
	root, err := i.resolve(path)
	for name, n := range tree.nodes {
		i.nodes[root+"/"+name] = n
	}
	return i.keep(err)
}

// AddLayer applies a layer of a container image, which is an uncompressed tar file.
func (i *Image) AddLayer(tarFile string) error {
	const whiteout, opaque = ".wh.", ".wh..wh..opq"
	isWhiteout := func(header *tar.Header) bool { return strings.HasPrefix(path.Base(header.Name), whiteout) }
	// Whiteouts come first, because they apply only to the layers below.
	err := eachMember(tarFile, func(header *tar.Header, _ io.Reader, _ *os.File) error {
		if !isWhiteout(header) {
			return nil
		}
		key, err := i.resolve(header.Name)
		if err != nil {
			return err
		}
		if dir, name := path.Split(key); name == opaque {
			i.removeBeneath(dir)
		} else {
			i.remove(dir + strings.TrimPrefix(name, whiteout))
		}
		return nil
	})
	if err != nil {
		return i.keep(err)
	}
	return i.keep(eachMember(tarFile, func(header *tar.Header, contents io.Reader, file *os.File) error {
		if isWhiteout(header) {
			return nil
		}
		return i.addMember("/", header, contents, file)
	}))
}

func (i *Image) remove(key string) {
	if i.nodes[key].is(cpio.S_IFDIR) {
		i.removeBeneath(key + "/")
	}
	delete(i.nodes, key)
}

func (i *Image) removeBeneath(prefix string) {
	maps.DeleteFunc(i.nodes, func(key string, _ *node) bool { return strings.HasPrefix(key, prefix) })
}

// EachFile visits the regular files in the order of their absolute names.
func (i *Image) EachFile(visit func(name string, contents *io.SectionReader) error) error {
	for _, name := range slices.Sorted(maps.Keys(i.nodes)) {
		if n := i.nodes[name]; n.is(cpio.S_IFREG) {
			if err := n.read(func(contents *io.SectionReader) error { return visit("/"+name, contents) }); err != nil {
				return err
			}
		}
	}
	return nil
}

// Head returns the start of a regular file, or nothing.
func (i *Image) Head(name string, limit int64) (head []byte) {
	if n := i.nodes[strings.TrimPrefix(name, "/")]; n.is(cpio.S_IFREG) {
		_ = n.read(func(contents *io.SectionReader) (err error) {
			head, err = io.ReadAll(io.LimitReader(contents, limit))
			return err
		})
	}
	return head
}

func (n *node) read(use func(*io.SectionReader) error) error {
	if n.hostPath == "" {
		return use(io.NewSectionReader(bytes.NewReader(n.data), 0, int64(len(n.data))))
	}
	file, err := os.Open(n.hostPath)
	if err != nil {
		return err
	}
	defer file.Close()
	return use(io.NewSectionReader(file, n.offset, int64(n.info.FileSize)))
}
