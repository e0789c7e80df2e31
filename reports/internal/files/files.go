// Package files reads with a limit and writes atomically.
package files

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"unicode/utf8"

	"github.com/google/renameio/v2"

	"github.com/clonecheck/clonecheck/reports/internal/text"
)

// Regular returns the content of a regular file, and nil for a link, a FIFO or a file that is huge or cannot be read.
func Regular(path string) []byte {
	if info, err := os.Lstat(path); err != nil || !info.Mode().IsRegular() || info.Size() > 256<<20 {
		return nil
	}
	data, err := os.ReadFile(path)
	if err != nil {
		return nil
	}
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
	if pathError, ok := errors.AsType[*fs.PathError](err); ok {
		return pathError.Err
	}
	if linkError, ok := errors.AsType[*os.LinkError](err); ok {
		return linkError.Err
	}
	return err
}
