package linux

import (
	"encoding/binary"
	"os"
	"unsafe"

	"golang.org/x/sys/unix"
)

// AddEntropy implements repair.System.
func (s *System) AddEntropy(seed []byte) error {
	// struct rand_pool_info: bits to credit, length, then the bytes.
	info := make([]byte, 8+len(seed))
	defer clear(info)
	binary.NativeEndian.PutUint32(info, uint32(8*len(seed)))
	binary.NativeEndian.PutUint32(info[4:], uint32(len(seed)))
	copy(info[8:], seed)
	if _, _, errno := unix.Syscall(unix.SYS_IOCTL, s.random.Fd(), unix.RNDADDENTROPY, uintptr(unsafe.Pointer(&info[0]))); errno != 0 {
		return os.NewSyscallError("RNDADDENTROPY", errno)
	}
	return nil
}

// Rekey implements repair.System.
func (s *System) Rekey() error {
	return os.NewSyscallError("RNDRESEEDCRNG", unix.IoctlSetInt(int(s.random.Fd()), unix.RNDRESEEDCRNG, 0))
}
