package guest

import (
	"cmp"
	"crypto/rand"
	"encoding/binary"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"strings"
	"syscall"

	"github.com/moby/sys/user"
	"golang.org/x/sys/unix"

	"github.com/clonecheck/clonecheck/initramfs/early"
)

// rootPath holds the user's root file system, where our libraries cannot replace theirs.
const rootPath = "/.clonecheck/root"

// rootPlan says how to run in the user's root.
type rootPlan struct {
	// OwnInit makes the workload PID 1.
	OwnInit   bool
	Env       []string
	Dir, User string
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
func (r *rootPlan) enter(path string) error {
	if err := errors.Join(unix.Chroot(path), unix.Chdir("/")); err != nil {
		return fmt.Errorf("entering the root file system: %w", err)
	}
	// A name of this boot alone shows where it has been copied to.
	hostname := "template-" + strings.ToLower(rand.Text()[:16])
	if err := errors.Join(early.Setup(), nameTemplate(hostname)); err != nil {
		return err
	}
	// The rest is what a container's runtime provides, and so what an exported image expects.
	for link, target := range map[string]string{"fd": "fd", "stdin": "fd/0", "stdout": "fd/1", "stderr": "fd/2"} {
		if err := os.Symlink("/proc/self/"+target, "/dev/"+link); err != nil {
			return err
		}
	}
	if hosts, _ := os.ReadFile("/etc/hosts"); len(hosts) == 0 {
		_ = os.WriteFile("/etc/hosts", []byte("127.0.0.1 localhost\n"), 0o644) // It may be a dangling link.
	}
	for _, variable := range r.Env {
		name, value, _ := strings.Cut(variable, "=")
		if err := os.Setenv(name, value); err != nil {
			return fmt.Errorf("the image's variable %q: %w", name, err)
		}
	}
	// The console is the workload's output, which any user may open again.
	return errors.Join(os.MkdirAll("/dev/shm", 0o777), os.Chmod("/dev/shm", 0o777|fs.ModeSticky), os.Stdout.Chmod(0o666), raiseLoopback())
}

// asImageSays returns a function that gives a command the image's user and working directory.
func (r *rootPlan) asImageSays() (func(*exec.Cmd), error) {
	who, err := user.GetExecUserPath(r.User, &user.ExecUser{Home: "/"}, "/etc/passwd", "/etc/group")
	if err != nil {
		return nil, fmt.Errorf("the image's user %q: %w", r.User, err)
	}
	credential := &syscall.Credential{Uid: uint32(who.Uid), Gid: uint32(who.Gid)}
	for _, group := range who.Sgids {
		credential.Groups = append(credential.Groups, uint32(group))
	}
	dir := cmp.Or(r.Dir, "/")
	return func(cmd *exec.Cmd) {
		// The image's own HOME comes later, and so wins.
		cmd.Env = append(append(os.Environ(), "HOME="+who.Home), r.Env...)
		cmd.Dir, cmd.SysProcAttr = dir, &syscall.SysProcAttr{Credential: credential}
	}, os.MkdirAll(dir, 0o755)
}

func raiseLoopback() error {
	socket, err := unix.Socket(unix.AF_INET, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC, 0)
	if errors.Is(err, unix.EAFNOSUPPORT) {
		return nil
	}
	if err != nil {
		return os.NewSyscallError("socket", err)
	}
	defer unix.Close(socket)
	loopback, err := unix.NewIfreq("lo")
	if err != nil {
		return err
	}
	loopback.SetUint16(unix.IFF_UP | unix.IFF_LOOPBACK)
	return os.NewSyscallError("bringing up lo", unix.IoctlIfreq(socket, unix.SIOCSIFFLAGS, loopback))
}
