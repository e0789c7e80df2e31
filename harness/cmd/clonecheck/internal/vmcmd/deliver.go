package vmcmd

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"
)

// partialName is the hidden directory in which package snapshot, too, assembles a snapshot under a lock.
const partialName = ".clonecheck-partial"

// deliver copies the snapshot at from to the new directory dir, which appears whole or not at all. Its
// files have no names until they are complete, so a kill or a full disk leaves no part of one.
func deliver(ctx context.Context, from, dir string) (err error) {
	defer func() {
		if err != nil {
			err = fmt.Errorf("writing snapshot %s: %w", dir, err)
		}
	}()
	dir = filepath.Clean(dir)
	parent, err := os.Open(filepath.Dir(dir))
	if err != nil {
		return err
	}
	defer parent.Close()
	if err := unix.Flock(int(parent.Fd()), unix.LOCK_EX); err != nil {
		return os.NewSyscallError("flock", err)
	}
	partial := filepath.Join(parent.Name(), partialName)
	if err := os.RemoveAll(partial); err != nil {
		return err
	}
	defer os.RemoveAll(partial)
	if err := assemble(ctx, from, partial); err != nil {
		return err
	}
	// os.Rename refuses to replace a directory, and the kernel to replace a file by one.
	if err := os.Rename(partial, dir); err != nil {
		return err
	}
	return parent.Sync()
}

// assemble makes partial a durable copy of from.
func assemble(ctx context.Context, from, partial string) error {
	entries, err := os.ReadDir(from)
	if err != nil {
		return err
	}
	unnamed := map[string]*os.File{}
	for _, entry := range entries {
		file, err := os.OpenFile(filepath.Dir(partial), os.O_WRONLY|unix.O_TMPFILE, 0o600)
		if err == nil {
			unnamed[entry.Name()] = file
		} else if errors.Is(err, unix.EOPNOTSUPP) {
			// As on NFS. What a kill leaves here is hidden, and the next snapshot removes it.
			if err = os.MkdirAll(partial, 0o700); err == nil {
				file, err = os.OpenFile(filepath.Join(partial, entry.Name()), os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
			}
		}
		if err != nil {
			return err
		}
		defer file.Close()
		if err := copySparse(ctx, file, filepath.Join(from, entry.Name())); err != nil {
			return err
		}
	}
	if err := os.MkdirAll(partial, 0o700); err != nil {
		return err
	}
	for name, file := range unnamed {
		path := fmt.Sprintf("/proc/self/fd/%d", file.Fd())
		if err := unix.Linkat(unix.AT_FDCWD, path, unix.AT_FDCWD, filepath.Join(partial, name), unix.AT_SYMLINK_FOLLOW); err != nil {
			return os.NewSyscallError("linkat", err)
		}
	}
	folder, err := os.Open(partial)
	if err != nil {
		return err
	}
	return errors.Join(folder.Sync(), folder.Close())
}

// copySparse keeps holes, and syncs the copy.
func copySparse(ctx context.Context, to *os.File, fromPath string) error {
	const longestRun = 16 << 20
	from, err := os.Open(fromPath)
	if err != nil {
		return err
	}
	defer from.Close()
	size, err := from.Seek(0, io.SeekEnd)
	if err != nil {
		return err
	}
	for end := int64(0); ctx.Err() == nil; {
		start, err := from.Seek(end, unix.SEEK_DATA)
		if errors.Is(err, unix.ENXIO) {
			return errors.Join(to.Truncate(size), to.Sync())
		}
		if err == nil {
			end, err = from.Seek(start, unix.SEEK_HOLE)
			end = min(end, start+longestRun)
		}
		if err == nil {
			_, err = io.Copy(io.NewOffsetWriter(to, start), io.NewSectionReader(from, start, end-start))
		}
		if err != nil {
			return err
		}
	}
	return context.Cause(ctx)
}
