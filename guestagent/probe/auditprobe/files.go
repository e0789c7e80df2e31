package auditprobe

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"github.com/cespare/xxhash/v2"
	"golang.org/x/sys/unix"

	"github.com/clonecheck/clonecheck/internal/lazy"
	"github.com/clonecheck/clonecheck/internal/scan"
)

const (
	// MaxFiles bounds the files of a report.
	MaxFiles = 100_000
	// MaxSearched is how much of a file is searched for fields, not counting its holes and empty pages.
	MaxSearched = 1 << 20
	// maxFields bounds the fields of all files, and maxFileFields those of one. A file may always have leastFields.
	maxFields, maxFileFields, leastFields = 300_000, 16 << 10, 64
)

// File is an entry of a folder, or something else with content that a process keeps.
type File struct {
	Name string
	// Holder names the process, if the file cannot be reached from the root.
	Holder string
	// Patterns has the indexes of those that led to it. Only such a file has a Digest of all its content.
	Patterns []int
	Digest   scan.Digest
	Keys     []scan.Digest
	// Credentials has what looks like one, be it the image's or an instance's own.
	Credentials []Credential
	// Fields is empty unless it was written since the boot. It covers the name, a link's target and extended attributes.
	Fields []scan.Field
	// Cut says that a limit left a part of it unsearched.
	Cut bool
	// Log says that its name or its lines are those of a log. Opened says that it was read since the boot.
	Log, Opened bool
	Error       string
	// Unchanged is set only between Shrink and Expand.
	Unchanged bool
}

func (f File) isBlank() bool {
	return f.Digest == 0 && len(f.Keys)+len(f.Credentials)+len(f.Fields) == 0 && f.Error == "" && !f.Cut
}

type fileID struct{ device, inode uint64 }

func idOf(info fs.FileInfo) fileID {
	stat := info.Sys().(*syscall.Stat_t)
	return fileID{stat.Dev, stat.Ino}
}

// readFiles reads what the patterns match, and what the guest has written.
func (r *reader) readFiles() (files []File, err error) {
	indexes := map[string]int{}
	add := func(name string, info fs.FileInfo, pattern int) error {
		index, known := indexes[name]
		if !known {
			written := r.isWritten(info)
			if pattern < 0 && !written {
				return nil
			}
			file := r.readEntry(name, name, info, pattern >= 0, written)
			file.Opened = r.isOpened(info)
			if pattern < 0 && file.isBlank() {
				return nil
			}
			if len(files) == MaxFiles {
				return fmt.Errorf("there are more than %d files to compare", MaxFiles)
			}
			index, indexes[name], files = len(files), len(files), append(files, file)
		}
		if pattern >= 0 {
			files[index].Patterns = append(files[index].Patterns, pattern)
		}
		return nil
	}
	for i, pattern := range r.Patterns {
		matches, err := filepath.Glob(pattern)
		for _, match := range matches {
			err = errors.Join(err, walk(match, os.Stat, nil, func(name string, info fs.FileInfo) error {
				if !info.Mode().IsRegular() {
					return nil
				}
				return add(name, info, i)
			}))
		}
		if err != nil {
			return nil, fmt.Errorf("%s: %w", pattern, err)
		}
	}
	err = r.eachCandidate(func(name string, info fs.FileInfo) error { return add(name, info, -1) })
	return files, err
}

// walk visits all that is at or beneath name. Above holds the folders on the way, which a link may lead back to.
func walk(name string, stat func(string) (fs.FileInfo, error), above []fs.FileInfo, visit func(string, fs.FileInfo) error) error {
	// What cannot be found is a dangling link, or has just been removed.
	info, _ := stat(name)
	switch {
	case info != nil && !info.IsDir():
		return visit(name, info)
	case info == nil || slices.ContainsFunc(above, func(a fs.FileInfo) bool { return os.SameFile(a, info) }):
		return nil
	case len(above) > 0 && isKernelView(name):
		return nil
	}
	if err := visit(name, info); err != nil {
		return err
	}
	entries, err := os.ReadDir(name)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	for _, entry := range entries {
		if err := walk(strings.TrimSuffix(name, "/")+"/"+entry.Name(), stat, append(above, info), visit); err != nil {
			return err
		}
	}
	return nil
}

// isKernelView knows the file systems whose reads may never end.
func isKernelView(dir string) bool {
	var system unix.Statfs_t
	return unix.Statfs(dir, &system) == nil &&
		slices.Contains([]int64{unix.PROC_SUPER_MAGIC, unix.SYSFS_MAGIC, unix.CGROUP2_SUPER_MAGIC}, system.Type)
}

var (
	logName = lazy.Regexp(`^/(var|run)/log/|\.(log|journal)(\.\d+)?(\.gz)?$`)
	// mayBeLog is a log only if its lines start with times. Alone those show nothing: a table of sessions has them too.
	mayBeLog = lazy.Regexp(`/logs?/|(log|logfile|\.out|\.err)$`)
	logLine  = lazy.Regexp(`^.{0,40}\b\d\d:\d\d:\d\d\b`)
)

