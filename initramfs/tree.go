package initramfs

import (
	"archive/tar"
	"cmp"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"strings"
	"syscall"

	"github.com/u-root/u-root/pkg/cpio"
)

// maxSparseFile bounds a sparse tar member, which is expanded in memory.
const maxSparseFile = 1 << 30

// AddTree adds a host folder's files, folders and symbolic links beneath path, owned by root.
// Sockets, pipes and devices are left out: they mean nothing in another machine.
func (i *Image) AddTree(path, hostDir string) error {
	// linked has the first node of each file with several names.
	linked := map[[2]uint64]*node{}
	// The slash makes the walk enter hostDir if it is itself a link, and fail if it is a file.
	err := filepath.WalkDir(hostDir+"/", func(hostPath string, entry fs.DirEntry, err error) error {
		if err != nil {
			return err
		}
		relative, err := filepath.Rel(hostDir, hostPath)
		if err != nil {
			return err
		}
		name := filepath.Join(path, relative)
		switch entry.Type() {
		case 0:
			stat, err := entry.Info()
			if err != nil {
				return err
			}
			inode := stat.Sys().(*syscall.Stat_t)
			n := cmp.Or(linked[[2]uint64{inode.Dev, inode.Ino}], onHost(hostPath, stat))
			if inode.Nlink > 1 {
				linked[[2]uint64{inode.Dev, inode.Ino}] = n
			}
			return i.put(name, n)
		case fs.ModeDir:
			stat, err := entry.Info()
			if err != nil {
				return err
			}
			return i.put(name, directory(permissions(stat.Mode())))
		case fs.ModeSymlink:
			target, err := os.Readlink(hostPath)
			if err != nil {
				return err
			}
			return i.AddSymlink(name, target)
		}
		return nil
	})
	if i.err != nil {
		return i.err
	}
	return i.keep(err)
}

// AddTar adds the members of an uncompressed tar file, such as `docker export` writes, beneath
// path. It keeps modes, owners, links and devices.
func (i *Image) AddTar(path, tarFile string) error {
	members := 0
	err := eachMember(tarFile, func(header *tar.Header, contents io.Reader, file *os.File) error {
		members++
		return i.addMember(path, header, contents, file)
	})
	if err == nil && members == 0 {
		err = notTar(tarFile, io.EOF)
	}
	return i.keep(err)
}

func notTar(tarFile string, cause error) error {
	return fmt.Errorf("%s is not a whole tar file (%w); make one with 'docker export' or 'tar -cf'", tarFile, cause)
}

// eachMember gives visit the file too, whose position is then the start of the member's contents.
func eachMember(tarFile string, visit func(header *tar.Header, contents io.Reader, file *os.File) error) error {
	file, err := os.Open(tarFile)
	if err != nil {
		return err
	}
	defer file.Close()
	for archive := tar.NewReader(file); ; {
		header, err := archive.Next()
		switch {
		case errors.Is(err, io.EOF):
			return nil
		case err != nil:
			return notTar(tarFile, err)
		case header.Typeflag == tar.TypeXGlobalHeader:
		default:
			if err := visit(header, archive, file); err != nil {
				return fmt.Errorf("member %q of %s: %w", header.Name, tarFile, err)
			}
		}
	}
}

func (i *Image) addMember(root string, header *tar.Header, contents io.Reader, file *os.File) error {
	n, err := i.tarNode(root, header, contents, file)
	if err != nil {
		return err
	}
	return i.put(beneath(root, header.Name), n)
}

// beneath joins the two so that no ".." in name leaves root.
func beneath(root, name string) string { return path.Join(root, path.Clean("/"+name)) }

func (i *Image) tarNode(root string, header *tar.Header, contents io.Reader, file *os.File) (*node, error) {
	n := &node{info: cpio.Info{Mode: uint64(header.Mode) & 0o7777, UID: uint64(header.Uid), GID: uint64(header.Gid)}}
	var err error
	switch header.Typeflag {
	case tar.TypeReg, tar.TypeGNUSparse:
		n.info.Mode |= cpio.S_IFREG
		n.info.FileSize = uint64(header.Size)
		switch {
		case !isSparse(header):
			// The reader does not buffer, so the file's position is the start of the contents.
			n.hostPath = file.Name()
			n.offset, err = file.Seek(0, io.SeekCurrent)
		case header.Size > maxSparseFile:
			err = errors.New("it is a sparse file of more than 1 GiB, and an initramfs has no holes")
		default:
			n.data, err = io.ReadAll(contents)
		}
	case tar.TypeDir:
		n.info.Mode |= cpio.S_IFDIR
	case tar.TypeSymlink:
		n.info.Mode |= cpio.S_IFLNK
		n.data = []byte(header.Linkname)
		n.info.FileSize = uint64(len(n.data))
	case tar.TypeLink:
		key, err := i.resolve(beneath(root, header.Linkname))
		if err != nil {
			return nil, err
		}
		if n = i.nodes[key]; n == nil || n.is(cpio.S_IFDIR) {
			return nil, fmt.Errorf("it is a hard link to %q, which is no earlier file", header.Linkname)
		}
	case tar.TypeChar, tar.TypeBlock, tar.TypeFifo:
		n.info.Mode |= map[byte]uint64{tar.TypeChar: cpio.S_IFCHR, tar.TypeBlock: cpio.S_IFBLK, tar.TypeFifo: cpio.S_IFIFO}[header.Typeflag]
		n.info.Rmajor, n.info.Rminor = uint64(header.Devmajor), uint64(header.Devminor)
	default:
		err = fmt.Errorf("its type %q is not supported", header.Typeflag)
	}
	return n, err
}

func isSparse(header *tar.Header) bool {
	for key := range header.PAXRecords {
		if strings.HasPrefix(key, "GNU.sparse.") {
			return true
		}
	}
	return header.Typeflag == tar.TypeGNUSparse
}
