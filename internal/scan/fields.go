package scan

import (
	"bytes"
	"slices"
	"strconv"
	"time"

	"github.com/clonecheck/clonecheck/internal/lazy"
)

// Class says how likely a field is to be a secret or an ID, if it differs between two boots.
type Class uint8

// The classes. All but the first count only if the other boot has another value in the same slot.
const (
	// Token is too long to be anything else.
	Token Class = iota
	// Short mixes letters and digits, or is named as an ID.
	Short
	// Vague is a plain word, or a number of six digits or more.
	Vague
	// Number is a shorter one.
	Number
	// Measure looks like a time, a PID, a size or an address.
	Measure
)

// Part is where in a file a field lies.
type Part uint8

// The parts.
const (
	InText Part = iota
	InBinary
	InName
	InTarget
	InAttribute
)

// Field is a part of some content that may be a secret or an ID.
type Field struct {
	Digest Digest
	// Slot stands for its label and for how many such labels came before. A Token has none.
	Slot uint32
	// Line and Column count from 1. In a name, Column counts from the start of the path.
	Line, Column, Length int
	Class                Class
	Part                 Part
	// Random says that it looks random by itself, so that it needs no comparison to be suspected.
	Random bool
	// Plain says that a Token reads as a word or a name. Only another boot can show that such a one was drawn.
	Plain bool
}

// Rank is lowest for those most likely to be secrets.
func (f Field) Rank() int {
	if f.Random {
		return -1
	}
	return int(f.Class)
}

// Within sets the part of each field.
func Within(part Part, fields []Field) []Field {
	for i := range fields {
		fields[i].Part = part
	}
	return fields
}

// word is a run of letters and digits, or a UUID.
type word struct {
	text []byte
	// whole starts with the digits before the point, if text follows one.
	whole []byte
	// at is its offset in the text.
	at, line, column int
	// clock says that it is a time stamp, or its fraction of a second.
	clock bool
}

func isDigit(c byte) bool { return '0' <= c && c <= '9' }

// IsAlnum knows the letters and digits of ASCII.
func IsAlnum(c byte) bool { return isDigit(c) || 'a' <= c|0x20 && c|0x20 <= 'z' }

func isNumber(text []byte) bool {
	return !slices.ContainsFunc(text, func(c byte) bool { return !isDigit(c) })
}

// Variety counts the distinct bytes.
func Variety(text []byte) (distinct int) {
	var seen [256]bool
	for _, c := range text {
		if !seen[c] {
			seen[c] = true
			distinct++
		}
	}
	return distinct
}

const uuidLength = 36

var (
	uuid        = lazy.Regexp(`^(?i)[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}`)
	compactDate = lazy.Regexp(`^(\d\dT\d\d|20\d\d[01]\d[0-3]\d(T?[0-2]\d[0-5]\d\d*)?)Z?$`)
	address     = lazy.Regexp(`^(0x)?(0000)?(7f|55|56)[0-9a-f]{10}$`)
)

// eachWord visits the words of a text.
func (s *Scanner) eachWord(text []byte, visit func(word)) {
	line, lineStart := 1, 0
	// previousEnd follows a word that a fraction of a second can follow.
	previousEnd := -2
	for at := 0; at < len(text); {
		if !IsAlnum(text[at]) {
			if at++; text[at-1] == '\n' {
				line, lineStart = line+1, at
			}
			continue
		}
		end := at
		for end < len(text) && IsAlnum(text[end]) {
			end++
		}
		if end-at == 8 && end < len(text) && text[end] == '-' && uuid().Match(text[at:min(at+uuidLength, len(text))]) {
			end = at + uuidLength
		}
		w := word{text: text[at:end], whole: text[at:end], at: at, line: line, column: at - lineStart + 1}
		if at > 0 && text[at-1] == '.' {
			w.whole = text[len(bytes.TrimRight(text[:at-1], "0123456789")):end]
		}
		isFraction := at == previousEnd+1 && (text[at-1] == '.' || text[at-1] == ',') && isNumber(bytes.TrimSuffix(w.text, []byte("Z")))
		isSeconds := end-at == 2 && at >= 2 && text[at-1] == ':' && isDigit(text[at-2])
		if w.clock = isFraction || isSeconds || s.isTime(w.text); w.clock && !isFraction {
			previousEnd = end
		}
		visit(w)
		at = end
	}
}

// isTime knows dates without separators, and counts of seconds or their thousandths from 1970.
func (s *Scanner) isTime(text []byte) bool {
	if len(text) < 5 || !isDigit(text[0]) {
		return false
	}
	if (text[2] == 'T' || text[0] == '2' && text[1] == '0') && compactDate().Match(text) {
		return true
	}
	if !isNumber(text) {
		return false
	}
	count, err := strconv.ParseUint(string(text), 10, 64)
	// An expiry may lie a year ahead.
	const reach = 400 * 24 * time.Hour
	for unit := uint64(1); err == nil && unit <= 1e9; unit *= 1000 {
		for _, near := range s.Times {
			if seconds := count / unit; seconds < 1<<40 && time.Unix(int64(seconds), 0).Sub(near).Abs() < reach {
				return true
			}
		}
	}
	return false
}
