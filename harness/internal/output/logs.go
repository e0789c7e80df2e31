package output

import (
	"errors"
	"io/fs"
	"maps"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
)

const (
	// manifest, in the log folder, lists each log that was written there, after its heading.
	manifest        = ".clonecheck"
	manifestHeading = "# The logs that clonecheck wrote here. Its next run removes them.\n"
)

func (f *Folder) logDir() string { return filepath.Join(f.Dir, f.layout.Logs) }

// ownsLogFolder says whether the log folder is absent, empty or has a manifest.
func (f *Folder) ownsLogFolder() bool {
	if _, err := os.Lstat(f.logDir()); err != nil {
		return true
	}
	if entries, err := os.ReadDir(f.logDir()); err == nil && len(entries) == 0 {
		return true
	}
	info, err := os.Lstat(filepath.Join(f.logDir(), manifest))
	return err == nil && info.Mode().IsRegular()
}

// clearLogs removes the listed logs and the folders that this empties, and starts a new manifest.
func (f *Folder) clearLogs() error {
	if err := os.MkdirAll(f.logDir(), 0o755); err != nil {
		return err
	}
	root, err := os.OpenRoot(f.logDir())
	if err != nil {
		return err
	}
	defer root.Close()
	text, err := root.ReadFile(manifest)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	listed := map[string]bool{}
	for name := range strings.SplitSeq(string(text), "\n") {
		listed[name] = true
	}
	var logs []string
	// A folder that cannot be read holds nothing that can be removed.
	_ = fs.WalkDir(root.FS(), ".", func(name string, entry fs.DirEntry, err error) error {
		if err == nil && entry.Type().IsRegular() && listed[name] {
			logs = append(logs, name)
		}
		return nil
	})
	for _, name := range logs {
		if err := root.Remove(name); err != nil {
			return err
		}
		for dir := path.Dir(name); dir != "." && root.Remove(dir) == nil; {
			dir = path.Dir(dir)
		}
	}
	return root.WriteFile(manifest, []byte(manifestHeading), 0o644)
}

// SaveLogs writes logs into a folder of their own, and returns their paths from the output folder. A log whose
// name leaves that folder, or is taken by a file of the user's, is left out.
func (f *Folder) SaveLogs(folder string, logs map[string][]byte) (saved []string, err error) {
	list, err := os.OpenFile(filepath.Join(f.logDir(), manifest), os.O_WRONLY|os.O_APPEND, 0)
	if err != nil {
		return nil, f.Explain(err)
	}
	defer list.Close()
	for _, name := range slices.Sorted(maps.Keys(logs)) {
		relative := path.Join(folder, name)
		file := filepath.Join(f.logDir(), relative)
		if _, err := os.Lstat(file); err == nil || !filepath.IsLocal(name) || strings.Contains(relative, "\n") {
			continue
		}
		// Listed first, so that a kill leaves no log that the next run would not remove.
		if _, err = list.WriteString(relative + "\n"); err == nil {
			err = os.MkdirAll(filepath.Dir(file), 0o755)
		}
		if err == nil {
			err = os.WriteFile(file, logs[name], 0o644)
		}
		if err != nil {
			return saved, f.Explain(err)
		}
		saved = append(saved, path.Join(f.layout.Logs, relative))
	}
	return saved, nil
}
