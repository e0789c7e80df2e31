// Package pageserver serves a Firecracker clone's memory from a snapshot's file, through userfaultfd. See
// https://github.com/firecracker-microvm/firecracker/blob/main/docs/snapshotting/handling-page-faults-on-snapshot-resume.md.
package pageserver

import (
	"errors"
	"fmt"
	"net"
	"os"

	"golang.org/x/sys/unix"
)

// Serve listens at socket for one VMM, and serves its faults until it hangs up. It returns an error rather than
// serve a page that it could not read.
func Serve(socket, memoryPath string) error {
	file, err := os.Open(memoryPath)
	if err != nil {
		return err
	}
	defer file.Close()
	listener, err := net.ListenUnix("unix", &net.UnixAddr{Name: socket})
	if err != nil {
		return err
	}
	conn, err := listener.AcceptUnix()
	listener.Close()
	if err != nil {
		return err
	}
	defer conn.Close()
	info, err := file.Stat()
	if err != nil {
		return err
	}
	faults, regions, err := receive(conn, uint64(info.Size()))
	if err != nil {
		return fmt.Errorf("serving %s: %w", memoryPath, err)
	}
	defer faults.close()
	peer, err := conn.File()
	if err != nil {
		return err
	}
	defer peer.Close()
	s, err := newServer(file, faults, regions)
	if err != nil {
		return err
	}
	defer s.close()
	// ESRCH says that the VMM has exited.
	if err := s.run(int32(peer.Fd())); !errors.Is(err, unix.ESRCH) {
		return err
	}
	return nil
}

// readAhead is the size of the aligned block that a fault fills, as the kernel's fault-around does for a file.
const readAhead = 64 << 10

type pageState uint8

const (
	missing pageState = iota
	loaded
	// removed pages were given back by the guest's balloon, and read as zeros from then on.
	removed
	// zeroed pages have been filled since. The removal itself may come later than that, so they too read as zeros.
	zeroed
)

type server struct {
	file    *os.File
	faults  userfaultfd
	regions []region
	// pages has the states of each region's pages.
	pages [][]pageState
	// buffer is mapped, because the kernel is given its address as a number.
	buffer []byte
}

func newServer(file *os.File, faults userfaultfd, regions []region) (_ *server, err error) {
	s := &server{file: file, faults: faults, regions: regions}
	size := uint64(readAhead)
	for _, r := range regions {
		s.pages, size = append(s.pages, make([]pageState, r.Size/r.PageSize)), max(size, r.PageSize)
	}
	s.buffer, err = unix.Mmap(-1, 0, int(size), unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANONYMOUS)
	return s, os.NewSyscallError("mmap", err)
}

func (s *server) close() { _ = unix.Munmap(s.buffer) }

func (s *server) run(peer int32) error {
	var pending []uint64
	for {
		timeoutMS := -1
		if len(pending) > 0 {
			timeoutMS = 1
		}
		fds := []unix.PollFd{{Fd: int32(s.faults), Events: unix.POLLIN}, {Fd: peer, Events: unix.POLLRDHUP}}
		if _, err := unix.Poll(fds, timeoutMS); err != nil && !errors.Is(err, unix.EINTR) {
			return os.NewSyscallError("poll", err)
		}
		if fds[1].Revents != 0 {
			return nil
		}
		if err := s.faults.read(func(address uint64) { pending = append(pending, address) }, s.remove); err != nil {
			return err
		}
		for len(pending) > 0 {
			// UFFDIO_COPY fails with EAGAIN from the start of a removal until its event has been read and its thread has run.
			if err := s.fill(pending[0]); errors.Is(err, unix.EAGAIN) {
				break
			} else if err != nil {
				return err
			}
			pending = pending[1:]
		}
	}
}

// remove marks the pages that lie wholly in a range. The kernel keeps a huge page that is covered in part.
func (s *server) remove(start, end uint64) {
	for i, r := range s.regions {
		from, to := max(start, r.Address), min(end, r.Address+r.Size)
		if from >= to {
			continue
		}
		for page := (from - r.Address + r.PageSize - 1) / r.PageSize; page < (to-r.Address)/r.PageSize; page++ {
			s.pages[i][page] = removed
		}
	}
}

func (s *server) fill(address uint64) error {
	for i, r := range s.regions {
		if address >= r.Address && address-r.Address < r.Size {
			return s.fillAround(r, s.pages[i], (address-r.Address)/r.PageSize)
		}
	}
	return fmt.Errorf("the fault at %#x is outside the guest's memory", address)
}

func (s *server) fillAround(r region, pages []pageState, page uint64) error {
	first, end, state := page, page+1, pages[page]
	if perBlock := max(readAhead/r.PageSize, 1); state == missing || state == removed {
		for first%perBlock != 0 && pages[first-1] == state {
			first--
		}
		for end%perBlock != 0 && end < uint64(len(pages)) && pages[end] == state {
			end++
		}
	}
	// UFFDIO_ZEROPAGE does not work on huge pages, so zeros are copied too.
	data, offset := s.buffer[:(end-first)*r.PageSize], r.Offset+first*r.PageSize
	filled := loaded
	if state == removed || state == zeroed {
		filled = zeroed
		clear(data)
	} else if _, err := s.file.ReadAt(data, int64(offset)); err != nil {
		return fmt.Errorf("reading %s at %#x: %w", s.file.Name(), offset, err)
	}
	copied, err := s.faults.copy(r.Address+first*r.PageSize, data)
	if errors.Is(err, unix.EEXIST) {
		// An earlier fault has brought that page, and its copy has woken every thread that waited for it.
		if copied, err = r.PageSize, nil; first < page {
			err = unix.EAGAIN
		}
	}
	for at := first; at < first+copied/r.PageSize; at++ {
		pages[at] = filled
	}
	return err
}
