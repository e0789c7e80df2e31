package linux

import (
	"errors"
	"fmt"
	"io/fs"
	"os"

	"github.com/prometheus/procfs"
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

// PrepareIdentity readies a source for SetIdentity, and fails if that would fail or do harm in its clones.
func PrepareIdentity() error {
	if err := checkCredentials(); err != nil {
		return err
	}
	if err := reserveRoom(len(readSmall(hostsFile))); err != nil {
		return err
	}
	mounts, err := procfs.GetMounts()
	if err != nil {
		return err
	}
	return keepProcMountable(mounts, mountNewProc)
}

// SetIdentity implements repair.System.
func (s *System) SetIdentity(identity protocol.Identity) error {
	oldName, err := os.Hostname()
	if err != nil {
		return err
	}
	if err := setHostname(identity.Hostname); err != nil {
		return err
	}
	if err := rebindSecret(identity.MachineID); err != nil {
		return err
	}
	for _, file := range identityFiles(identity) {
		if err := file.replace(); err != nil {
			return err
		}
	}
	hosts := readSmall(hostsFile)
	if renamed := renameHost(hosts, oldName, identity.Hostname); renamed != hosts {
		if err := Replace(hostsFile, renamed); err != nil {
			return err
		}
	}
	return s.apart.setIdentity(identity)
}

func setHostname(name string) error {
	return os.NewSyscallError("sethostname", unix.Sethostname([]byte(name)))
}

// replace leaves out a file that the source lacks, since that repeats nothing. Only the machine ID is then created,
// if the root allows it.
func (f identityFile) replace() error {
	_, err := os.Stat(f.path)
	switch {
	case f.path == BootIDFile:
		return mountCover(f.path, f.content)
	case err == nil:
		return Replace(f.path, f.content)
	case f.path == machineIDFile && errors.Is(err, fs.ErrNotExist):
		if os.MkdirAll("/etc", 0o755) == nil && os.WriteFile(f.path, []byte(f.content), 0o444) != nil {
			_ = os.Truncate(f.path, 0) // On a full disk it may hold a part.
		}
	case !errors.Is(err, fs.ErrNotExist) && !errors.Is(err, unix.ENOTDIR) && !errors.Is(err, unix.ELOOP):
		// The file may be there, with the source's identity, for a process that is allowed more than the agent.
		return err
	}
	return nil
}

// IdentityNotes says what SetIdentity, which has run, could not change.
func (s *System) IdentityNotes() []string {
	notes := []string{"a /proc that is mounted later, such as a new container's, can show the source's boot ID"}
	if info, err := os.Stat(machineIDFile); err != nil || info.Size() == 0 {
		notes = append(notes, machineIDFile+" cannot be created, so no process sees a machine ID")
	}
	if _, err := os.Stat(secretFile); err == nil {
		notes = append(notes, fmt.Sprintf("%s has the source's key, so that its credentials still decrypt", secretFile))
	}
	return append(notes, s.apart.notes...)
}
