package auditprobe

import (
	"bytes"
	"encoding/binary"
	"encoding/hex"
	"math/bits"
	"os"
	"path"
	"slices"
	"strconv"
	"strings"

	"github.com/clonecheck/clonecheck/internal/scan"
)

const (
	pageSize = 4096
	// MaxMemory is how much of what a process has written is searched.
	MaxMemory = 128 << 20
	// maxWords bounds the digests of a process's memory.
	maxWords = 128 << 10
)

// Memory is what looks random in the memory that a process has written and has not freed, apart from the values of
// its readings, its environment and its arguments.
type Memory struct {
	// Read is false if it was not asked for, or could not be read. Cut says that a limit left a part unsearched.
	Read, Cut bool
	Stretches []Stretch
	// Repeated is set only between Shrink and Expand.
	Repeated []int
}

// Stretch is 16 or more random bytes, or a token in text.
type Stretch struct {
	Address uint64
	// In is "heap", "stack", the name of a mapped file, or empty.
	In string
	// Words has a digest of each 8 bytes, or of the two ends of a token. A value is in two neighbours, since one may
	// be a hash beside a constant.
	Words []uint32
	Text  bool
}

// value is one that a process has read.
type value struct {
	reading int
	old     bool
	content []byte
	// inUse says that it was found outside freed memory.
	inUse bool
	// builtIn is a credential of the image. It was not looked for in the source, so it must stay in the stretches.
	builtIn bool
}

// needle is eight bytes at an offset in a spelling of a value.
type needle struct {
	of       *value
	spelling []byte
	offset   int
}

// run is a stretch before its words become digests.
type run struct {
	Stretch
	words []uint64
}

// scanner searches the memory of one process.
type scanner struct {
	*reader
	heap
	needles map[uint64][]needle
	// filter has a bit for the hash of each needle, which is quicker than the map.
	filter [1 << 10]uint64
	// guard is the half of AT_RANDOM with which glibc hides addresses, and canary the other.
	canary, guard uint64
	regions       []region
	hasOpenSSL    bool
	// known is text that is compared elsewhere.
	known []byte
	runs  []run
	words int
}

func filterBit(word uint64) (index, bit uint64) {
	hash := word * 0x9e3779b97f4a7c15 >> 48
	return hash >> 6, 1 << (hash & 63)
}

// spellings returns a value as bytes and in hex, unless it is so short that it may be found by chance.
func spellings(source Source, content []byte) [][]byte {
	switch {
	case len(content) < 8:
		return nil
	case source == Getrandom || source == Device:
		content = content[:min(len(content), 64)]
		text := hex.AppendEncode(nil, content)
		return [][]byte{content, text, bytes.ToUpper(text)}
	}
	digits := bytes.ReplaceAll(content, []byte("-"), nil)
	if raw, err := hex.AppendDecode(nil, digits); err == nil && len(raw) >= 8 {
		return [][]byte{content, digits, raw}
	}
	return [][]byte{content}
}

// seek indexes a value at each alignment.
func (s *scanner) seek(v *value, source Source) {
	for _, spelling := range spellings(source, v.content) {
		for offset := 0; offset < 8 && offset+8 <= len(spelling); offset++ {
			word := binary.LittleEndian.Uint64(spelling[offset:])
			index, bit := filterBit(word)
			s.filter[index] |= bit
			s.needles[word] = append(s.needles[word], needle{v, spelling, offset})
		}
	}
}

