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

	// chunks has the free ones of each of glibc's heaps, by its start.
	chunks map[uint64][]extent
	pools  map[uint64][]extent
}

func (h *heap) isFree(address uint64) bool {
	if slices.ContainsFunc(h.cached, func(e extent) bool { return e.has(address) }) {
		return true
	}
	start, walk := address&^(threadHeapSize-1), h.threadChunks
	if h.main.has(address) {
		start, walk = h.main.start, h.mainChunks
	}
	chunks, walked := h.chunks[start]
	if !walked {
		chunks = walk(start)
		h.chunks[start] = chunks
	}
	if at := sort.Search(len(chunks), func(i int) bool { return chunks[i].end > address }); at < len(chunks) && chunks[at].has(address) {
		return true
	} else if h.main.has(address) {
		return false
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

// chunkHeader is the size of the two words before the data of each of glibc's chunks, and also their alignment.
// https://sourceware.org/glibc/wiki/MallocInternals
const chunkHeader = 16

// words returns a function that reads memory through a window. What is not mapped reads as zero.
func (h *heap) words() func(address uint64) uint64 {
	window, base := make([]byte, 64<<10), uint64(0)
	return func(address uint64) uint64 {
		if base == 0 || address < base || address-base > uint64(len(window))-8 {
			clear(window)
			base = address
			_, _ = h.memory.ReadAt(window, int64(base)) // Zeros end each walk.
		}
		return binary.LittleEndian.Uint64(window[address-base:])
	}
}

// mainChunks returns the free chunks of the main arena.
func (h *heap) mainChunks(start uint64) []extent {
	word := h.words()
	// A static program has its thread's storage first. The first chunk is the tcache.
	for limit := min(h.main.end, start+2*pageSize); start < limit && word(start+8) != 0x291 && word(start+8) != 0x251; {
		start += chunkHeader
	}
	return h.freeChunks(word, extent{start, h.main.end}, nil)
}

// threadHeapSize is HEAP_MAX_SIZE, at a multiple of which each heap of a thread's arena starts.
const threadHeapSize = 64 << 20

// threadChunks returns the free chunks of a thread's arena that has one heap, which starts with a heap_info and a malloc_state.
func (h *heap) threadChunks(start uint64) []extent {
	const fastBins, fastBinsAt, leastState, mostState = 10, 16, 0x800, 0x900
	word := h.words()
	arena, size := word(start), word(start+16)
	whole := extent{start, start + size}
	if arena != start+32 && arena != start+48 || size > threadHeapSize {
		return nil
	}
	// A thread that ends empties its tcache into the fast bins, whose chunks have no mark.
	fast := map[uint64]bool{}
	for bin := range uint64(fastBins) {
		for at := word(arena + fastBinsAt + 8*bin); whole.has(at) && !fast[at] && word(at+8)&^7 == (bin+2)*chunkHeader; {
			fast[at] = true
			// From 2.32 on, glibc mixes a link with its own address.
			if next := word(at + chunkHeader); whole.has(next) && next%chunkHeader == 0 && word(next+8)&^7 == (bin+2)*chunkHeader {
				at = next
			} else {
				at = next ^ (at+chunkHeader)>>12
			}
		}
	}
	for first := arena + leastState; first < arena+mostState; first += chunkHeader {
		if free := h.freeChunks(word, extent{first, whole.end}, fast); free != nil {
			return free
		}
	}
	return nil
}

// freeChunks walks a heap. It returns nothing unless the chunks fill it exactly.
func (h *heap) freeChunks(word func(uint64) uint64, whole extent, fast map[uint64]bool) (free []extent) {
	const previousInUse = 1
	for at := whole.start; at < whole.end; {
		size := word(at+8) &^ 7
		if size < 2*chunkHeader || size%chunkHeader != 0 || size > whole.end-at {
			return nil
		}
		if at+size == whole.end {
			return append(free, extent{at + chunkHeader, whole.end})
		}
		// Before glibc 2.34 the mark was the address of the tcache.
		if mark := word(at + chunkHeader + 8); mark == whole.start+chunkHeader || slices.Contains(h.cacheKeys, mark) || fast[at] || word(at+size+8)&previousInUse == 0 {
			free = append(free, extent{at + chunkHeader, at + size + 8})
		}
		at += size
	}
	return nil
}

// isEndedStack knows the stack that glibc keeps of a thread that has ended, by the top of it. That has a struct pthread,
// which points to itself twice, and whose ID the kernel has cleared.
func isEndedStack(top []byte, address uint64) bool {
	const self, alignment = 16, 64
	for at := 0; at+glibcTID+4 <= len(top); at += alignment {
		if place := address + uint64(at); binary.LittleEndian.Uint64(top[at:]) == place && binary.LittleEndian.Uint64(top[at+self:]) == place {
			return int32(binary.LittleEndian.Uint32(top[at+glibcTID:])) <= 0
		}
	}
	return false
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
