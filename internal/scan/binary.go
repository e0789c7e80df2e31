package scan

import (
	"bytes"
	"encoding/binary"
	"math/bits"
	"slices"
)

func isText(content []byte) bool {
	if slices.ContainsFunc(content, func(c byte) bool { return c < ' ' && c != '\n' && c != '\r' && c != '\t' && c != 0x1b }) {
		return false
	}
	// Latin-1 is text too. Random bytes are half above ASCII.
	return (len(content)-len(bytes.ToValidUTF8(content, nil)))*8 <= len(content)
}

func isPrintable(c byte) bool { return ' ' <= c && c < 0x7f || c == '\n' }

// Fields takes content of any kind, and the name of its file.
func (s *Scanner) Fields(content []byte, least Lengths, name string) []Field {
	if isText(content) {
		fields := s.labelledFields(content, least, name)
		if len(content) <= 64 && slices.ContainsFunc(content, func(c byte) bool { return c >= 0x80 }) && !slices.ContainsFunc(fields, func(f Field) bool { return f.Class == Measure }) {
			// A few random bytes may pass for text.
			fields = append(fields, Within(InBinary, s.randomFields(content))...)
		}
		return fields
	}
	return Within(InBinary, append(s.labelledFields(stringsOf(content), least, name), s.randomFields(content)...))
}

// stringsOf returns a line for each string in binary data, be it in bytes, UTF-16 or UTF-32.
func stringsOf(content []byte) (text []byte) {
	for at := 0; at < len(content); at++ {
		if !isPrintable(content[at]) {
			continue
		}
		for _, step := range []int{1, 2, 4} {
			end := at
			for end+step < len(content) && isPrintable(content[end+step]) && bytes.Equal(content[end+1:end+step], []byte{0, 0, 0}[:step-1]) {
				end += step
			}
			// Numbers and addresses have short stretches that can be printed.
			length, bounded := (end-at)/step+1, (at == 0 || content[at-1] == 0) && (end+1 == len(content) || content[end+1] == 0)
			if length >= 12 || bounded && length >= 7 || step == 2 && length >= 6 || at == 0 && bounded && length >= 6 {
				for ; at <= end; at += step {
					text = append(text, content[at])
				}
				text, at = append(text, '\n'), end
				break
			}
		}
	}
	return text
}

// randomFields returns the stretches whose bytes look random.
func (s *Scanner) randomFields(content []byte) (fields []Field) {
	const window = 16
	if len(content) >= 4 && len(content) <= 4*window && Variety(content)*4 >= len(content)*3-4 && !s.HasTime(content) {
		if len(content) >= 8 && bytes.Count(content, []byte{0}) <= len(content)/8+1 {
			return []Field{{Digest: s.Digest(content)}}
		}
		if len(content) < 8 {
			class := Short
			if content[len(content)-1] == 0 || content[0] == 0 {
				class = Measure
			}
			return []Field{{Digest: s.Digest(content), Class: class, Length: len(content)}}
		}
	}
	for at := 0; at+8 <= len(content); at += 4 {
		word := binary.LittleEndian.Uint64(content[at:])
		switch {
		case ZeroBytes(word) > 1:
		case at+window <= len(content) && LooksRandom(word, binary.LittleEndian.Uint64(content[at+8:])) && !s.HasTime(content[at:at+window]):
			fields = append(fields, Field{Digest: s.Digest(content[at : at+window])})
			at += window - 4
		case at%8 == 0 && !IsPlain(word) && Variety(content[at:at+8]) >= 6 && !isText(content[at:at+8]):
			field := Field{Digest: s.Digest(content[at : at+8]), Slot: uint32(at), Length: 8, Class: Vague}
			if ZeroBytes(word) > 0 || isDouble(word) || s.HasTime(content[at:at+8]) {
				field.Class = Measure
			}
			fields = append(fields, field)
		}
	}
	return fields
}

// HasTime looks for seconds or nanoseconds from 1970 that lie within the guest's life.
func (s *Scanner) HasTime(content []byte) bool {
	const margin = 3600
	from, to := uint64(s.Times[0].Unix()-margin), uint64(s.Times[len(s.Times)-1].Unix()+margin)
	for ; len(content) >= 4; content = content[4:] {
		for _, half := range []uint64{uint64(binary.LittleEndian.Uint32(content)), uint64(binary.BigEndian.Uint32(content))} {
			if from <= half && half <= to || from*1e9>>32 <= half && half <= to*1e9>>32 {
				return true
			}
		}
	}
	return false
}

// HighBits has the top bit of each byte.
const HighBits = 0x8080808080808080

const lowBits = 0x7f7f7f7f7f7f7f7f

// ZeroBytes counts them in a word.
func ZeroBytes(word uint64) int { return bits.OnesCount64(^(word&lowBits + lowBits | word) & HighBits) }

// IsPlain knows addresses, also shifted by a few bits, and small numbers of either sign.
func IsPlain(word uint64) bool { return word>>52 == 0 || word>>48 == 0xffff }

// isDouble knows the floating-point numbers from a billionth to the seconds since 1970 and beyond.
func isDouble(word uint64) bool { return 0x3e <= word>>56 && word>>56 <= 0x42 }

// LanesBelow says whether a word may be a part of a hash table's index: each of its numbers of the given size in bytes
// is the mark of an empty place, or has a high byte below limit.
func LanesBelow(word uint64, size int, limit byte) bool {
	for shift := 8 * (size - 1); shift < 64; shift += 8 * size {
		if high := byte(word >> shift); high >= limit && high < 0xfe {
			return false
		}
	}
	return true
}

// LooksRandom errs for about one random pair in five hundred.
func LooksRandom(a, b uint64) bool {
	if IsPlain(a) || IsPlain(b) || ZeroBytes(a)+ZeroBytes(b) > 2 || isDouble(a) && isDouble(b) {
		return false
	}
	// Text has no high bits, and a hash table's index has them only in its marks for empty places.
	if bits.OnesCount64(a&HighBits)+bits.OnesCount64(b&HighBits) == ZeroBytes(^a&^0x0101010101010101)+ZeroBytes(^b&^0x0101010101010101) {
		return false
	}
	// Tables of offsets and bytecode are mostly small numbers.
	const large = 0xe0e0e0e0e0e0e0e0
	if ZeroBytes(a&large)+ZeroBytes(b&large) >= 8 || LanesBelow(a, 2, 0x56) && LanesBelow(b, 2, 0x56) {
		return false
	}
	// An allocator's bitmap has its ones apart, or few zeros.
	if neighbours := bits.OnesCount64(a&(a>>1)) + bits.OnesCount64(b&(b>>1)); neighbours < 10 || neighbours > 64 {
		return false
	}
	var both [16]byte
	binary.LittleEndian.PutUint64(both[:], a)
	binary.LittleEndian.PutUint64(both[8:], b)
	return Variety(both[:]) >= 13
}
