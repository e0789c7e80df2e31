package pageserver

import (
	"encoding/binary"
	"errors"
	"os"
	"slices"
	"unsafe"

	"golang.org/x/sys/unix"
)

// From include/uapi/linux/userfaultfd.h.
const (
	uffdioCopy     = 0xc028aa03
	eventPageFault = 0x12
	eventRemove    = 0x15
	messageBytes   = 32
)

type userfaultfd int

func (u userfaultfd) close() { unix.Close(int(u)) }

// read visits each struct uffd_msg that waits.
func (u userfaultfd) read(fault func(address uint64), remove func(start, end uint64)) error {
	var buffer [64 * messageBytes]byte
	n, err := unix.Read(int(u), buffer[:])
	if errors.Is(err, unix.EAGAIN) || errors.Is(err, unix.EINTR) {
		return nil
	} else if err != nil {
		return os.NewSyscallError("reading the userfaultfd", err)
	}
	for message := range slices.Chunk(buffer[:n], messageBytes) {
		first, second := binary.NativeEndian.Uint64(message[8:]), binary.NativeEndian.Uint64(message[16:])
		switch message[0] {
		case eventPageFault:
			fault(second)
		case eventRemove:
			remove(first, second)
		}
	}
	return nil
}

// copy is UFFDIO_COPY, which may copy some pages and then fail. The data must not be on Go's heap or stack.
func (u userfaultfd) copy(to uint64, data []byte) (copied uint64, err error) {
	request := struct {
		to, from, length, mode uint64
		copied                 int64
	}{to: to, from: addressOf(data), length: uint64(len(data))}
	err = ioctl(u, uffdioCopy, &request)
	return uint64(max(request.copied, 0)), os.NewSyscallError("UFFDIO_COPY", err)
}

func addressOf(data []byte) uint64 { return uint64(uintptr(unsafe.Pointer(unsafe.SliceData(data)))) }

func ioctl[Argument any](u userfaultfd, request uintptr, argument *Argument) error {
	if _, _, errno := unix.Syscall(unix.SYS_IOCTL, uintptr(u), request, uintptr(unsafe.Pointer(argument))); errno != 0 {
		return errno
	}
	return nil
}
