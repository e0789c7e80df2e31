package probe

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"os"

	"golang.org/x/sys/unix"
)

const (
	pageSize = 4096
	// stampEvery puts a stamp in each sector, so that a page which is saved in part is noticed.
	stampEvery = 512
	// StampMagic starts each page that has been stamped.
	StampMagic = "stamped!"
)

// Stamps is the contents of the probe's buffer: the first Pages pages have the key Head, and the others Rest.
type Stamps struct {
	Pages      int
	Head, Rest uint64
}

// stamp depends on the place, so that pages which a snapshot has moved are noticed as well as lost ones.
func stamp(key uint64, offset int) uint64 { return (key<<40 | uint64(offset)) * 0x9e3779b97f4a7c15 }

func stampPages(memory []byte, from int, key uint64) {
	for end := from*pageSize + stampEvery; end <= len(memory); end += stampEvery {
		if end%pageSize == stampEvery {
			copy(memory[end-stampEvery:], StampMagic)
		}
		binary.LittleEndian.PutUint64(memory[end-8:], stamp(key, end))
	}
}

func wrongPages(memory []byte, want Stamps) (wrong int) {
	for page := range len(memory) / pageSize {
		key := want.Rest
		if page < want.Pages {
			key = want.Head
		}
		right := string(memory[page*pageSize:][:len(StampMagic)]) == StampMagic
		for end := page*pageSize + stampEvery; end <= (page+1)*pageSize; end += stampEvery {
			right = right && binary.LittleEndian.Uint64(memory[end-8:]) == stamp(key, end)
		}
		if !right {
			wrong++
		}
	}
	return wrong
}

// Fill is the argument of FillMemory.
type Fill struct {
	Key uint64
	// Pages is the number of pages to stamp. Zero means three quarters of the guest's free memory.
	Pages int
	// From is the first of them.
	From int
}

// Filled is the pages that FillMemory has stamped.
type Filled struct {
	Pages int
	// Highest is the highest guest-physical address among them.
	Highest uint64
}

// FillMemory stamps some pages of the probe's buffer, and touches no others. Its first call sizes the buffer.
var FillMemory = define("fill-memory", func(s *server, fill Fill) (_ Filled, err error) {
	if fill.Pages == 0 {
		var info unix.Sysinfo_t
		if err := unix.Sysinfo(&info); err != nil {
			return Filled{}, os.NewSyscallError("sysinfo", err)
		}
		fill.Pages = int(info.Freeram * uint64(info.Unit) / pageSize * 3 / 4)
	}
	if s.memory == nil {
		if s.memory, err = mapAnonymous(fill.Pages*pageSize, 0); err != nil {
			return Filled{}, err
		}
		// Huge pages only make the filling quicker, so a kernel may lack them.
		_ = unix.Madvise(s.memory, unix.MADV_HUGEPAGE)
	}
	if fill.From < 0 || fill.From*pageSize >= len(s.memory) {
		return Filled{}, fmt.Errorf("the buffer has no page %d", fill.From)
	}
	upToEnd := s.memory[:min((fill.From+fill.Pages)*pageSize, len(s.memory))]
	stampPages(upToEnd, fill.From, fill.Key)
	entries, err := PageMap(upToEnd[fill.From*pageSize:])
	filled := Filled{Pages: len(entries)}
	for _, entry := range entries {
		const frameMask = 1<<55 - 1
		filled.Highest = max(filled.Highest, entry&frameMask*pageSize)
	}
	return filled, err
})

func mapAnonymous(size, flags int) ([]byte, error) {
	memory, err := unix.Mmap(-1, 0, size, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANONYMOUS|flags)
	return memory, os.NewSyscallError("mmap", err)
}

// PageMap returns the entry of each page of a mapping. See https://docs.kernel.org/admin-guide/mm/pagemap.html.
func PageMap(memory []byte) ([]uint64, error) {
	pagemap, err := os.Open("/proc/self/pagemap")
	if err != nil {
		return nil, err
	}
	defer pagemap.Close()
	entries := make([]uint64, len(memory)/pageSize)
	section := io.NewSectionReader(pagemap, int64(addressOf(memory)/pageSize*8), int64(len(entries)*8))
	return entries, binary.Read(section, binary.LittleEndian, entries)
}

// CheckMemory counts the pages of the buffer that do not have the given stamps.
var CheckMemory = define("check-memory", func(s *server, want Stamps) (int, error) {
	if s.memory == nil {
		return 0, errors.New("no memory was filled")
	}
	return wrongPages(s.memory, want), nil
})
