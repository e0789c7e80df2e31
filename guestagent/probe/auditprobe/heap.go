package auditprobe

import (
	"encoding/binary"
	"io"
	"slices"
	"sort"
)

// extent is a range of addresses.
type extent struct{ start, end uint64 }

func (e extent) has(address uint64) bool { return e.start <= address && address < e.end }

// heap tells which memory an allocator has taken back. An old value stays there, but nothing uses it. The memory
// of any other allocator counts as in use.
type heap struct {
	memory io.ReaderAt
	// main is the mapping [heap]. cacheKeys has the values with which glibc may mark a chunk in its tcache.
	main      extent
	cacheKeys []uint64
	isPython  bool
	// cached has the buffers that numpy keeps for its next small arrays.
	cached []extent

	walked bool
	chunks []extent
	pools  map[uint64][]extent
}

func (h *heap) isFree(address uint64) bool {
	if slices.ContainsFunc(h.cached, func(e extent) bool { return e.has(address) }) {
		return true
	}
	if h.main.has(address) {
		if !h.walked {
			h.walked, h.chunks = true, h.freeChunks()
		}
		at := sort.Search(len(h.chunks), func(i int) bool { return h.chunks[i].end > address })
		return at < len(h.chunks) && h.chunks[at].has(address)
	}
	// Python 3.10 enlarged its pools.
	for _, size := range []uint64{16 << 10, 4 << 10} {
		pool := address &^ (size - 1)
		if _, known := h.pools[pool|size>>12]; !known && h.isPython {
			content := make([]byte, size)
			n, _ := h.memory.ReadAt(content, int64(pool))
			h.pools[pool|size>>12] = freeBlocks(content[:n], pool, size)
		}
		if slices.ContainsFunc(h.pools[pool|size>>12], func(e extent) bool { return e.has(address) }) {
			return true
		}
	}
	return false
}

// freeChunks walks the main arena of glibc. It returns nothing unless the chunks fill the heap exactly.
// https://sourceware.org/glibc/wiki/MallocInternals
func (h *heap) freeChunks() (free []extent) {
	const header, previousInUse = 16, 1
	window, base := make([]byte, 64<<10), uint64(0)
	word := func(address uint64) uint64 {
		if base == 0 || address < base || address+8 > base+uint64(len(window)) {
			clear(window)
			base = address
			_, _ = h.memory.ReadAt(window, int64(base)) // Zeros end the walk.
		}
		return binary.LittleEndian.Uint64(window[address-base:])
	}
	start := h.main.start
	// A static program has its thread's storage first. The first chunk is the tcache.
	for limit := min(h.main.end, start+2*pageSize); start < limit && word(start+8) != 0x291 && word(start+8) != 0x251; {
		start += header
	}
	for at := start; at < h.main.end; {
		size := word(at+8) &^ 7
		if size < 2*header || size%header != 0 || size > h.main.end-at {
			return nil
		}
		if at+size == h.main.end {
			return append(free, extent{at + header, h.main.end})
		}
		// Before glibc 2.34 the mark was the address of the tcache.
		if mark := word(at + header + 8); mark == start+header || slices.Contains(h.cacheKeys, mark) || word(at+size+8)&previousInUse == 0 {
			free = append(free, extent{at + header, at + size + 8})
		}
		at += size
	}
	return nil
}

// freeBlocks reads a pool of CPython's allocator, which is struct pool_header in Objects/obmalloc.c and its blocks.
func freeBlocks(pool []byte, address, size uint64) (free []extent) {
	const header, classes, alignment = 48, 32, 16
	if uint64(len(pool)) != size {
		return nil
	}
	number := func(at int) uint64 { return uint64(binary.LittleEndian.Uint32(pool[at:])) }
	used, class, unused, last := number(0), number(36), number(40), number(44)
	block := (class + 1) * alignment
	if class >= classes || last != size-block || unused < header || unused > size || (unused-header)%block != 0 {
		return nil
	}
	if used == 0 {
		return []extent{{address + header, address + size}}
	}
	free = []extent{{address + unused, address + size}}
	for next := binary.LittleEndian.Uint64(pool[8:]); next != 0; next = binary.LittleEndian.Uint64(pool[next-address:]) {
		if next < address+header || next > address+last || uint64(len(free)) > size/block {
			return nil
		}
		free = append(free, extent{next, next + block})
	}
	return free
}

// numpyCaches finds datacache of numpy's alloc.c in its zeroed data: for each size in bytes a count, and room for seven
// addresses. A bucket counts only if glibc's header gives each of its buffers a small size.
func numpyCaches(data []byte, memory io.ReaderAt) (free []extent) {
	const room, largest = 7, 1024 + 16
	for ; len(data) >= 8*(1+room); data = data[8:] {
		var bucket []extent
		count := binary.LittleEndian.Uint64(data)
		for i := uint64(1); i <= count && count <= room; i++ {
			var header [8]byte
			buffer := binary.LittleEndian.Uint64(data[8*i:])
			_, _ = memory.ReadAt(header[:], int64(buffer-8)) // Zeros are no size.
			if size := binary.LittleEndian.Uint64(header[:]) &^ 7; buffer%16 == 0 && size >= 32 && size <= largest {
				bucket = append(bucket, extent{buffer, buffer + size - 8})
			}
		}
		if uint64(len(bucket)) == count {
			free = append(free, bucket...)
		}
	}
	return free
}
