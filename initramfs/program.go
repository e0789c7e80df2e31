package initramfs

import (
	"debug/elf"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"

	"github.com/clonecheck/clonecheck/internal/arch"
)

// HasInterpreter reports whether the program is linked dynamically. A script is not. It fails for a program of another GOARCH.
func HasInterpreter(hostPath, architecture string) (bool, error) {
	file, err := os.Open(hostPath)
	if err != nil {
		return false, err
	}
	defer file.Close()
	start := make([]byte, 2)
	if _, err := file.ReadAt(start, 0); err != nil && !errors.Is(err, io.EOF) {
		return false, err
	}
	if string(start) == "#!" {
		return false, nil
	}
	program, err := elf.NewFile(file)
	if err != nil || program.Machine != arch.Machine(architecture) {
		return false, fmt.Errorf("%s is not a program for %s Linux; build it for linux/%s", hostPath, arch.Title(architecture), arch.OrNative(architecture))
	}
	return slices.ContainsFunc(program.Progs, func(p *elf.Prog) bool { return p.Type == elf.PT_INTERP }), nil
}

// Foreign is what an image needs if it is for arm64 and this host is not.
type Foreign struct {
	// Twin is the arm64 build of this program, which takes the place of /proc/self/exe.
	Twin string
	// Root is a folder of unpacked Debian packages, which has the programs' libraries.
	Root string
}

// The interpreter of an arm64 program, and a folder that it searches.
const (
	foreignInterpreter = "ld-linux-aarch64.so.1"
	foreignLibraries   = "/lib/aarch64-linux-gnu"
)

// addForeignProgram reads the libraries' names from the files, since this host cannot run their interpreter.
func (i *Image) addForeignProgram(path, hostPath string) error {
	if hostPath == "/proc/self/exe" {
		hostPath = i.foreign.Twin
	}
	dynamic, err := HasInterpreter(hostPath, arch.ARM64)
	if err != nil {
		return i.keep(err)
	}
	if err := i.AddHostFile(path, hostPath); err != nil || !dynamic {
		return err
	}
	if err := i.AddSymlink("/lib/"+foreignInterpreter, foreignLibraries+"/"+foreignInterpreter); err != nil {
		return err
	}
	return i.keep(i.addNeeded(hostPath, map[string]bool{}, foreignInterpreter))
}

// addNeeded adds the libraries that a file needs, and more.
func (i *Image) addNeeded(hostPath string, added map[string]bool, more ...string) error {
	file, err := elf.Open(hostPath)
	if err != nil {
		return err
	}
	defer file.Close()
	needed, err := file.ImportedLibraries()
	if err != nil {
		return fmt.Errorf("list the libraries of %s: %w", hostPath, err)
	}
	for _, name := range append(needed, more...) {
		if added[name] {
			continue
		}
		added[name] = true
		library := i.foreign.library(name)
		if library == "" {
			return fmt.Errorf("%s needs the library %s, which the arm64 lab does not have; link it statically", hostPath, name)
		}
		if err := errors.Join(i.AddHostFile(foreignLibraries+"/"+name, library), i.addNeeded(library, added)); err != nil {
			return err
		}
	}
	return nil
}

func (f *Foreign) library(name string) string {
	for _, dir := range []string{foreignLibraries, "/usr" + foreignLibraries} {
		path := filepath.Join(f.Root, dir, name)
		if _, err := os.Stat(path); err == nil && f.Root != "" {
			return path
		}
	}
	return ""
}