// readMemory fills in the process's memory, and what each reading holds.
func (r *reader) readMemory(of thread, process *Process, records []record, known []byte) {
	memory, err := os.Open(of.file("mem"))
	if err != nil {
		return
	}
	defer memory.Close()
	stacks, release := of.hold()
	defer release()
	slices.Sort(stacks)
	s := &scanner{reader: r, heap: heap{memory: memory, chunks: map[uint64][]extent{}, pools: map[uint64][]extent{}}, needles: map[uint64][]needle{}, known: known}
	s.isPython = slices.ContainsFunc(process.Libraries, IsPython)
	s.hasOpenSSL = slices.ContainsFunc(process.Libraries, func(name string) bool { return strings.HasPrefix(name, "libcrypto") })
	s.readGuards(of)
	var values []*value
	for i, entry := range records {
		for at, content := range slices.Concat(entry.old, entry.fresh) {
			values = append(values, &value{reading: i, old: at < len(entry.old), content: content})
			s.seek(values[len(values)-1], process.Readings[i].Source)
			if len(content) == 8 && process.Readings[i].Ordinal == 1 {
				s.cacheKeys = append(s.cacheKeys, binary.LittleEndian.Uint64(content))
			}
		}
	}
	credentials := s.seekCredentials()
	smaps, _ := os.ReadFile(of.file("smaps"))
	regions := parseRegions(smaps)
	s.regions = slices.Clone(regions)
	for i, region := range regions {
		if region.name == "[heap]" {
			// A fork's heap may be in several mappings.
			s.main.end = region.end
			if s.main.start == 0 {
				s.main.start = region.start
			}
		}
		if i > 0 && region.name == "" && regions[i-1].end == region.start && regions[i-1].written && path.IsAbs(regions[i-1].name) {
			// A library's zeroed data follows its other data.
			regions[i].in = regions[i-1].in
			if strings.HasPrefix(regions[i].in, "_multiarray_umath.") {
				s.cached = numpyCaches(of.read(region.start, int(min(region.end-region.start, 256<<10))), s.memory)
			}
		}
		// A thread's stack follows a few guard pages. Go has its stacks in its heap, which follows a reservation.
		guarded := i > 0 && regions[i-1].guard && regions[i-1].end == region.start && region.start-regions[i-1].start <= 64<<10
		if at := slices.IndexFunc(stacks, region.has); at >= 0 && (region.name == "[stack]" || guarded && !process.IsGo) {
			// Below the red zone, a stack has only what calls have left behind.
			regions[i].start = max(region.start, (stacks[at]-128)&^7)
		} else if top := region.end - pageSize; guarded && region.written && isEndedStack(of.read(top, pageSize), top) {
			regions[i].written = false
		}
		if region.name == "[stack]" && s.isPython {
			// The interpreter keeps its objects in the heap, and its frames have gaps with old content.
			regions[i].written = false
		}
	}
	process.Memory.Read, process.Memory.Cut = len(regions) > 0, !s.scanRegions(of, regions)
	process.Credentials = credentials()
	s.findTwisters(values)
	for _, v := range values {
		if v.old && v.inUse {
			process.Readings[v.reading].Held++
		}
	}
	for _, found := range s.runs {
		if !found.Text && len(found.words) == 2 && (slices.ContainsFunc(found.words, isOrderly) || s.isPython && s.isPythonLitter(found)) {
			// It is a hash beside what is left of a table or a text.
			continue
		}
		process.Memory.Stretches = append(process.Memory.Stretches, s.digestRun(found))
	}
}

// isOrderly knows a word of a table or a text, and errs for one random word in four hundred.
func isOrderly(word uint64) bool {
	const large = 0xe0e0e0e0e0e0e0e0
	isASCII := word&scan.HighBits == 0 && scan.ZeroBytes(word&large) == scan.ZeroBytes(word)
	return isASCII || scan.LanesBelow(word, 1, 0x56) || scan.LanesBelow(word, 2, 0x30) || scan.ZeroBytes(^word) > 2 || scan.ZeroBytes(word&large) > 5
}

// isPythonLitter says whether a run of two words is a hash of CPython's, or has a part of a table of lines. Padding
// and gaps in objects keep such parts, which differ from boot to boot.
func (s *scanner) isPythonLitter(found run) bool {
	if slices.ContainsFunc(found.words, isLineTable) {
		return true
	}
	if found.Address%16 == 0 {
		return false
	}
	// A hash lies at an odd word, as do the 30-bit digits of an int. The flags of a str follow its hash.
	const asciiFlags = 0xe4
	if (found.words[0]|found.words[1])&0xc0000000c0000000 != 0 || found.words[1]&0xfe == asciiFlags {
		return true
	}
	var size [8]byte
	_, _ = s.memory.ReadAt(size[:], int64(found.Address-8)) // Zero is no size.
	// Python 3.12 shifts the number of digits by three bits.
	digits := binary.LittleEndian.Uint64(size[:])
	return (digits < 4 || digits > 6) && (digits>>3 < 4 || digits>>3 > 6)
}

// isLineTable knows co_linetable by its small numbers and its commonest codes. It errs for one random word in 150.
func isLineTable(word uint64) bool {
	count := 0
	for shift := 0; shift < 64; shift += 8 {
		if c := byte(word >> shift); c < 0x24 || strings.IndexByte("\x80\xd0\xd1\xd4\xd8\xdd\xe0\xf0", c) >= 0 {
			count++
		}
	}
	return count >= 5
}

// isScratch says whether 16 bytes lie in KX of OpenSSL 3's PROV_DRBG_CTR, which is no part of its state. The primary
// generator leaves a digest of an address there. The key's length and use_df come first.
func isScratch(content []byte, at int) bool {
	const start, offset, size = "\x20\x00\x00\x00\x00\x00\x00\x00\x01\x00\x00\x00", 0x58, 48
	return at >= offset && bytes.Contains(content[max(0, at-offset-size+16):at-offset+len(start)], []byte(start))
}

