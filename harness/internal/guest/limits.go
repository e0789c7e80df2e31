package guest

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"github.com/clonecheck/clonecheck/harness"
)

// LeastMemoryMiB estimates the RAM in which a guest can boot. Linux holds the archive while it unpacks it,
// into a file system that may fill only half of what is free.
func LeastMemoryMiB(guest harness.Guest) int {
	const forLinux = 80
	info, err := os.Stat(guest.Initramfs)
	if err != nil {
		return forLinux
	}
	return forLinux + int(3*info.Size()>>20)
}

// HooksIn names the files that the agent would run from a folder, which may be "". One that it could not
// run is an error now, and not at the first snapshot.
func HooksIn(dir string) (names []string, err error) {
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
