package mshv

import (
	"encoding/binary"
	"errors"
	"fmt"

	"golang.org/x/sys/unix"
)

var le = binary.LittleEndian

// driver is the system calls that reach /dev/mshv. Tests put a model of the driver here.
type driver interface {
	Open(path string) (fd int, err error)
	// Ioctl passes a pointer to arg, or null if it is empty.
	Ioctl(fd int, request uint32, arg []byte) (int, error)
	Close(fd int) error
}

// linux is the real driver.
type linux struct{}

func (linux) Open(path string) (int, error) { return unix.Open(path, unix.O_RDWR|unix.O_CLOEXEC, 0) }
func (linux) Close(fd int) error            { return unix.Close(fd) }

// maxAttempts bounds the repeats of one call. Each EAGAIN gives the hypervisor one more page.
const maxAttempts = 4096

func mustRepeat(err error) bool { return errors.Is(err, unix.EAGAIN) || errors.Is(err, unix.EINTR) }

// descriptor is the device, a partition or a VP.
type descriptor struct {
	driver driver
	fd     int
}

// ioctl repeats a request until it is answered. args is nil or a pointer to a struct, which holds the
// driver's answer afterwards, even a failed one.
func (d descriptor) ioctl(r request, args any) (result int, err error) {
	sent := encode(nil, args)
	answer := make([]byte, len(sent))
	for range maxAttempts {
		// The driver overwrites fields that it wants to be zero on entry.
		copy(answer, sent)
		if result, err = d.driver.Ioctl(d.fd, uint32(r), answer); !mustRepeat(err) {
			break
		}
	}
	if args != nil {
		decode(answer, args)
	}
	if mustRepeat(err) {
		err = fmt.Errorf("%w, %d times in a row", err, maxAttempts)
	}
	if err != nil {
		return 0, fmt.Errorf("%s: %w", requestNames[r], err)
	}
	return result, nil
}

func (d descriptor) close() error { return d.driver.Close(d.fd) }

// encode appends fixed-size values, without padding. It can fail only on a type of another kind.
func encode(data []byte, values ...any) []byte {
	for _, v := range values {
		if v == nil {
			continue
		}
		var err error
		if data, err = binary.Append(data, le, v); err != nil {
			panic(err)
		}
	}
	return data
}

// decode fills a fixed-size value from data, whose length the caller has checked.
func decode(data []byte, into any) {
	if _, err := binary.Decode(data, le, into); err != nil {
		panic(err)
	}
}

// allocate returns whole pages outside Go's heap. Their address reaches the driver as an integer, so the
// runtime must never move them.
func allocate(size int) ([]byte, error) {
	size = (size + pageSize - 1) &^ (pageSize - 1)
	memory, err := unix.Mmap(-1, 0, size, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANONYMOUS)
	if err != nil {
		return nil, fmt.Errorf("allocating %d bytes: %w", size, err)
	}
	return memory, nil
}
