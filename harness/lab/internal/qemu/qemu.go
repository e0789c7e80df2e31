// Package qemu runs the lab on QEMU's software CPU, TCG. The channel is a virtio-serial port.
package qemu

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"path/filepath"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/clonecheck/clonecheck/harness/internal/child"
	"github.com/clonecheck/clonecheck/harness/lab/internal/emulator"
	"github.com/clonecheck/clonecheck/internal/lazy"
)

// start runs QEMU with a machine's own arguments, and those for memory, console, channel and initramfs.
func (i install) start(boot emulator.Boot, initrd *os.File, args ...string) (emulator.Process, net.Conn, error) {
	if boot.Disk != "" {
		drive := "if=none,id=disk,format=raw,readonly=on,file=" + strings.ReplaceAll(boot.Disk, ",", ",,")
		args = append(args, "-drive", drive, "-device", "virtio-blk-pci,drive=disk")
	}
	monitor, theirs, err := emulator.SocketPair()
	if err != nil {
		return nil, nil, err
	}
	defer theirs.Close()
	files := []*os.File{initrd, theirs}
	if boot.Checkpoint != nil {
		files, args = append(files, boot.Checkpoint), append(args, "-global", "migration.mapped-ram=on", "-incoming", "file:/proc/self/fd/6")
	}
	cmd := i.command(append(args, "-m", strconv.Itoa(boot.MemoryMiB), "-initrd", "/proc/self/fd/4",
		"-nodefaults", "-no-user-config", "-no-reboot", "-display", "none", "-serial", "stdio",
		"-chardev", "socket,id=channel,fd=3", "-chardev", "socket,id=monitor,fd=5", "-mon", "monitor",
		"-device", "virtio-serial-pci,max_ports=2", "-device", "virtserialport,chardev=channel")...)
	cmd.ExtraFiles = files
	group, channel, err := emulator.Launch(cmd, boot.Console, func() (func(), error) { return startOnOneCore(cmd, boot.Beside) })
	if err != nil {
		return nil, nil, errors.Join(err, monitor.Close())
	}
	if boot.Nice != 0 {
		_ = unix.Setpriority(unix.PRIO_PGRP, group.PID(), boot.Nice) // This fails only if it is nicer already.
	}
	return process{group, monitor}, channel, nil
}

// process is a QEMU with its human monitor.
type process struct {
	*child.Group
	monitor net.Conn
}

func (p process) Kill() {
	p.Group.Kill()
	_ = p.monitor.Close()
}

// Save implements emulator.Saver. With mapped-ram, which needs QEMU 9, pages of zeros take no room and no time to load.
func (p process) Save(ctx context.Context, path string) error {
	defer context.AfterFunc(ctx, p.Kill)()
	_, err := fmt.Fprintf(p.monitor, "migrate_set_capability mapped-ram on\nmigrate_set_parameter max-bandwidth 100G\nmigrate %s\ninfo migrate\nquit\n",
		strconv.Quote("file:"+path))
	said, _ := io.ReadAll(p.monitor) // Whatever ends it, only the status counts.
	if !migrated().Match(said) {
		return errors.Join(errors.New("QEMU did not complete the migration"), err)
	}
	return nil
}

var migrated = lazy.Regexp(`(?i)status:\s+completed`)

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
