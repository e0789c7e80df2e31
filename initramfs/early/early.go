// Package early does what the first process of a machine booted from a packed initramfs must do.
package early

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"
)

// ModuleDir holds the packed kernel modules. They are loaded in the order of their names.
const ModuleDir = "/.clonecheck/modules"

// initialPIDNamespace is the fixed name of the namespace that the kernel starts init in.
const initialPIDNamespace = "pid:[4026531836]"

// Role returns the value of clonecheck.role= on the kernel's command line if this process is the
// machine's init, and otherwise "". The PID 1 of a container has no role.
func Role() string {
	if os.Getpid() != 1 {
		return ""
	}
	params, err := ReadParams()
	if errors.Is(err, fs.ErrNotExist) && procMount.ensure() == nil {
		params, err = ReadParams()
	}
	if err != nil {
		return ""
	}
	if namespace, err := os.Readlink("/proc/self/ns/pid"); err == nil && namespace != initialPIDNamespace {
		return ""
	}
	return params["role"]
}

type mount struct{ fsType, dir, options string }

var procMount = mount{"proc", "/proc", ""}

// ensure mounts the file system, unless another init has put one there.
func (m mount) ensure() error {
	if err := os.MkdirAll(m.dir, 0o755); err != nil {
		return err
	}
	var root, dir unix.Stat_t
	if unix.Stat("/", &root) == nil && unix.Stat(m.dir, &dir) == nil && root.Dev != dir.Dev {
		return nil
	}
	if err := unix.Mount(m.fsType, m.dir, m.fsType, 0, m.options); err != nil {
		return fmt.Errorf("mount %s on %s: %w", m.fsType, m.dir, err)
	}
	return nil
}

// Setup mounts /proc, /sys and /dev, makes /run and /tmp, and loads the packed modules. It can be
// repeated, and can follow another init. Call it only inside a virtual machine.
func Setup() error {
	for _, m := range []mount{procMount, {"sysfs", "/sys", ""}, {"devtmpfs", "/dev", "mode=0755"}} {
		if err := m.ensure(); err != nil {
			return err
		}
	}
	// The root is already in RAM, and a mount here would hide what the image has packed beneath.
	for _, dir := range []string{"/run", "/tmp"} {
		if err := os.MkdirAll(dir, 0o755); err != nil {
			return err
		}
	}
	if err := os.Chmod("/tmp", 0o777|fs.ModeSticky); err != nil {
		return err
	}
	return loadModules()
}

func loadModules() error {
	entries, err := os.ReadDir(ModuleDir)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	for _, entry := range entries {
		image, err := os.ReadFile(filepath.Join(ModuleDir, entry.Name()))
		if err != nil {
			return err
		}
		if err := unix.InitModule(image, ""); err != nil && !errors.Is(err, unix.EEXIST) {
			return fmt.Errorf("load the kernel module %s: %w", entry.Name(), err)
		}
	}
	return nil
}

// PowerOff turns the machine off and does not return. Any process but PID 1 only exits, so that a
// mistaken call cannot stop a host.
func PowerOff() {
	if os.Getpid() == 1 {
		// If this fails, init's exit panics the kernel, which ends the machine too.
		_ = unix.Reboot(unix.LINUX_REBOOT_CMD_POWER_OFF)
	}
	os.Exit(1)
}
