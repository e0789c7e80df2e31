package scan

import (
	"bytes"
	"slices"
	"strconv"

	"github.com/clonecheck/clonecheck/internal/lazy"
)

// Lengths are the least of a Token. Shorter words repeat by chance, or are PIDs, sizes and temporary names.
type Lengths struct{ word, number int }

// The lengths for each place.
var (
	// A number in a file may be the nanoseconds since the boot.
	ForFile   = Lengths{word: 12, number: 13}
	ForOutput = Lengths{word: 8, number: 9}
	// A name that only one boot has is often a long plain word.
	ForName = Lengths{word: 16, number: 13}
)

var (
	secretLabel  = lazy.Regexp(`(?i)(^|[^a-z])(id|pin|otp|key|code)s?($|[^a-z])|[a-z](?-i:Id|ID|Key)$|token|secret|seed|nonce|salt|session|serial|passw|cookie|rand`)
	measureLabel = lazy.Regexp(`(?i)(^|[^a-z])(p?[ptu]id|at|ts|[mun]?s|[mun]?secs?|[km]i?b|up|fd|ino|len|seq|rss)($|[^a-z])|pid$|` +
		`time|stamp|clock|monotonic|elapsed|took|duration|second|since|tick|jiff|count|total|size|bytes|used|free|mem|port|inode|offset|seqnum|journal_stream`)
	// numbered is such as input3, whose number depends on the order of a boot.
	numbered = lazy.Regexp(`^[a-z]{2,}[A-Z]?\d{1,3}$`)
	quantity = lazy.Regexp(`^(?i)(\d+([mun]?s|[mun]?sec|min|[hmd]|[kmgt]i?b?|b))+$`)
)

// TextFields returns each word of a text that may be a value, once, with its class.
func (s *Scanner) TextFields(text []byte, least Lengths) []Field {
	return s.labelledFields(text, least, "")
}

// labelledFields takes name for the label of what has none.
func (s *Scanner) labelledFields(text []byte, least Lengths, name string) (fields []Field) {
	seen, slots := map[Digest]bool{}, map[string]uint32{}
	// A compound is words that are joined without a gap, such as base64url. They share a label and a slot.
	label, compound, end, line := []byte(name), -1, 0, 1
	var slot uint32
	add := func(w word, class Class) {
		field := Field{Digest: s.Digest(w.text), Line: w.line, Column: w.column, Length: len(w.text), Class: class}
		if class == Token {
			field.Random = len(w.text) >= 16 && Variety(w.text) >= 8 && bytes.ContainsAny(w.text, "0123456789")
			field.Plain = !field.Random && s.isPlainWord(w.text)
		} else {
			field.Slot = slot
		}
		if !seen[field.Digest] {
			seen[field.Digest], fields = true, append(fields, field)
		}
	}
	alone := len(text) < 32 && !bytes.ContainsAny(bytes.TrimSpace(text), " \t\n=:,")
	var group []word
	endGroup := func() {
		if joined, ok := join(text, group); ok {
			add(joined, Token)
		}
		group = group[:0]
	}
	s.eachWord(text, func(w word) {
		gap := text[end:w.at]
		if compound < 0 || len(bytes.Trim(gap, "-_+/.")) > 0 {
			if w.line != line {
				label = []byte(name)
			} else if compound >= 0 && isLabel(text[compound:end]) {
				label = text[compound:end]
			}
			compound, line = w.at, w.line
			slots[string(label)]++
			slot = uint32(s.Digest(label)>>32) + slots[string(label)]
		}
		if len(group) > 0 && !continues(text, group, w) {
			// Its last word may start the next one.
			last := group[len(group)-1]
			short := len(group) < 3
			if endGroup(); short && continues(text, []word{last}, w) {
				group = append(group, last)
			}
		}
		group, end = append(group, w), w.at+len(w.text)
		if len(w.text) >= 4 {
			add(w, s.classify(w, text, label, text[compound:w.at], least, alone))
		}
	})
	endGroup()
	return append(fields, s.passwords(text)...)
}

// isPlainWord knows such as "connected" and "base64url", and neither hex digits nor a mix such as "k3x9q2zp".
func (s *Scanner) isPlainWord(text []byte) bool {
	switch {
	case len(bytes.Trim(text, "0123456789abcdefABCDEF-:, ")) == 0:
		return Variety(text) < 4
	case slices.ContainsFunc(text, isDigit):
		return changes(text) < 3
	}
	return changes(text)*2 < len(text) && !s.IsToken(text)
}

func isLabel(text []byte) bool {
	return len(text) < 48 && !slices.ContainsFunc(text, isDigit)
}

