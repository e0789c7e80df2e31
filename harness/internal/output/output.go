// Package output is a command's output folder. It removes or replaces only what it can prove that the same
// command wrote.
package output

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/google/renameio/v2"

	"github.com/clonecheck/clonecheck/harness/internal/scratch"
)

// Layout is what one command writes. No two commands share a name, so they can share a folder.
type Layout struct {
	// Results are file names. Wrote says, from its content, whether clonecheck wrote the regular file at path.
	Results []string
	Wrote   func(path string) bool
	// Logs is the name of the folder for SaveLogs, or empty.
	Logs string
}

// Folder is an output folder, which is held against other commands until Close.
type Folder struct {
	Dir    string
	layout Layout
	lock   *os.File
}

// Open takes the folder and removes the command's earlier results and logs, so that they cannot pass for new
// ones. Call it once the arguments are valid. If a file of the user's is in the way, it removes nothing.
func Open(dir string, layout Layout) (*Folder, error) {
	f := &Folder{Dir: dir, layout: layout}
	err := os.MkdirAll(dir, 0o755)
	if err == nil {
		f.lock, err = scratch.Lock(dir)
	}
	if err != nil {
		return nil, f.Explain(err)
	}
	if err = f.checkOwnership(); err == nil {
		err = f.Explain(f.clear())
	}
	if err != nil {
		f.Close()
		return nil, err
	}
	return f, nil
}

func (f *Folder) checkOwnership() error {
	foreign := func(name string) error {
		return fmt.Errorf("the output folder %s has a %q that clonecheck did not make for this command; move it away, or give --out another folder", f.Dir, name)
	}
	for _, name := range f.layout.Results {
		path := filepath.Join(f.Dir, name)
		if info, err := os.Lstat(path); err == nil && (!info.Mode().IsRegular() || !f.layout.Wrote(path)) {
			return foreign(name)
		}
	}
	if f.layout.Logs != "" && !f.ownsLogFolder() {
		return foreign(f.layout.Logs)
	}
	return nil
}

func (f *Folder) clear() error {
	for _, name := range f.layout.Results {
		if err := os.Remove(filepath.Join(f.Dir, name)); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
	}
	if f.layout.Logs == "" {
		return nil
	}
	return f.clearLogs()
}

// WriteJSON replaces a result, whole or not at all.
func (f *Folder) WriteJSON(name string, result any) error {
	text, err := json.MarshalIndent(result, "", "  ")
	if err != nil {
		return err
	}
	return f.Explain(renameio.WriteFile(filepath.Join(f.Dir, name), append(text, '\n'), 0o644, renameio.WithTempDir(f.Dir)))
}

// JSONWith returns a Layout.Wrote for a JSON object that always has these fields.
func JSONWith(fields ...string) func(path string) bool {
	return func(path string) bool {
		const largest = 64 << 20
		file, err := os.Open(path)
		if err != nil {
			return false
		}
		defer file.Close()
		var object map[string]json.RawMessage
		if json.NewDecoder(io.LimitReader(file, largest)).Decode(&object) != nil {
			return false
		}
		for _, field := range fields {
			if object[field] == nil {
				return false
			}
		}
		return true
	}
}

// Explain adds the fix to a failure to write to the folder.
func (f *Folder) Explain(err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("cannot write to the output folder %s: %w. Give --out a writable folder with free space that no other run is using", f.Dir, err)
}

// Close releases the folder.
func (f *Folder) Close() error { return f.lock.Close() }
