// Package tap serves a VMM that can attach a NIC only to a tap device. The VMM runs in a network namespace of its own,
// which has no other interface, and the tap's frames are relayed to a socket. Nothing is made in the host's namespace.
package tap

import (
	"errors"
	"fmt"
	"net"
	"os"
	"runtime"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/clonecheck/clonecheck/internal/netif"
)

const (
	device = "/dev/net/tun"
	// queueLength is short, so that a VMM which does not read soon holds up its link.
	queueLength = 64
)

// Owner is the user that a VMM may drop its privileges to, and still attach to its tap: nobody.
const Owner = 65534

// ErrUnavailable is wrapped by the error of a host that cannot make a namespace with a tap.
var ErrUnavailable = errors.New("this host cannot give a VM a private tap device")

// Unavailable adds the fix to the reason.
func Unavailable(reason error) error {
	return fmt.Errorf("%w (%w); it needs %s, packet sockets, and either root or user namespaces "+
		"(Ubuntu: sysctl kernel.apparmor_restrict_unprivileged_userns=0; Docker: --device %[3]s --cap-add SYS_ADMIN --cap-add NET_ADMIN)",
		ErrUnavailable, reason, device)
}

// Namespace returns the attributes of a process that is to call Launch. A user other than root gets the right to make
// the tap from a user namespace, and keeps their own IDs there.
func Namespace() *syscall.SysProcAttr {
	attributes := &syscall.SysProcAttr{Cloneflags: unix.CLONE_NEWNET}
	if uid, gid := os.Geteuid(), os.Getegid(); uid != 0 {
		attributes.Cloneflags |= unix.CLONE_NEWUSER
		attributes.UidMappings = []syscall.SysProcIDMap{{ContainerID: uid, HostID: uid, Size: 1}}
		attributes.GidMappings = []syscall.SysProcIDMap{{ContainerID: gid, HostID: gid, Size: 1}}
		attributes.AmbientCaps = []uintptr{unix.CAP_NET_ADMIN, unix.CAP_NET_RAW}
	}
	return attributes
}

// Launch makes a tap, sends its descriptors or the error on the socket parent, and replaces this process by command.
func Launch(parent int, name string, command []string) error {
	files, err := create(name)
	if err != nil {
		_, _ = unix.Write(parent, []byte(err.Error()))
		return err
	}
	if err := unix.Sendmsg(parent, []byte{0}, unix.UnixRights(int(files[0].Fd()), int(files[1].Fd())), nil, 0); err != nil {
		return os.NewSyscallError("sendmsg", err)
	}
	runtime.KeepAlive(files)
	unix.CloseOnExec(parent)
	// PR_SET_PDEATHSIG holds for one thread, and the command inherits it from the one that calls execve.
	runtime.LockOSThread()
	if err := unix.Prctl(unix.PR_SET_PDEATHSIG, uintptr(unix.SIGKILL), 0, 0, 0); err != nil {
		return os.NewSyscallError("prctl", err)
	}
	return fmt.Errorf("starting %s: %w", command[0], syscall.Exec(command[0], command, os.Environ()))
}

// create returns a packet socket on a new tap, and a descriptor of the tun driver, which keeps to this namespace.
func create(name string) (files [2]*os.File, err error) {
	if err := checkIsolated(); err != nil {
		return files, err
	}
	maker, err := os.OpenFile(device, os.O_RDWR, 0)
	if err != nil {
		return files, err
	}
	defer maker.Close()
	// The tap ends with the namespace.
	if err := attach(maker, name); err != nil {
		return files, err
	}
	if err := unix.IoctlSetInt(int(maker.Fd()), unix.TUNSETPERSIST, 1); err != nil {
		return files, os.NewSyscallError("TUNSETPERSIST", err)
	}
	// On some kernels, only a privileged VMM may attach to a tap without an owner. Only root can run one as another user.
	if os.Geteuid() == 0 {
		_ = unix.IoctlSetInt(int(maker.Fd()), unix.TUNSETOWNER, Owner) // A container may not map that user.
	}
	// Only the host's root may do this. A longer queue only takes longer to fill.
	_ = netif.SetQueueLength(name, queueLength)
	if files[0], err = netif.Open(name, netif.All); err == nil {
		files[1], err = os.OpenFile(device, os.O_RDWR, 0)
	}
	return files, err
}

// checkIsolated keeps a process that was not started with Namespace from making a tap on the host's networks. A new
// namespace has only the loopback interface and the stubs of tunnel drivers, all of them down.
func checkIsolated() error {
	interfaces, err := net.Interfaces()
	for _, other := range interfaces {
		if other.Flags&net.FlagUp != 0 {
			return fmt.Errorf("the network namespace is not new: %s is up", other.Name)
		}
	}
	return err
}

func attach(tun *os.File, name string) error {
	request, err := unix.NewIfreq(name)
	if err != nil {
		return fmt.Errorf("tap %q: %w", name, err)
	}
	request.SetUint16(unix.IFF_TAP | unix.IFF_NO_PI | unix.IFF_VNET_HDR)
	return os.NewSyscallError("TUNSETIFF", unix.IoctlIfreq(int(tun.Fd()), unix.TUNSETIFF, request))
}
