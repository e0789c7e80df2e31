package linux

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"

	"github.com/clonecheck/clonecheck/guestagent/protocol"
)

// BootIDFile can never be written.
const BootIDFile = "/proc/sys/kernel/random/boot_id"

const machineIDFile = "/etc/machine-id"

type identityFile struct{ path, content string }

// identityFiles lists /run/machine-id first, because systemd may have mounted it over /etc/machine-id.
func identityFiles(identity protocol.Identity) []identityFile {
	return []identityFile{
		{"/etc/hostname", identity.Hostname + "\n"},
		{"/run/machine-id", identity.MachineID + "\n"},
		{machineIDFile, identity.MachineID + "\n"},
		{"/var/lib/dbus/machine-id", identity.MachineID + "\n"},
		{BootIDFile, identity.BootID + "\n"},
	}
}

// Cover returns the file that is mounted over an identity file which cannot be written.
func Cover(path string) string { return filepath.Join("/run/clonecheck/identity", filepath.Base(path)) }

// SetIdentity implements repair.System.
func (s *System) SetIdentity(identity protocol.Identity) error {
	if err := setHostname(identity.Hostname); err != nil {
		return err
	}
	for _, file := range identityFiles(identity) {
		if _, absent := os.Stat(file.path); absent != nil && file.path != machineIDFile && file.path != BootIDFile {
			continue
		}
		if err := file.replace(); err != nil {
			return err
		}
	}
	return s.apart.setIdentity(identity)
}

func setHostname(name string) error {
	return os.NewSyscallError("sethostname", unix.Sethostname([]byte(name)))
}

// replace writes the file, or mounts its cover over it. A clone of this clone then writes to the cover.
func (f identityFile) replace() error {
	if f.writeTo(f.path) == nil || readSmall(f.path) == f.content {
		return nil
	}
	if err := f.writeTo(Cover(f.path)); err != nil {
		return err
	}
	if err := unix.Mount(Cover(f.path), f.path, "", unix.MS_BIND, ""); err != nil {
		return fmt.Errorf("%s can be neither written nor mounted over: %w", f.path, err)
	}
	return nil
}

func (f identityFile) writeTo(path string) error {
	return errors.Join(os.MkdirAll(filepath.Dir(path), 0o755), os.WriteFile(path, []byte(f.content), 0o444))
}

// readSmall returns "" for anything but a small file that can be read. In a container the path may be a FIFO.
func readSmall(path string) string {
	if info, err := os.Stat(path); err != nil || !info.Mode().IsRegular() || info.Size() > 4096 {
		return ""
	}
	content, _ := os.ReadFile(path)
	return string(content)
}