// readGuards finds AT_RANDOM of getauxval(3), which the kernel draws at each exec.
func (s *scanner) readGuards(of thread) {
	const atRandom = 25
	vector, _ := os.ReadFile(of.file("auxv"))
	for ; len(vector) >= 16; vector = vector[16:] {
		if binary.LittleEndian.Uint64(vector) == atRandom {
			if drawn := of.read(binary.LittleEndian.Uint64(vector[8:]), 16); len(drawn) == 16 {
				s.canary, s.guard = binary.LittleEndian.Uint64(drawn), binary.LittleEndian.Uint64(drawn[8:])
				s.seek(&value{content: drawn}, Getrandom)
			}
		}
	}
}

// isGuard knows the stack's canary, and an address that is hidden as in a jmp_buf.
func (s *scanner) isGuard(word uint64) bool {
	// A constant that passed for one in the other boot would look like this boot's own, so the address must be real.
	address := bits.RotateLeft64(word, -17) ^ s.guard
	return word>>16 == s.canary>>16 || word == s.guard || address>>32 == 0 ||
		address>>47 == 0 && slices.ContainsFunc(s.regions, func(r region) bool { return r.has(address) })
}

// region is a mapping. One that is written has private pages.
type region struct {
	extent
	// in is as in a Stretch.
	name, in       string
	guard, written bool
}

// parseRegions follows proc_pid_smaps(5). procfs gives only its sums.
func parseRegions(smaps []byte) (regions []region) {
	for line := range strings.Lines(string(smaps)) {
		if size, ok := strings.CutPrefix(line, "Anonymous:"); ok && len(regions) > 0 {
			regions[len(regions)-1].written = strings.TrimSpace(size) != "0 kB"
		}
		if line[0] >= 'A' && line[0] <= 'Z' {
			continue
		}
		if words := strings.Fields(line); len(words) >= 5 {
			from, to, _ := strings.Cut(words[0], "-")
			start, _ := strconv.ParseUint(from, 16, 63)
			end, _ := strconv.ParseUint(to, 16, 63)
			if start < end {
				name := strings.Join(words[5:], " ")
				regions = append(regions, region{extent: extent{start, end}, name: name, in: strings.Trim(path.Base("/"+name), "[]/"), guard: words[1] == "---p"})
			}
		}
	}
	return regions
}

// scanRegions reads the private pages that are present, and says whether it read them all.
func (s *scanner) scanRegions(of thread, regions []region) bool {
	pagemap, err := os.Open(of.file("pagemap"))
	if err != nil {
		return false
	}
	defer pagemap.Close()
	// https://docs.kernel.org/admin-guide/mm/pagemap.html
	const batch, presentOrSwapped, fileOrShared, overlap, longest = 256, 3 << 62, 1 << 61, 128, 64 << 30
	entries, content, left := make([]byte, 8*batch), make([]byte, batch*pageSize+overlap), MaxMemory
	for _, region := range regions {
		if region.written && region.end-region.start > longest {
			return false
		}
		for start := region.start &^ (pageSize - 1); region.written && start < region.end; start += batch * pageSize {
			n, _ := pagemap.ReadAt(entries[:8*min(batch, (region.end-start)/pageSize)], int64(start/pageSize*8))
			isPrivate := func(page int) bool {
				entry := binary.LittleEndian.Uint64(entries[8*page:])
				return entry&presentOrSwapped != 0 && entry&fileOrShared == 0
			}
			for first := 0; first < n/8; first++ {
				last := first
				for last < n/8 && isPrivate(last) {
					last++
				}
				if last > first {
					from, to := max(region.start, start+uint64(first)*pageSize), start+uint64(last)*pageSize
					if left -= int(to - from); left < 0 || s.words > maxWords {
						return false
					}
					// A value may cross into the next batch.
					size, _ := s.memory.ReadAt(content[:min(to+overlap, region.end)-from], int64(from))
					s.scan(content[:size], from, region.in)
				}
				first = last
			}
		}
	}
	return true
}

