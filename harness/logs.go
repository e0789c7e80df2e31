package harness

import (
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"time"
)

const maxLogBytes = 256 << 10

// collectLogs reads the logs of the VMs in a case's directory. A sweep makes dozens of VMs, of which the
// last ones matter, and more of them if the case did not pass.
func collectLogs(dir string, thorough bool) map[string][]byte {
	limit := 6
	if thorough {
		limit = 24
	}
	modified := map[string]time.Time{}
	var paths []string
	for _, pattern := range []string{"*/*.log", "*/*.jsonl"} {
		matches, _ := fs.Glob(os.DirFS(dir), pattern) // dir may itself hold a pattern's characters.
		for _, name := range matches {
			path := filepath.Join(dir, name)
			if info, err := os.Lstat(path); err == nil && info.Mode().IsRegular() && (thorough || info.Size() > 0) {
				paths, modified[path] = append(paths, path), info.ModTime()
			}
		}
	}
	slices.SortFunc(paths, func(a, b string) int { return modified[b].Compare(modified[a]) })
	logs := map[string][]byte{}
	for _, path := range paths[:min(len(paths), limit)] {
		name, _ := filepath.Rel(dir, path)
		logs[name] = readTail(path)
	}
	return logs
}

func readTail(path string) []byte {
	file, err := os.Open(path)
	if err != nil {
		return []byte(err.Error())
	}
	defer file.Close()
	_, _ = file.Seek(-maxLogBytes, io.SeekEnd) // It fails for a shorter file, which is then read whole.
	text, _ := io.ReadAll(io.LimitReader(file, maxLogBytes))
	return text
}
