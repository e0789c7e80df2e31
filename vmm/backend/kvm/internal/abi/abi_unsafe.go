package abi

import (
	"sync/atomic"
	"unsafe"

	"golang.org/x/sys/unix"
)

func sizeOf[T any]() int {
	var value T
	return int(unsafe.Sizeof(value))
}

// Bytes returns the memory of *value.
func Bytes[T any](value *T) []byte { return unsafe.Slice((*byte)(unsafe.Pointer(value)), sizeOf[T]()) }

// View returns the structure at the start of data, which must be aligned for it.
func View[T any](data []byte) *T { return (*T)(unsafe.Pointer(&data[:sizeOf[T]()][0])) }

// Address returns where a mapping starts.
func Address(mapping []byte) uint64 {
	return uint64(uintptr(unsafe.Pointer(unsafe.SliceData(mapping))))
}

// IO returns the details of ExitIO.
func (p *RunPage) IO() *IOExit { return (*IOExit)(unsafe.Pointer(&p.Exit)) }

// MMIO returns the details of ExitMMIO.
func (p *RunPage) MMIO() *MMIOExit { return (*MMIOExit)(unsafe.Pointer(&p.Exit)) }

// SetImmediateExit may be called from any goroutine. Go has no atomic byte, so it stores the whole
// word, whose other bytes the backend leaves at zero.
func (p *RunPage) SetImmediateExit(on bool) {
	var word uint32
	if on {
		word = 1 << (8 * unsafe.Offsetof(p.ImmediateExit))
	}
	atomic.StoreUint32((*uint32)(unsafe.Pointer(p)), word)
}

// Linux is the running kernel.
type Linux struct{}

// Ioctl repeats every interrupted call but Run, for which an interruption is a result.
func (Linux) Ioctl(fd int, request Request, value uintptr, data []byte) (int, error) {
	for {
		var result uintptr
		var errno unix.Errno
		if len(data) == 0 {
			result, _, errno = unix.Syscall(unix.SYS_IOCTL, uintptr(fd), request.Number, value)
		} else {
			result, _, errno = unix.Syscall(unix.SYS_IOCTL, uintptr(fd), request.Number, uintptr(unsafe.Pointer(&data[0])))
		}
		if errno == 0 {
			return int(result), nil
		}
		if errno != unix.EINTR || request.Number == Run.Number {
			return 0, errno
		}
	}
}
