package linux

import (
	"fmt"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"

	"github.com/clonecheck/clonecheck/guestagent/protocol"
)

// SetIdentity implements repair.System.
func (s *System) SetIdentity(identity protocol.Identity) error {
	if err := unix.Sethostname([]byte(identity.Hostname)); err != nil {
		return os.NewSyscallError("sethostname", err)
	}
	if _, err := os.Stat("/etc/hostname"); err == nil {
		if err := replace("/etc/hostname", identity.Hostname); err != nil {
			return err
		}
	}
	if err := replace("/etc/machine-id", identity.MachineID); err != nil {
		return err
	}
	return replace("/proc/sys/kernel/random/boot_id", identity.BootID)
}

// replace makes path read as one line. A file that cannot be written, as boot_id never can, gets another
// mounted over it; a clone of this clone then writes to that one.
func replace(path, line string) error {
	content := []byte(line + "\n")
	if os.MkdirAll(filepath.Dir(path), 0o755) == nil && os.WriteFile(path, content, 0o444) == nil {
		return nil
	}
	const covers = "/run/clonecheck/identity"
	cover := filepath.Join(covers, filepath.Base(path))
	if err := os.MkdirAll(covers, 0o755); err != nil {
		return err
	}
	if err := os.WriteFile(cover, content, 0o444); err != nil {
		return err
	}
	if err := unix.Mount(cover, path, "", unix.MS_BIND, ""); err != nil {
		return fmt.Errorf("%s can be neither written nor mounted over: %w", path, err)
	}
	return nil
}
