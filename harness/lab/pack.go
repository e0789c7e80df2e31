package lab

import (
	"encoding/json"
	"errors"
	"os"
	"path/filepath"
	"slices"

	"github.com/clonecheck/clonecheck/harness/platform"
	"github.com/clonecheck/clonecheck/initramfs"
)

func (config Config) image(host platform.Platform) (*initramfs.Image, error) {
	spec := config.Emulator.Spec()
	if config.Disk != "" {
		spec.Drivers = slices.Concat(spec.Drivers, spec.DiskDrivers)
	}
	modules, err := config.Kernel.Modules(spec.Drivers...)
	if err != nil {
		return nil, err
	}
	// Stream reports the first error of any Add.
	image := initramfs.NewFor(config.Foreign)
	_ = image.AddProgram(Self, "/proc/self/exe")
	host.Lab = true
	declared, _ := json.Marshal(host) // It holds only strings and numbers.
	_ = image.AddFile(platform.File, declared, 0o444)
	_ = image.AddModules(modules)
	if config.Disk != "" {
		_ = image.AddSymlink(config.Disk, spec.DiskDevice)
	}
	for i, path := range slices.Concat(config.Programs, config.Files) {
		if path, err = filepath.Abs(path); err != nil {
			return nil, err
		}
		switch info, err := os.Stat(path); {
		case i < len(config.Programs):
			_ = image.AddProgram(path, path)
		case err == nil && info.IsDir():
			_ = image.AddTree(path, path)
		default:
			_ = image.AddHostFile(path, path)
		}
	}
	return image, nil
}

// pack returns the lab's initramfs as a file without a name, which no crash can leave behind.
func (config Config) pack(host platform.Platform) (*os.File, error) {
	image, err := config.image(host)
	if err != nil {
		return nil, err
	}
	file, err := os.CreateTemp(config.ScratchDir, "clonecheck-lab-")
	if err != nil {
		return nil, err
	}
	if err := errors.Join(os.Remove(file.Name()), image.Stream(file)); err != nil {
		_ = file.Close()
		return nil, err
	}
	return file, nil
}
