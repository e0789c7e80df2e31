package harness

import (
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/clonecheck/clonecheck/reports"
)

const maxLogBytes = 256 << 10

// collectLogs reads the logs of the VMs in a case's directory. A sweep makes dozens of VMs, so it takes those that the worst
// failed checks name, or else the last ones. A failure of a clone may come from its source, whose logs are kept too.
func collectLogs(dir string, result reports.Case) map[string][]byte {
	const mostVMs = 4
	var named []string
	for _, check := range result.Missed() {
		if check.VM != "" && !slices.Contains(named, check.VM) && len(named) < mostVMs {
			named = append(named, check.VM)
		}
	}
	limit := 6
	if result.Outcome != reports.Pass || named != nil {
		limit = 3 * (mostVMs + 1)
	}
	modified := map[string]time.Time{}
	var paths []string
	for _, pattern := range []string{"*/*.log", "*/*.jsonl"} {
		matches, _ := fs.Glob(os.DirFS(dir), pattern) // dir may itself hold a pattern's characters.
		for _, name := range matches {
			path, vm := filepath.Join(dir, name), filepath.Dir(name)
			if named != nil && !slices.Contains(named, vm) && vm != "source-1" {
				continue
			}
			if info, err := os.Lstat(path); err == nil && info.Mode().IsRegular() && info.Size() > 0 {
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