// readEntry reads what is at path, and calls it name.
func (r *reader) readEntry(path, name string, info fs.FileInfo, whole, written bool) File {
	file := File{Name: name}
	var content []byte
	if info.Mode().IsRegular() {
		var err error
		if content, file.Digest, err = r.readContent(path, whole); err != nil && !errors.Is(err, fs.ErrNotExist) {
			// The path may have an ID in it.
			file.Error = cmp.Or(errors.Unwrap(err), err).Error()
		}
	}
	if part, ok := scan.Essence(name, content); ok {
		file.Digest, content = r.Digest(part), nil
	}
	file.Credentials = r.credentials(name, info, content, whole)
	for _, key := range scan.Keys(content) {
		file.Keys = append(file.Keys, r.Digest(key))
	}
	if !written {
		return file
	}
	file.Fields = r.nameFields(name)
	if info.Mode()&fs.ModeSymlink != 0 {
		target, _ := os.Readlink(path)
		file.Fields = append(file.Fields, scan.Within(scan.InTarget, r.TextFields([]byte(target), scan.ForFile))...)
	}
	file.Fields = append(file.Fields, r.attributeFields(path)...)
	r.search(&file, content)
	return file
}

// search adds the fields of a file's content.
func (r *reader) search(file *File, content []byte) {
	limit := MaxSearched
	if file.Log = logName().MatchString(file.Name) || mayBeLog().MatchString(file.Name) && hasLogLines(content); file.Log {
		// Its start is enough to say that it holds IDs.
		limit = 16 << 10
	}
	fields := r.Fields(content[:min(len(content), limit)], scan.ForFile, filepath.Base(file.Name))
	room := max(leastFields, min(maxFileFields, r.budget))
	if file.Cut = len(content) > limit || len(fields) > room; len(fields) > room {
		// Those most likely to be secrets are kept.
		slices.SortStableFunc(fields, func(a, b scan.Field) int { return cmp.Compare(a.Rank(), b.Rank()) })
		fields = fields[:room]
	}
	file.Fields, r.budget = append(file.Fields, fields...), r.budget-len(fields)
}

// nameFields gives each field of the last part of a name its place in the whole name.
func (r *reader) nameFields(name string) []scan.Field {
	start := strings.LastIndexByte(name, '/') + 1
	fields := scan.Within(scan.InName, r.TextFields([]byte(name[start:]), scan.ForName))
	for i := range fields {
		fields[i].Column += start
	}
	return fields
}

// attributeFields reads the values of xattr(7).
func (r *reader) attributeFields(path string) (fields []scan.Field) {
	size, _ := unix.Llistxattr(path, nil)
	if size <= 0 {
		return nil
	}
	names, value := make([]byte, size), make([]byte, 64<<10)
	size, _ = unix.Llistxattr(path, names)
	for name := range strings.SplitSeq(string(names[:max(size, 0)]), "\x00") {
		if size, err := unix.Lgetxattr(path, name, value); err == nil {
			fields = append(fields, scan.Within(scan.InAttribute, append(r.TextFields([]byte(name), scan.ForName), r.Fields(value[:size], scan.ForFile, name)...))...)
		}
	}
	return fields
}

// readContent returns up to MaxKeyFile of a file without its empty pages, and if whole is set the digest of all of it.
func (r *reader) readContent(name string, whole bool) (content []byte, digest scan.Digest, err error) {
	// The time of the last reading tells whether the workload uses a sample key.
	file, err := os.OpenFile(name, os.O_RDONLY|unix.O_NOATIME, 0)
	if err != nil {
		return nil, 0, err
	}
	defer file.Close()
	hash, buffer := xxhash.New(), make([]byte, pageSize)
	for at := int64(0); whole || len(content) < scan.MaxKeyFile; {
		if at > 0 && !whole {
			// Shared memory is mostly holes.
			if at, err = file.Seek(at, unix.SEEK_DATA); err != nil {
				break
			}
		}
		n, err := io.ReadFull(file, buffer)
		_, _ = hash.Write(buffer[:n]) // It takes every write.
		if len(content) < scan.MaxKeyFile && (at == 0 || !bytes.Equal(buffer[:n], emptyPage[:])) {
			content = append(content, buffer[:n]...)
		}
		if at += int64(n); errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) {
			break
		} else if err != nil {
			return content, 0, err
		}
	}
	if whole && len(content) > 0 {
		digest = r.Digest(hash.Sum(nil))
	}
	return content, digest, nil
}

var emptyPage [pageSize]byte

// hasLogLines says whether a text starts with several lines that each start with a time.
func hasLogLines(content []byte) bool {
	const enough = 3
	lines := bytes.SplitN(content, []byte("\n"), enough+1)
	return len(lines) > enough && !slices.ContainsFunc(lines[:enough], func(line []byte) bool { return !logLine().Match(line[:min(len(line), 60)]) })
}
