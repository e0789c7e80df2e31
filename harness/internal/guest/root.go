package guest

import (
	"errors"
	"fmt"
	"io/fs"
	"os"

	"golang.org/x/sys/unix"

	"github.com/clonecheck/clonecheck/initramfs"
	"github.com/clonecheck/clonecheck/initramfs/early"
)

// rootPath holds the user's root file system, where our libraries cannot replace theirs.
const rootPath = "/.clonecheck/root"

func addRoot(image *initramfs.Image, hostPath string) error {
	info, err := os.Stat(hostPath)
	if err != nil {
		return err
	}
	if info.IsDir() {
		return image.AddTree(rootPath, hostPath)
	}
	return image.AddTar(rootPath, hostPath)
}

// enterRoot moves this process into the user's root. The agent then repairs the files that the workload
// reads, and runs hooks with the user's own shell.
func enterRoot() error {
	if err := errors.Join(os.MkdirAll(rootPath, 0o755), unix.Chroot(rootPath), unix.Chdir("/")); err != nil {
		return fmt.Errorf("entering the root file system: %w", err)
	}
	if err := errors.Join(early.Setup(), nameTemplate()); err != nil {
		return err
	}
	// The rest is what a container's runtime provides, and so what an exported image expects.
	for link, target := range map[string]string{"fd": "fd", "stdin": "fd/0", "stdout": "fd/1", "stderr": "fd/2"} {
		if err := os.Symlink("/proc/self/"+target, "/dev/"+link); err != nil {
			return err
		}
	}
	return errors.Join(os.MkdirAll("/dev/shm", 0o777), os.Chmod("/dev/shm", 0o777|fs.ModeSticky), raiseLoopback())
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
