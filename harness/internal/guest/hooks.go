package guest

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
)

// hooksIn names the files that the agent would run from a folder, which may be "". One that it could not
// run is an error now, and not at the first snapshot.
func hooksIn(dir string) (names []string, err error) {
	if dir == "" {
		return nil, nil
	}
	entries, err := os.ReadDir(dir)
	if err != nil {
		return nil, fmt.Errorf("--hooks: %w", err)
	}
	for _, entry := range entries {
		if entry.IsDir() || strings.HasPrefix(entry.Name(), ".") {
			continue
		}
		if info, err := entry.Info(); err != nil || info.Mode()&0o111 == 0 {
			return nil, fmt.Errorf("--hooks: %s is not executable; run chmod +x on it, or move it away", filepath.Join(dir, entry.Name()))
		}
		names = append(names, entry.Name())
	}
	return names, nil
}