// scan searches content that starts at an aligned address. It wipes the values that it finds from content.
func (s *scanner) scan(content []byte, address uint64, in string) {
	var candidates []int
	var found []extent
	for at := 0; at+8 <= len(content); at += 8 {
		word := binary.LittleEndian.Uint64(content[at:])
		if word == 0 {
			continue
		}
		if index, bit := filterBit(word); s.filter[index]&bit != 0 {
			for _, n := range s.needles[word] {
				// A long value may be kept in part.
				if start := at - n.offset; start >= 0 && bytes.HasPrefix(content[start:], n.spelling[:min(len(n.spelling), max(16, len(n.of.content)/2))]) {
					length := 0
					for length < len(n.spelling) && start+length < len(content) && content[start+length] == n.spelling[length] {
						length++
					}
					n.of.inUse = n.of.inUse || !s.isFree(address+uint64(start+length-1))
					if !n.of.builtIn {
						found = append(found, extent{uint64(start), uint64(start + length)})
					}
				}
			}
		}
		if !scan.IsPlain(word) && scan.ZeroBytes(word) <= 2 {
			candidates = append(candidates, at)
		}
	}
	for _, e := range found {
		clear(content[e.start:e.end])
	}
	done, last := 0, -1
	for _, at := range candidates {
		word := binary.LittleEndian.Uint64(content[at:])
		if word&scan.HighBits == 0 && at >= done {
			done = s.scanToken(content, at, address, in)
		}
		if at+16 > len(content) {
			break
		}
		next, place := binary.LittleEndian.Uint64(content[at+8:]), address+uint64(at)
		if !scan.LooksRandom(word, next) || s.isGuard(word) || s.isGuard(next) || s.HasTime(content[at:at+16]) || s.isFree(place+8) ||
			s.hasOpenSSL && isScratch(content, at) {
			continue
		}
		if last != at-8 || s.runs[len(s.runs)-1].Text {
			s.runs = append(s.runs, run{Stretch{Address: place, In: in}, []uint64{word}})
		}
		current := &s.runs[len(s.runs)-1]
		current.words, last = append(current.words, next), at
		if len(current.words) <= 2*runEnds {
			s.words++
		}
	}
}

var tokenBytes = func() (table [256]bool) {
	for c := range table {
		table[c] = scan.IsAlnum(byte(c)) || strings.ContainsRune("-_+/", rune(c))
	}
	return table
}()

// scanToken looks at the text around an offset, and returns where that ends.
func (s *scanner) scanToken(content []byte, at int, address uint64, in string) int {
	start, end := at, at
	for end < len(content) && tokenBytes[content[end]] {
		end++
	}
	if end-at < 8 {
		return end
	}
	for start > 0 && tokenBytes[content[start-1]] {
		start--
	}
	const ends = 12
	token := content[start:end]
	// A server that sets its title moves its environment, to which systemd adds an ID for its log, and Docker a HOSTNAME.
	isGiven := bytes.HasSuffix(content[:start], []byte("INVOCATION_ID=")) || bytes.HasSuffix(content[:start], []byte("HOSTNAME="))
	if len(token) < 16 || !s.IsToken(token) || isGiven ||
		bytes.Contains(s.known, token[:ends]) || bytes.Contains(s.known, token[len(token)-ends:]) ||
		len(s.hostname) >= 8 && bytes.Contains(token, []byte(s.hostname[len(s.hostname)-8:])) || s.isFree(address+uint64(end-1)) {
		return end
	}
	// What is left of a constant that was partly overwritten has one end of the whole.
	words := []uint64{uint64(s.Digest(token[:ends])), uint64(s.Digest(token[len(token)-ends:]))}
	s.runs, s.words = append(s.runs, run{Stretch{Address: address + uint64(start), In: in, Text: true}, words}), s.words+2
	return end
}

// findTwisters drops the runs that are a twister of a known draw, up to 1,024 rounds of 624 values later.
func (s *scanner) findTwisters(values []*value) {
	states := map[*value]*twister{}
	for _, v := range values {
		if len(v.content) == twisterBytes {
			states[v] = seedTwister(v.content)
		}
	}
	places := map[uint64]uint64{}
	for _, found := range s.runs {
		// A pair that does not look random splits a run now and then.
		if len(states) > 0 && len(found.words) >= 16 && len(found.words) <= twisterBytes/4 {
			for i, word := range found.words {
				places[word] = found.Address + 8*uint64(i)
			}
		}
	}
	for round, left := 0, len(places); round <= 1024 && left > twisterBytes/16; round++ {
		for v, state := range states {
			for i, mark := range state.marks() {
				if place, ok := places[mark]; ok {
					start := place - 4*uint64(100+400*(i/2)+i%2)
					s.runs = slices.DeleteFunc(s.runs, func(r run) bool {
						return r.Address+16 >= start && r.Address+8*uint64(len(r.words)) <= start+twisterBytes+16
					})
					v.inUse, left = true, left-twisterBytes/8
					break
				}
			}
			state.advance()
		}
	}
}

// runEnds is how many words at each end of a long run have a digest of their own. The middle has two.
const runEnds = 64

func (s *scanner) digestRun(found run) Stretch {
	var buffer [8]byte
	for i, word := range found.words {
		if i < runEnds || i >= len(found.words)-runEnds {
			binary.LittleEndian.PutUint64(buffer[:], word)
			found.Words = append(found.Words, uint32(s.Digest(buffer[:])>>32))
		} else if i == runEnds {
			middle, _ := binary.Append(nil, binary.LittleEndian, found.words[runEnds:len(found.words)-runEnds]) // They have a fixed size.
			digest := s.Digest(middle)
			found.Words = append(found.Words, uint32(digest>>32), uint32(digest))
		}
	}
	return found.Stretch
}
