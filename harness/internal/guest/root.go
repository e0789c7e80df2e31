package guest

import (
	"crypto/rand"
	"encoding/binary"
	"errors"
	"fmt"
	"os"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/clonecheck/clonecheck/guestagent/probe/auditprobe"
	"github.com/clonecheck/clonecheck/initramfs/early"
)

// rootPath holds the user's root file system, where our libraries cannot replace theirs.
const rootPath = auditprobe.RootPath

// rootPlan says how to run in the user's root.
type rootPlan struct {
	// OwnInit makes the workload PID 1.
	OwnInit      bool
	Env, Volumes []string
	Dir, User    string
	Disk         diskPlan

	// namesItself says that this init has a host name of its own to set.
	namesItself bool
	// alias is the workload's $HOSTNAME, a second name of this boot alone. The host name itself would then be in the
	// memory of every process, and an audit could not tell which of them had asked for it.
	alias string
}

// wipeArchive zeroes the memory that held the initramfs, which would otherwise double each snapshot. Linux hands
// out the pages that it freed last.
func wipeArchive() {
	const ramdiskSize = 0x21c
	params, _ := os.ReadFile("/sys/kernel/boot_params/data")
	if len(params) < ramdiskSize+4 {
		return
	}
	size := int(binary.LittleEndian.Uint32(params[ramdiskSize:]))
	if memory, err := unix.Mmap(-1, 0, size, unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANONYMOUS|unix.MAP_POPULATE); err == nil {
		_ = unix.Munmap(memory)
	}
}

// enter moves this process into the user's root. The agent then repairs the files that the workload
// reads, and runs hooks with the user's own shell.
func (r *rootPlan) enter() error {
	// The probe's filter holds this call until the probe watches the root.
	if err := unix.Uname(new(unix.Utsname)); err != nil {
		return os.NewSyscallError("uname", err)
	}
	// The root must be the top mount: an init makes mount namespaces, and programs look for / in /proc/mounts.
	if err := errors.Join(unix.Mount(rootPath, rootPath, "", unix.MS_BIND, ""), unix.Chdir(rootPath), unix.Mount(".", "/", "", unix.MS_MOVE, "")); err != nil {
		return fmt.Errorf("switching to the root file system: %w", err)
	}
	if err := errors.Join(unix.Chroot("."), unix.Chdir("/")); err != nil {
		return fmt.Errorf("entering the root file system: %w", err)
	}
	// A name of this boot alone shows where it has been copied to.
	newName := func() string { return "template-" + strings.ToLower(rand.Text()[:16]) }
	names := []string{newName()}
	if !r.OwnInit {
		r.alias = newName()
		names = append(names, r.alias)
	}
	if err := errors.Join(early.Setup(), nameTemplate(names[0])); err != nil {
		return err
	}
	if !r.namesItself {
		if err := publishName(names); err != nil {
			return err
		}
	}
	// Hooks and an init have the image's variables too, and the workload is looked for in its PATH.
	for _, variable := range r.Env {
		if name, value, hasValue := strings.Cut(variable, "="); hasValue {
			if err := os.Setenv(name, value); err != nil {
				return fmt.Errorf("the image's variable %q: %w", name, err)
			}
		}
	}
	return errors.Join(provideDevices(), provideNetwork(), r.provideLease())
}
