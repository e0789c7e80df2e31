// Package files reads with a limit and writes atomically.
package files

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"unicode/utf8"

	"github.com/google/renameio/v2"

	"github.com/clonecheck/clonecheck/reports/internal/text"
)

// Read returns a file of at most limit bytes. The caller names the file in any error.
func Read(path string, limit int64) ([]byte, error) {
	f, err := os.Open(path)
	if err != nil {
		return nil, cause(err)
	}
	defer f.Close()
	data, err := io.ReadAll(io.LimitReader(f, limit+1))
	if err != nil {
		return nil, cause(err)
	}
	if int64(len(data)) > limit {
		return nil, fmt.Errorf("too large: the limit is %d MiB", limit>>20)
	}
	return data, nil
}

// Regular returns the content of a regular file, and nil for a link, a FIFO or a file that cannot be read.
func Regular(path string) []byte {
	if info, err := os.Lstat(path); err != nil || !info.Mode().IsRegular() {
		return nil
	}
	data, _ := Read(path, 256<<20)
	return data
}

// Write replaces a file, so that a reader or a failure sees the old content or the new and nothing between.
func Write(path string, data []byte) error {
	if err := renameio.WriteFile(path, data, 0o666, renameio.WithTempDir(filepath.Dir(path))); err != nil {
		return fmt.Errorf("write %s: %w", path, cause(err))
	}
	return nil
}

// Inside reports whether an untrusted name is a plain path below a report's folder.
func Inside(name string) bool {
	return fs.ValidPath(name) && name != "." && utf8.ValidString(name) &&
		!strings.Contains(name, `\`) && text.Line(name) == name
}

// Present reports whether name is a regular file in dir, and no symbolic link leads out on the way to it.
func Present(dir, name string) bool {
	if !Inside(name) {
		return false
	}
	root, err := os.OpenRoot(dir)
	if err != nil {
		return false
	}
	defer root.Close()
	info, err := root.Stat(name)
	return err == nil && info.Mode().IsRegular()
}

func cause(err error) error {
	var pathError *fs.PathError
	var linkError *os.LinkError
	switch {
	case errors.As(err, &pathError):
		return pathError.Err
	case errors.As(err, &linkError):
		return linkError.Err
	}
	return err
}
