// Package qemu runs the lab on QEMU's software CPU, TCG. The channel is a virtio-serial port.
package qemu

import (
	"net"
	"os"
	"path/filepath"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/clonecheck/clonecheck/harness/lab/internal/emulator"
)

// start runs QEMU with a machine's own arguments, and those for memory, console, channel and initramfs.
func (i install) start(boot emulator.Boot, initrd *os.File, args ...string) (emulator.Process, net.Conn, error) {
	if boot.Disk != "" {
		drive := "if=none,id=disk,format=raw,readonly=on,file=" + strings.ReplaceAll(boot.Disk, ",", ",,")
		args = append(args, "-drive", drive, "-device", "virtio-blk-pci,drive=disk")
	}
	cmd := i.command(append(args, "-m", strconv.Itoa(boot.MemoryMiB), "-initrd", "/proc/self/fd/4",
		"-nodefaults", "-no-user-config", "-no-reboot", "-display", "none", "-serial", "stdio",
		"-chardev", "socket,id=channel,fd=3",
		"-device", "virtio-serial-pci,max_ports=2", "-device", "virtserialport,chardev=channel")...)
	cmd.ExtraFiles = []*os.File{initrd}
	return emulator.Launch(cmd, boot.Console, func() (func(), error) { return startOnOneCore(cmd) })
}

// openPort opens the virtio-serial port, which the kernel adds and connects in the background.
func openPort() *os.File {
	var port *os.File
	emulator.Await("the virtio-serial port", func() bool {
		if port == nil {
			names, _ := filepath.Glob("/dev/vport*")
			if len(names) == 0 {
				return false
			}
			fd, err := unix.Open(names[0], unix.O_RDWR|unix.O_NONBLOCK|unix.O_CLOEXEC, 0)
			if err != nil {
				return false
			}
			port = os.NewFile(uintptr(fd), names[0])
		}
		// Until the port is connected, a read returns end-of-file.
		events := []unix.PollFd{{Fd: int32(port.Fd()), Events: unix.POLLOUT}}
		_, err := unix.Poll(events, 0)
		return err == nil && events[0].Revents&unix.POLLHUP == 0
	})
	return port
}
