package guest

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/clonecheck/clonecheck/guestagent"
	"github.com/clonecheck/clonecheck/harness/internal/child"
	"github.com/clonecheck/clonecheck/initramfs"
)

// HostFiles is what a guest takes from this host, at the same absolute paths.
type HostFiles struct {
	// Programs bring their libraries or interpreters. Files may be folders.
	Programs, Files []string
}

// addHostFiles returns the workload with its program's absolute path.
func addHostFiles(image *initramfs.Image, config Config, hooks []string) (workload []string, err error) {
	programs, workload := slices.Clone(config.Host.Programs), slices.Clone(config.Workload)
	if len(workload) > 0 {
		programs = append(programs, workload[0])
		if workload[0], err = child.Find(workload[0]); err != nil {
			return nil, fmt.Errorf("the workload must be a program of this host: %w", err)
		}
	}
	// Files come first, so that a folder of them cannot replace a program by a dangling link.
	for _, file := range config.Host.Files {
		if err := addFile(image, file); err != nil {
			return nil, fmt.Errorf("--file: %w", err)
		}
	}
	for _, name := range programs {
		path, err := child.Find(name)
		if err == nil {
			err = addNamed(image, name, path)
		}
		if err == nil {
			err = addInterpreters(image, path)
		}
		if err != nil {
			return nil, err
		}
	}
	for _, hook := range hooks {
		path := filepath.Join(config.Hooks, hook)
		if err = image.AddProgram(filepath.Join(guestagent.HookDir, hook), path); err == nil {
			err = addInterpreters(image, path)
		}
		if err != nil {
			return nil, fmt.Errorf("--hooks: %w", err)
		}
	}
	return workload, nil
}

func addFile(image *initramfs.Image, name string) error {
	path, err := filepath.Abs(name)
	if err != nil {
		return err
	}
	if info, err := os.Stat(path); err == nil && info.IsDir() {
		return image.AddTree(path, path)
	}
	return image.AddHostFile(path, path)
}

// addNamed packs a program at its path on this host. One that was found on PATH is on the guest's too.
func addNamed(image *initramfs.Image, name, path string) error {
	if link := "/usr/local/bin/" + name; !strings.Contains(name, "/") && link != path {
		if err := image.AddSymlink(link, path); err != nil {
			return err
		}
	}
	return image.AddProgram(path, path)
}

func addInterpreters(image *initramfs.Image, script string) error {
	needed, err := initramfs.Interpreters(script, child.Find)
	for _, interpreter := range needed {
		if err := addNamed(image, interpreter.Name, interpreter.Path); err != nil {
			return fmt.Errorf("the interpreter of %s: %w", script, err)
		}
	}
	return err
}
