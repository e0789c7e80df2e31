package filetree

import (
	"archive/tar"
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/clonecheck/clonecheck/internal/sparse"
)

// Tar is an uncompressed tar file.
type Tar struct {
	// Stream gives its bytes. If that is an *io.SectionReader, OnHost must say where they lie, and the contents
	// of members stay there unread.
	Stream io.Reader
	OnHost Extent
	// Spool takes the contents of all other members, and of sparse ones.
	Spool *Spool
}

// member is a node, or with a nil node a hard link to target.
type member struct {
	name, target string
	node         *Node
}

const blockSize = 512

// AddTar adds the members of a tar file, with their attributes. It refuses one that has lost its end.
func (t *Tree) AddTar(ctx context.Context, archive Tar) error {
	ended, err := t.eachMember(ctx, archive, t.addMember)
	if err != nil {
		return err
	}
	if !ended {
		return notWhole(errors.New("it stops before the two blocks of zeros that end one"))
	}
	return checkRest(ctx, archive.Stream)
}

func notWhole(cause error) error { return fmt.Errorf("it is not a whole tar file (%w)", cause) }

// checkRest reads on to the end, where a compressed stream has its checksum.
func checkRest(ctx context.Context, rest io.Reader) error {
	const magicAt, magic = 257, "ustar"
	for chunk := make([]byte, 128*blockSize); ctx.Err() == nil; {
		n, err := sparse.Fill(rest, chunk)
		for at := magicAt; at < n; at += blockSize {
			if bytes.HasPrefix(chunk[at:n], []byte(magic)) {
				return errors.New("it has more members after its end, which would be lost; join tar files with 'tar -A'")
			}
		}
		if errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return notWhole(err)
		}
	}
	return context.Cause(ctx)
}

// watched notes a read past the end. archive/tar reports that as it reports the end blocks.
type watched struct {
	io.Reader
	starved bool
}

func (w *watched) Read(p []byte) (int, error) {
	n, err := w.Reader.Read(p)
	w.starved = w.starved || n < len(p) && errors.Is(err, io.EOF)
	return n, err
}

// Seek lets archive/tar pass over contents. It reads them if this fails.
func (w *watched) Seek(offset int64, whence int) (int64, error) {
	if section, ok := w.Reader.(*io.SectionReader); ok {
		return section.Seek(offset, whence)
	}
	return -1, errors.ErrUnsupported
}

// eachMember says whether the archive had its end blocks.
func (t *Tree) eachMember(ctx context.Context, archive Tar, visit func(member) error) (ended bool, _ error) {
	source := &watched{Reader: archive.Stream}
	for reader := tar.NewReader(source); ctx.Err() == nil; {
		switch header, err := reader.Next(); {
		case errors.Is(err, io.EOF):
			return !source.starved, nil
		case err != nil:
			return false, notWhole(err)
		case header.Typeflag != tar.TypeXGlobalHeader:
			m, err := t.readMember(ctx, archive, header, reader)
			if err == nil {
				err = visit(m)
			}
			if err != nil {
				return false, fmt.Errorf("at %.200q: %w", header.Name, err)
			}
		}
	}
	return false, context.Cause(ctx)
}

var fileTypes = map[byte]uint32{
	tar.TypeReg: unix.S_IFREG, tar.TypeCont: unix.S_IFREG, tar.TypeGNUSparse: unix.S_IFREG, tar.TypeDir: unix.S_IFDIR,
	tar.TypeSymlink: unix.S_IFLNK, tar.TypeChar: unix.S_IFCHR, tar.TypeBlock: unix.S_IFBLK, tar.TypeFifo: unix.S_IFIFO,
}

// readMember charges a member by its header, before any of its contents are read.
func (t *Tree) readMember(ctx context.Context, archive Tar, header *tar.Header, contents io.Reader) (m member, err error) {
	if len(header.Name) >= maxPath || len(header.Linkname) >= maxPath {
		return m, fmt.Errorf("a path has at most %d bytes", maxPath-1)
	}
	// The header's strings are parts of a PAX block, which may be large.
	m = member{name: strings.Clone(header.Name), target: strings.Clone(header.Linkname)}
	if header.Typeflag == tar.TypeLink {
		return m, t.charge(0, 1)
	}
	if fileTypes[header.Typeflag] == 0 {
		return m, fmt.Errorf("its type %q is not supported", header.Typeflag)
	}
	n := &Node{
		Mode: fileTypes[header.Typeflag] | uint32(header.Mode)&0o7777, UID: uint32(header.Uid), GID: uint32(header.Gid),
		Major: uint32(header.Devmajor), Minor: uint32(header.Devminor), ModTime: header.ModTime.Unix(),
	}
	m.node = n
	if n.Is(unix.S_IFLNK) {
		n.Data = []byte(m.target)
	}
	hasHoles, attributeBytes := header.Typeflag == tar.TypeGNUSparse, len(n.Data)
	for key, value := range header.PAXRecords {
		hasHoles = hasHoles || strings.HasPrefix(key, "GNU.sparse.")
		if name, isXattr := strings.CutPrefix(key, "SCHILY.xattr."); isXattr {
			if n.Xattrs == nil {
				n.Xattrs = map[string]string{}
			}
			n.Xattrs[strings.Clone(name)] = strings.Clone(value)
			attributeBytes += len(name) + len(value)
		}
	}
	if err := t.charge(int64(attributeBytes), 1); err != nil || !n.Is(unix.S_IFREG) {
		return m, err
	}
	if err := t.charge(header.Size, 0); err != nil {
		return m, err
	}
	if section, inPlace := archive.Stream.(*io.SectionReader); inPlace && !hasHoles {
		// The reader does not buffer, so this is the start of the contents.
		offset, err := section.Seek(0, io.SeekCurrent)
		n.OnHost = Extent{archive.OnHost.Path, archive.OnHost.Offset + offset, header.Size}
		return m, err
	}
	n.OnHost, err = archive.Spool.store(ctx, contents, header.Size)
	return m, err
}

func (t *Tree) addMember(m member) error {
	if m.node == nil {
		at, err := t.find(m.target, 0)
		if m.node = at.node(); err != nil || m.node == nil || m.node.Is(unix.S_IFDIR) {
			return fmt.Errorf("it is a hard link to %q, which is no earlier file", m.target)
		}
	}
	return t.Put(m.name, m.node)
}