// classify takes the start of the word's compound as prefix. Alone says that the text is one value.
func (s *Scanner) classify(w word, text, label, prefix []byte, least Lengths, alone bool) Class {
	number := isNumber(w.text)
	switch {
	case w.clock, len(w.text) >= 12 && len(w.text) <= 18 && isDigit(w.text[0]) && address().Match(w.text):
		return Measure
	case len(w.text) >= least.word && (!number || len(w.text) >= least.number):
		return Token
	case bytes.HasPrefix(prefix, []byte("tmp")) || bytes.HasPrefix(prefix, []byte("temp")):
		// A name from mktemp.
		return Measure
	case !number && isDigit(w.text[0]) && quantity().Match(w.text):
		return Measure
	case !number && isDigit(w.text[len(w.text)-1]) && numbered().Match(w.text):
		return Measure
	case !number && (slices.ContainsFunc(w.text, isDigit) || changes(w.text) > 2):
		return Short
	case !number:
		return Vague
	}
	if len(prefix) > 0 && !slices.ContainsFunc(prefix, isDigit) {
		label = prefix
	}
	unit, _, _ := bytes.Cut(bytes.TrimLeft(text[w.at+len(w.text):min(len(text), w.at+len(w.text)+8)], " "), []byte("\n"))
	unit, _, _ = bytes.Cut(unit, []byte(" "))
	value, _ := strconv.Atoi(string(w.text))
	switch named := secretLabel().Match(label); {
	case len(w.whole) == len(w.text) && value <= s.LastPID && w.text[0] != '0',
		measureLabel().Match(label), len(unit) > 0 && !isDigit(unit[0]) && quantity().Match(append([]byte("1"), unit...)):
		return Measure
	case named, alone && len(w.text) >= 6 && !s.isUptime(w):
		return Short
	case len(w.text) >= 6 && !s.isUptime(w):
		return Vague
	}
	return Number
}

// isUptime says whether a number may be the milliseconds or the finer units of CLOCK_MONOTONIC at some time so far.
func (s *Scanner) isUptime(w word) bool {
	value, _ := strconv.ParseInt(string(w.text), 10, 64)
	for now := int64(s.Uptime); now >= 1000 && len(w.whole) == len(w.text); now /= 1000 {
		if value <= now && value >= now/10 {
			return true
		}
	}
	return false
}

// changes counts the steps between digits, small letters and capitals.
func changes(text []byte) (count int) {
	for i := 1; i < len(text); i++ {
		if text[i]&0x60 != text[i-1]&0x60 {
			count++
		}
	}
	return count
}

// continues says whether a word is the next group of a value such as 4F2A-91C3-77D0, a MAC address or a list of bytes.
func continues(text []byte, group []word, w word) bool {
	last := group[len(group)-1]
	gap := text[last.at+len(last.text) : w.at]
	if isNumber(w.text) && isNumber(last.text) && max(len(w.text), len(last.text)) <= 3 && string(bytes.TrimSpace(gap)) == "," {
		return true
	}
	return len(gap) == 1 && bytes.ContainsAny(gap, "-: \\") && len(w.text) == len(last.text) && len(w.text) <= 8 &&
		(len(group) == 1 || text[last.at-1] == gap[0])
}

// join makes one word of groups, unless they are prose, a time or a row of counters.
func join(text []byte, group []word) (word, bool) {
	if len(group) < 3 {
		return word{}, false
	}
	joined, last := group[0], group[len(group)-1]
	joined.text = text[joined.at : last.at+len(last.text)]
	letters := bytes.ContainsAny(joined.text, "abcdefABCDEF")
	switch text[joined.at+len(group[0].text)] {
	case ',':
		return joined, len(group) >= 16 && Variety(joined.text) >= 11 && len(joined.text) >= 3*len(group)
	case ' ':
		return joined, len(group) >= 4 && letters && bytes.ContainsAny(joined.text, "0123456789") && len(bytes.Trim(joined.text, " 0123456789abcdefABCDEF")) == 0
	}
	return joined, len(joined.text)-len(group)+1 >= 9 && len(group[0].text) > 1
}

const passwordSigns = "!@#$%^&*"

// passwords returns the stretches without a space that have several kinds of sign among letters.
func (s *Scanner) passwords(text []byte) (fields []Field) {
	if !bytes.ContainsAny(text, passwordSigns) {
		return nil
	}
	line := 0
	for content := range bytes.Lines(text) {
		line++
		for part := range bytes.FieldsFuncSeq(content, func(c rune) bool { return c <= ' ' || c == '"' || c == '\'' }) {
			if len(part) < 8 || len(part) > 200 || countSigns(part) == 0 {
				continue
			}
			field := Field{Digest: s.Digest(part), Line: line, Column: bytes.Index(content, part) + 1, Length: len(part)}
			switch {
			case len(part) >= 20 && Variety(part) >= 16 && countSigns(part) >= 3:
				fields = append(fields, field)
			case !hasNumber().Match(part):
				field.Class, field.Slot = Short, uint32(line<<16+field.Column)
				fields = append(fields, field)
			}
		}
	}
	return fields
}

var hasNumber = lazy.Regexp(`\b\d{2,}\b|0x`)

func countSigns(text []byte) (count int) {
	for _, sign := range []byte(passwordSigns) {
		count += min(1, bytes.Count(text, []byte{sign}))
	}
	return count
}

// IsToken tells drawn text from names and paths, which may have a PID or a time in them.
func (s *Scanner) IsToken(text []byte) bool {
	letters := bytes.Map(func(c rune) rune {
		if !IsAlnum(byte(c)) {
			return -1
		}
		return c
	}, text)
	switch {
	case len(letters) < 16 || Variety(letters) < 7:
		return false
	case len(bytes.Trim(letters, "0123456789abcdef")) > 0 && len(bytes.Trim(letters, "0123456789ABCDEF")) > 0:
		// A name has a small letter after each capital.
		steps := changes(letters)
		for i := 1; i < len(letters); i++ {
			if 'A' <= letters[i-1] && letters[i-1] <= 'Z' && letters[i] >= 'a' {
				steps--
			}
		}
		if steps*6 < len(letters) || (len(text)-len(letters))*5 > len(text) {
			return false
		}
	}
	timed := false
	s.eachWord(text, func(w word) { timed = timed || w.clock || len(w.text) >= 12 && address().Match(w.text) })
	return !timed
}
