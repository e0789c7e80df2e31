package targets

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/clonecheck/clonecheck/harness/internal/child"
	"github.com/clonecheck/clonecheck/initramfs"
)

// labPath is the PATH of a program in the lab.
var labPath = []string{"/usr/local/bin", "/usr/bin", "/bin", "/usr/sbin", "/sbin"}

// carry adds the user's names to what the target takes into the lab, and then each script's interpreters.
func (t *Target) carry(names []string) error {
	for _, name := range names {
		if program, err := child.Find(name); err == nil {
			t.Programs = append(t.Programs, program)
		} else if _, err := os.Stat(name); err == nil {
			t.Files = append(t.Files, name)
		} else {
			return fmt.Errorf("--lab-carry takes programs, files and folders: %w", err)
		}
	}
	for _, script := range t.Programs {
		needed, err := initramfs.Interpreters(script, findOnLabPath)
		if err != nil {
			return err
		}
		for _, interpreter := range needed {
			if !slices.Contains(t.Programs, interpreter.Path) {
				t.Programs = append(t.Programs, interpreter.Path)
			}
		}
	}
	return nil
}

func findOnLabPath(name string) (string, error) {
	if filepath.IsAbs(name) {
		return child.Find(name)
	}
	for _, dir := range labPath {
		if program, err := child.Find(filepath.Join(dir, name)); err == nil {
			return program, nil
		}
	}
	return "", fmt.Errorf("%s is not in the lab's PATH (%s); put its full path in the script's first line", name, strings.Join(labPath, ":"))
}
