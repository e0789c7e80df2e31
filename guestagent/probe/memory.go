package probe

import (
	"encoding/binary"
	"errors"
	"os"

	"golang.org/x/sys/unix"
)

const (
	pageSize    = 4096
	memoryPages = 256
)

// stamp depends on the page, so that pages which a snapshot has moved are noticed as well as lost ones.
func stamp(key uint64, page int) uint64 { return (key<<20 | uint64(page)) * 0x9e3779b97f4a7c15 }

// FillMemory stamps both ends of each page of a buffer with a key. It returns the highest guest-physical
// address among those pages.
var FillMemory = define("fill-memory", func(s *server, key uint64) (_ uint64, err error) {
	if s.memory == nil {
		if s.memory, err = unix.Mmap(-1, 0, memoryPages*pageSize, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANONYMOUS); err != nil {
			return 0, err
		}
	}
	for page := range memoryPages {
		binary.LittleEndian.PutUint64(s.memory[page*pageSize:], stamp(key, page))
		binary.LittleEndian.PutUint64(s.memory[(page+1)*pageSize-8:], stamp(key, page))
	}
	pagemap, err := os.Open("/proc/self/pagemap")
	if err != nil {
		return 0, err
	}
	defer pagemap.Close()
	entries := make([]byte, 8*memoryPages)
	if _, err := pagemap.ReadAt(entries, int64(addressOf(s.memory)/pageSize*8)); err != nil {
		return 0, err
	}
	var highest uint64
	for page := range memoryPages {
		const frameMask = 1<<55 - 1
		highest = max(highest, binary.LittleEndian.Uint64(entries[8*page:])&frameMask*pageSize)
	}
	return highest, nil
})

// CheckMemory counts the pages of that buffer which do not have the key's stamp.
var CheckMemory = define("check-memory", func(s *server, key uint64) (wrong int, _ error) {
	if s.memory == nil {
		return 0, errors.New("no memory was filled")
	}
	for page := range memoryPages {
		first, last := s.memory[page*pageSize:], s.memory[(page+1)*pageSize-8:]
		if binary.LittleEndian.Uint64(first) != stamp(key, page) || binary.LittleEndian.Uint64(last) != stamp(key, page) {
			wrong++
		}
	}
	return wrong, nil
})
