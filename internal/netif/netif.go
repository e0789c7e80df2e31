// Package netif sends and receives raw frames on a network interface of the caller's namespace. See packet(7).
package netif

import (
	"encoding/binary"
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"
)

// bufferBytes lets a socket hold several rings of frames, so that the interface's own queue is the one that fills.
const bufferBytes = 4 << 20

// The frames that a socket receives, as an EtherType.
const (
	All  = unix.ETH_P_ALL
	None = 0
)

// Open brings an interface up, and returns a packet socket on it. A write skips the queueing discipline, and so fails with
// ENOBUFS while the interface's queue is full.
func Open(name string, etherType uint16) (*os.File, error) {
	// The kernel then sends nothing of its own. It may lack IPv6, and a container's /proc/sys may be read-only.
	_ = os.WriteFile(filepath.Join("/proc/sys/net/ipv6/conf", name, "disable_ipv6"), []byte("1"), 0)
	if err := SetUp(name, true); err != nil {
		return nil, err
	}
	request, err := ioctl(name, unix.SIOCGIFINDEX, func(*unix.Ifreq) {})
	if err != nil {
		return nil, err
	}
	return bind(int(request.Uint32()), etherType)
}

// Listen returns a socket that receives from every interface. Unlike one from Open, it gets the frames that a driver
// delivers while its interface comes up.
func Listen(etherType uint16) (*os.File, error) { return bind(0, etherType) }

func bind(index int, etherType uint16) (*os.File, error) {
	fd, err := unix.Socket(unix.AF_PACKET, unix.SOCK_RAW|unix.SOCK_NONBLOCK|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return nil, fmt.Errorf("opening a packet socket: %w", err)
	}
	socket := os.NewFile(uintptr(fd), "packet socket")
	for _, option := range [][2]int{{unix.SO_RCVBUFFORCE, unix.SO_RCVBUF}, {unix.SO_SNDBUFFORCE, unix.SO_SNDBUF}} {
		// The root of a user namespace may not go above the system's limit.
		if unix.SetsockoptInt(fd, unix.SOL_SOCKET, option[0], bufferBytes) != nil {
			err = errors.Join(err, unix.SetsockoptInt(fd, unix.SOL_SOCKET, option[1], bufferBytes))
		}
	}
	protocol := binary.NativeEndian.Uint16(binary.BigEndian.AppendUint16(nil, etherType))
	if err := errors.Join(err, unix.SetsockoptInt(fd, unix.SOL_PACKET, unix.PACKET_QDISC_BYPASS, 1),
		unix.Bind(fd, &unix.SockaddrLinklayer{Protocol: protocol, Ifindex: index})); err != nil {
		return nil, errors.Join(fmt.Errorf("setting up a packet socket: %w", err), socket.Close())
	}
	return socket, nil
}

// SetUp brings an interface up or down.
func SetUp(name string, up bool) error {
	request, err := ioctl(name, unix.SIOCGIFFLAGS, func(*unix.Ifreq) {})
	if err != nil {
		return err
	}
	flags := request.Uint16() &^ unix.IFF_UP
	if up {
		flags |= unix.IFF_UP
	}
	_, err = ioctl(name, unix.SIOCSIFFLAGS, func(request *unix.Ifreq) { request.SetUint16(flags) })
	return err
}

// SetQueueLength sets the number of frames that may wait to leave an interface.
func SetQueueLength(name string, frames uint32) error {
	_, err := ioctl(name, unix.SIOCSIFTXQLEN, func(request *unix.Ifreq) { request.SetUint32(frames) })
	return err
}

func ioctl(name string, number uint, fill func(*unix.Ifreq)) (*unix.Ifreq, error) {
	request, err := unix.NewIfreq(name)
	if err != nil {
		return nil, fmt.Errorf("interface %q: %w", name, err)
	}
	fd, err := unix.Socket(unix.AF_UNIX, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return nil, os.NewSyscallError("socket", err)
	}
	defer unix.Close(fd)
	fill(request)
	if err := unix.IoctlIfreq(fd, number, request); err != nil {
		return nil, fmt.Errorf("ioctl %#x on interface %s: %w", number, name, err)
	}
	return request, nil
}
