package targets

import (
	"path/filepath"
	"runtime"
	"slices"

	"github.com/clonecheck/clonecheck/initramfs"
	"github.com/clonecheck/clonecheck/internal/arch"
)

func (c Choice) isForeign() bool { return arch.OrNative(c.Architecture) != runtime.GOARCH }

// checkForeign refuses a program that is not for arm64.
func (t *Target) checkForeign() error {
	for _, program := range t.Programs {
		if _, err := initramfs.HasInterpreter(program, arch.ARM64); err != nil {
			return err
		}
	}
	return nil
}

// NeedsRoot says whether a target in a foreign lab needs the programs or libraries of lab.FetchRoot.
func (t *Target) NeedsRoot() bool {
	return t.inRoot != "" || slices.ContainsFunc(t.Programs, func(program string) bool {
		dynamic, _ := initramfs.HasInterpreter(program, arch.ARM64) // Packing reports the error.
		return dynamic
	})
}

// UseRoot takes the VMM from that folder, unless the user has named one.
func (t *Target) UseRoot(root string) {
	if at := slices.Index(t.Adapter, t.inRoot); t.inRoot != "" {
		t.program, t.inRoot = filepath.Join(root, t.inRoot), ""
		t.Adapter[at], t.Programs = t.program, append(t.Programs, t.program)
	}
}
