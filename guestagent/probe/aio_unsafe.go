package probe

import (
	"errors"
	"fmt"
	"os"
	"unsafe"

	"golang.org/x/sys/unix"
)

// The opcodes of linux/aio_abi.h.
const aioRead, aioWrite = 0, 1

// aioRequest is struct iocb, on a little-endian machine.
type aioRequest struct {
	_              [2]uint64
	opcode         uint16
	_              int16
	file           uint32
	buffer, length uint64
	offset         int64
	_              [2]uint64
}

// aioEvent is struct io_event.
type aioEvent struct {
	_      [2]uint64
	result int64
	_      int64
}

// aioContext is Linux's native asynchronous I/O, which hands a batch of requests to a driver at once.
type aioContext uintptr

func newAIOContext(requests int) (context aioContext, _ error) {
	if _, _, errno := unix.Syscall(unix.SYS_IO_SETUP, uintptr(requests), uintptr(unsafe.Pointer(&context)), 0); errno != 0 {
		return 0, os.NewSyscallError("io_setup", errno)
	}
	return context, nil
}

// newAIORequest takes a block that lies outside Go's heap.
func newAIORequest(opcode uint16, file *os.File, block []byte, offset int64) *aioRequest {
	address := uint64(uintptr(unsafe.Pointer(&block[0])))
	return &aioRequest{opcode: opcode, file: uint32(file.Fd()), buffer: address, length: DiskBlockBytes, offset: offset}
}

// run submits the requests with one call, and waits for all of them.
func (c aioContext) run(requests []*aioRequest) error {
	submitted, _, errno := unix.Syscall(unix.SYS_IO_SUBMIT, uintptr(c), uintptr(len(requests)), uintptr(unsafe.Pointer(&requests[0])))
	if errno != 0 {
		return os.NewSyscallError("io_submit", errno)
	}
	if int(submitted) != len(requests) {
		return fmt.Errorf("io_submit took %d requests of %d", submitted, len(requests))
	}
	events := make([]aioEvent, len(requests))
	for rest := events; len(rest) > 0; {
		n, _, errno := unix.Syscall6(unix.SYS_IO_GETEVENTS, uintptr(c), uintptr(len(rest)), uintptr(len(rest)), uintptr(unsafe.Pointer(&rest[0])), 0, 0)
		if errno == 0 {
			rest = rest[n:]
		} else if !errors.Is(errno, unix.EINTR) {
			return os.NewSyscallError("io_getevents", errno)
		}
	}
	for _, event := range events {
		if event.result < 0 {
			return fmt.Errorf("a request failed: %w", unix.Errno(-event.result))
		}
		if event.result != DiskBlockBytes {
			return fmt.Errorf("a request moved %d bytes of %d", event.result, DiskBlockBytes)
		}
	}
	return nil
}
