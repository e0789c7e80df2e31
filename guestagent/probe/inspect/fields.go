package inspect

import (
	"bytes"
	"strconv"
	"time"
	"unicode/utf8"

	"github.com/clonecheck/clonecheck/internal/lazy"
)

// Field is a part of a text that may be a secret or an ID.
type Field struct {
	Digest Digest
	// Line and Column count from 1. They are zero in binary data.
	Line, Column int
	// Random says that it looks random by itself, so that it needs no comparison to be suspected.
	Random bool
}

// word is a run of letters and digits, or a UUID.
type word struct {
	text []byte
	// whole starts with the digits before the point, if text follows one.
	whole        []byte
	line, column int
	// clock says that it is a time stamp, or its fraction of a second.
	clock bool
}

func isDigit(c byte) bool { return '0' <= c && c <= '9' }
func isAlnum(c byte) bool { return isDigit(c) || 'a' <= c|0x20 && c|0x20 <= 'z' }

func isNumber(text []byte) bool { return len(bytes.TrimLeft(text, "0123456789")) == 0 }

func variety(text []byte) (distinct int) {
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
	address     = lazy.Regexp(`^0x(0000)?(7f|55|56)[0-9a-f]{10}$`)
)

// eachWord visits the words of a text.
func (r *reader) eachWord(text []byte, visit func(word)) {
	line, lineStart := 1, 0
	// previousEnd follows a word that a fraction of a second can follow.
	previousEnd := -2
	for at := 0; at < len(text); {
		if !isAlnum(text[at]) {
			if at++; text[at-1] == '\n' {
				line, lineStart = line+1, at
			}
			continue
		}
		end := at
		for end < len(text) && isAlnum(text[end]) {
			end++
		}
		if end-at == 8 && end < len(text) && text[end] == '-' && uuid().Match(text[at:min(at+uuidLength, len(text))]) {
			end = at + uuidLength
		}
		w := word{text: text[at:end], whole: text[at:end], line: line, column: at - lineStart + 1}
		if at > 0 && text[at-1] == '.' {
			w.whole = text[len(bytes.TrimRight(text[:at-1], "0123456789")):end]
		}
		isFraction := at == previousEnd+1 && (text[at-1] == '.' || text[at-1] == ',') && isNumber(bytes.TrimSuffix(w.text, []byte("Z")))
		isSeconds := end-at == 2 && at >= 2 && text[at-1] == ':' && isDigit(text[at-2])
		if w.clock = isFraction || isSeconds || r.isTime(w.text); w.clock && !isFraction {
			previousEnd = end
		}
		visit(w)
		at = end
	}
}

// isTime knows dates without separators, and counts of seconds or their thousandths from 1970.
func (r *reader) isTime(text []byte) bool {
	if len(text) < 5 || !isDigit(text[0]) {
		return false
	}
	if compactDate().Match(text) {
		return true
	}
	count, err := strconv.ParseUint(string(text), 10, 64)
	// An expiry may lie a year ahead.
	const reach = 400 * 24 * time.Hour
	for unit := uint64(1); err == nil && unit <= 1e9; unit *= 1000 {
		for _, near := range r.times {
			if seconds := count / unit; seconds < 1<<40 && time.Unix(int64(seconds), 0).Sub(near).Abs() < reach {
				return true
			}
		}
	}
	return false
}

// lengths are the least of a field. Shorter ones repeat by chance, or are PIDs, sizes and temporary names.
type lengths struct{ word, number int }

var (
	// A number in a file may be the nanoseconds since the boot.
	inFile   = lengths{word: 12, number: 13}
	inOutput = lengths{word: 8, number: 9}
)

// textFields returns the long words of a text, and its passwords with punctuation, but no time stamps.
func (r *reader) textFields(text []byte, least lengths) (fields []Field) {
	if whole := bytes.TrimSpace(text); len(whole) < 20 && len(bytes.TrimFunc(whole, func(c rune) bool { return c < utf8.RuneSelf && isAlnum(byte(c)) })) == 0 {
		// A file with one short word is there for that word.
		least = inOutput
	}
	r.eachWord(text, func(w word) {
		if len(w.text) < least.word || w.clock || len(w.text) < least.number && isNumber(w.text) || w.text[1] == 'x' && address().Match(w.text) {
			return
		}
		random := len(w.text) >= 16 && variety(w.text) >= 8 && bytes.ContainsAny(w.text, "0123456789")
		fields = append(fields, Field{r.digest(w.text), w.line, w.column, random})
	})
	if !bytes.ContainsAny(text, passwordSigns) {
		return fields
	}
	line := 0
	for content := range bytes.Lines(text) {
		line++
		for part := range bytes.FieldsFuncSeq(content, func(c rune) bool { return c <= ' ' || c == '"' || c == '\'' }) {
			if len(part) >= 20 && len(part) <= 200 && variety(part) >= 16 && countSigns(part) >= 3 {
				fields = append(fields, Field{Digest: r.digest(part), Line: line, Column: bytes.Index(content, part) + 1})
			}
		}
	}
	return fields
}

const passwordSigns = "!@#$%^&*"

func countSigns(text []byte) (count int) {
	for _, sign := range []byte(passwordSigns) {
		count += min(1, bytes.Count(text, []byte{sign}))
	}
	return count
}

func isText(content []byte) bool {
	controls := 0
	for _, c := range content {
		if c < ' ' && c != '\n' && c != '\r' && c != '\t' && c != 0x1b {
			controls++
		}
	}
	// Latin-1 is text too. Random bytes are half above ASCII.
	high := len(content) - len(bytes.ToValidUTF8(content, nil))
	return controls == 0 && high*8 <= len(content)
}

// fields also finds, in binary data, the stretches whose bytes look random.
func (r *reader) fields(content []byte, least lengths) []Field {
	fields := r.textFields(content, least)
	if isText(content) {
		return fields
	}
	for i := range fields {
		fields[i].Line, fields[i].Column = 0, 0
	}
	const window = 16
	if len(content) <= 4*window {
		if len(content) >= 8 && variety(content)*4 >= len(content)*3-4 {
			fields = append(fields, Field{Digest: r.digest(content)})
		}
		return fields
	}
	for at := 0; at+window <= len(content); {
		part := content[at : at+window]
		if bytes.Count(part, []byte{0}) < 2 && variety(part) >= window-2 && !isText(part) {
			fields = append(fields, Field{Digest: r.digest(part)})
			at += window
		} else {
			at += 4
		}
	}
	return fields
}
