package guest

import (
	"crypto/rand"
	"encoding/binary"
	"errors"
	"fmt"
	"os"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/clonecheck/clonecheck/initramfs/early"
)

// rootPath holds the user's root file system, where our libraries cannot replace theirs.
const rootPath = "/.clonecheck/root"

// rootPlan says how to run in the user's root.
type rootPlan struct {
	// OwnInit makes the workload PID 1.
	OwnInit bool
	// NamesItself says that this init has a host name of its own to set.
	NamesItself bool
	Env         []string
	Dir, User   string
	Xattrs      []xattr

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

// setXattrs must come before the probe starts, which takes each file that changes later for one that the guest wrote.
func (r *rootPlan) setXattrs() error {
	if r == nil || len(r.Xattrs) == 0 {
		return nil
	}
	for _, x := range r.Xattrs {
		// tmpfs takes user.* only since Linux 6.6. Docker too leaves out what the file system cannot hold.
		err := unix.Lsetxattr(rootPath+string(x.Path), string(x.Name), x.Value, 0)
		if err != nil && (!errors.Is(err, unix.ENOTSUP) || !strings.HasPrefix(string(x.Name), "user.")) {
			return fmt.Errorf("giving %q its attribute %q, for which the kernel needs CONFIG_TMPFS_XATTR and CONFIG_TMPFS_POSIX_ACL: %w", x.Path, x.Name, err)
		}
	}
	// The probe allows for one tick of the clock that stamps files.
	time.Sleep(20 * time.Millisecond)
	return nil
}

// enter moves this process into the user's root. The agent then repairs the files that the workload
// reads, and runs hooks with the user's own shell.
func (r *rootPlan) enter() error {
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
	if !r.NamesItself {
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
	return errors.Join(provideDevices(), provideNetwork())
}
