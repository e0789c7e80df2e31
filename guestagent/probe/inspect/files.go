package inspect

import (
	"bytes"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/clonecheck/clonecheck/internal/lazy"
)

const (
	// MaxFiles bounds the files of a report.
	MaxFiles = 100_000
	// MaxSearched is how much of a file is searched for fields.
	MaxSearched = 1 << 20
	// maxFields bounds a file's fields. Those of random data are all alike.
	maxFields = 4096
)

// File is one regular file.
type File struct {
	Name string
	// Patterns has the indexes of those that led to it. Only such a file has a Digest, of all its content.
	Patterns []int
	Digest   Digest
	Keys     []Digest
	// Fields is empty unless it was written since the boot.
	Fields []Field
	// Log says that its name or its lines are those of a log.
	Log   bool
	Error string
}

// span is a stretch of wall-clock time.
type span struct{ from, to time.Time }

func (s span) has(t time.Time) bool { return !t.Before(s.from) && t.Before(s.to) }

// readFiles reads what the patterns match, and what has changed under root outside the time of unpacking.
func (r *reader) readFiles(root string, unpacked span) (files []File, cut []string, err error) {
	indexes := map[string]int{}
	add := func(name string, info fs.FileInfo, pattern int) error {
		index, known := indexes[name]
		if !known {
			written := !unpacked.has(time.Unix(info.Sys().(*syscall.Stat_t).Ctim.Unix()))
			if pattern < 0 && !written {
				return nil
			}
			file := r.readFile(name, pattern >= 0, written)
			if written && info.Size() > MaxSearched && !file.Log {
				cut = append(cut, name)
			}
			if pattern < 0 && len(file.Keys)+len(file.Fields) == 0 && file.Error == "" {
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
			err = errors.Join(err, walk(match, os.Stat, nil, func(name string, info fs.FileInfo) error { return add(name, info, i) }))
		}
		if err != nil {
			return nil, nil, fmt.Errorf("%s: %w", pattern, err)
		}
	}
	err = walk(root, os.Lstat, nil, func(name string, info fs.FileInfo) error { return add(name, info, -1) })
	return files, cut, err
}

// walk visits the regular files at or beneath name. Above holds the folders on the way, which a link may lead back to.
func walk(name string, stat func(string) (fs.FileInfo, error), above []fs.FileInfo, visit func(string, fs.FileInfo) error) error {
	// What cannot be found is a dangling link, or has just been removed.
	info, _ := stat(name)
	switch {
	case info != nil && info.Mode().IsRegular():
		return visit(name, info)
	case info == nil || !info.IsDir() || slices.ContainsFunc(above, func(a fs.FileInfo) bool { return os.SameFile(a, info) }):
		return nil
	case len(above) > 0 && isKernelView(name):
		return nil
	}
	entries, err := os.ReadDir(name)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	for _, entry := range entries {
		if err := walk(filepath.Join(name, entry.Name()), stat, append(above, info), visit); err != nil {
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
	logLine = lazy.Regexp(`^.{0,40}\b\d\d:\d\d:\d\d\b`)
)

func (r *reader) readFile(name string, whole, written bool) File {
	file := File{Name: name}
	content, digest, err := r.readContent(name, whole)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		file.Error = err.Error()
	}
	file.Digest = digest
	for _, key := range Keys(content) {
		file.Keys = append(file.Keys, r.digest(key))
	}
	if written {
		content = content[:min(len(content), MaxSearched)]
		file.Log = logName().MatchString(name) || hasLogLines(content)
		if file.Log {
			// Its start is enough to say that it holds IDs.
			content = content[:min(len(content), 16<<10)]
		}
		// An ID may be a file's name.
		file.Fields = r.textFields([]byte("/"+filepath.Base(name)), inFile)
		for i := range file.Fields {
			file.Fields[i].Line, file.Fields[i].Column = 0, 0
		}
		file.Fields = append(file.Fields, r.fields(content, inFile)...)
		file.Fields = file.Fields[:min(len(file.Fields), maxFields)]
	}
	return file
}

// readContent returns the start of a file, and if whole is set the digest of all of it.
func (r *reader) readContent(name string, whole bool) (content []byte, digest Digest, err error) {
	file, err := os.Open(name)
	if err != nil {
		return nil, 0, err
	}
	defer file.Close()
	if content, err = io.ReadAll(io.LimitReader(file, MaxKeyFile)); err != nil || !whole || len(content) == 0 {
		return content, 0, err
	}
	hash := sha256.New()
	_, err = io.Copy(hash, io.MultiReader(bytes.NewReader(content), file))
	return content, r.digest(hash.Sum(nil)), err
}

// hasLogLines says whether a text starts with several lines that each start with a time.
func hasLogLines(content []byte) bool {
	const enough = 3
	lines := bytes.SplitN(content, []byte("\n"), enough+1)
	return len(lines) > enough && !slices.ContainsFunc(lines[:enough], func(line []byte) bool { return !logLine().Match(line[:min(len(line), 60)]) })
}
