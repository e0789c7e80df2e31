// Package guestmem holds a guest's RAM: one private host mapping, which the guest sees on either side of
// the hole that devices occupy below 4 GiB.
package guestmem

import (
	"errors"
	"fmt"
	"os"

	"golang.org/x/sys/unix"
)

const (
	// PageSize is the unit of every size and extent.
	PageSize = 4096
	// MaxSize is the most RAM that a guest can have.
	MaxSize = 1 << 40

	holeStart = 3 << 30
	holeEnd   = 4 << 30
)

// Memory is a guest's RAM. It is safe for concurrent use, except that nothing may use it, or a slice
// from it, during or after Close.
type Memory struct {
	data []byte
	// reserved is the address range that holds data.
	reserved []byte
	// file is nil for anonymous memory.
	file *os.File
}

// Region is a stretch of RAM with contiguous guest addresses.
type Region struct {
	GuestAddress uint64
	Data         []byte
}

// New returns zeroed RAM, which costs the host nothing until it is touched.
func New(size uint64) (*Memory, error) {
	memory, err := mapPrivate(-1, size, unix.MAP_ANONYMOUS)
	if err == nil {
		// Only a hint: with huge pages a boot takes a few dozen faults in place of tens of thousands.
		_ = unix.Madvise(memory.Bytes(), unix.MADV_HUGEPAGE)
	}
	return memory, err
}

// MapFile returns RAM that starts as a copy of the first size bytes of f. Writes never reach the file,
// which must not change while the memory is open. The caller may close f. Touched moves f's offset.
func MapFile(f *os.File, size uint64) (*Memory, error) {
	info, err := f.Stat()
	if err != nil {
		return nil, fmt.Errorf("map guest memory: %w", err)
	}
	// A page beyond the end of the file would raise SIGBUS.
	if uint64(info.Size()) < size {
		return nil, fmt.Errorf("%s is truncated: it has %d bytes and the guest's memory %d", f.Name(), info.Size(), size)
	}
	fd, err := unix.FcntlInt(f.Fd(), unix.F_DUPFD_CLOEXEC, 0)
	if err != nil {
		return nil, fmt.Errorf("duplicate the descriptor of %s: %w", f.Name(), err)
	}
	file := os.NewFile(uintptr(fd), f.Name())
	m, err := mapPrivate(fd, size, 0)
	if err != nil {
		return nil, errors.Join(err, file.Close())
	}
	m.file = file
	return m, nil
}

func mapPrivate(fd int, size uint64, flags int) (*Memory, error) {
	if size == 0 || size%PageSize != 0 || size > MaxSize {
		return nil, fmt.Errorf("guest memory of %d bytes: the size must be a multiple of %d, from one page to %d GiB",
			size, PageSize, MaxSize>>30)
	}
	data, reserved, err := mapAligned(fd, int(size), flags|unix.MAP_PRIVATE|unix.MAP_NORESERVE)
	if err != nil {
		return nil, fmt.Errorf("map %d MiB of guest memory: %w", size>>20, err)
	}
	return &Memory{data: data, reserved: reserved}, nil
}

// Bytes returns all of the RAM, without the hole.
func (m *Memory) Bytes() []byte { return m.data }

// Regions returns the RAM as the guest sees it, in order of address.
func (m *Memory) Regions() []Region {
	if len(m.data) <= holeStart {
		return []Region{{0, m.data}}
	}
	return []Region{{0, m.data[:holeStart:holeStart]}, {holeEnd, m.data[holeStart:]}}
}

// Slice returns the RAM at a guest address, or an error unless all of it lies in one region.
func (m *Memory) Slice(address, length uint64) ([]byte, error) {
	low := min(len(m.data), holeStart)
	region, offset := m.data[:low], address
	if address >= holeEnd {
		region, offset = m.data[low:], address-holeEnd
	}
	if size := uint64(len(region)); offset > size || length > size-offset {
		return nil, fmt.Errorf("the %d bytes at guest address %#x are not all RAM", length, address)
	}
	return region[offset : offset+length : offset+length], nil
}

// Close frees the memory. It may be repeated.
func (m *Memory) Close() error {
	var errs []error
	if m.data != nil {
		errs = append(errs, os.NewSyscallError("munmap", unix.Munmap(m.reserved)))
	}
	if m.file != nil {
		errs = append(errs, m.file.Close())
	}
	m.data, m.reserved, m.file = nil, nil, nil
	return errors.Join(errs...)
}
