package entropy

import (
	"bytes"
	"encoding/base64"
	"encoding/hex"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"
)

// findSeed returns the form in which text holds a run of the seed's bytes, or "". A log may quote another
// log, as JSON does with a Python string, so the search goes on beneath each layer of escapes.
func findSeed(text, seed []byte) string {
	const layers = 3
	escaped := ""
	for range layers + 1 {
		if form := findUnescaped(text, seed); form != "" {
			return escaped + form
		}
		beneath := unescape(text)
		if len(beneath) == len(text) {
			break
		}
		text, escaped = beneath, "escaped "
	}
	return ""
}

func findUnescaped(text, seed []byte) string {
	// A hex dump's offsets and its column of characters lie between the runs, and so hide none.
	words := strings.FieldsFunc(string(text), func(r rune) bool {
		return r != '-' && (r < '0' || r > '9') && (r < 'a' || r > 'z') && (r < 'A' || r > 'Z')
	})
	for _, form := range []struct {
		name    string
		decoded []byte
	}{
		{"bytes", text},
		{"Latin-1", latin1(text)},
		{"decimal", numbers(words, 10)},
		{"octal", numbers(words, 8)},
		{"hex", hexWords(words, false)},
		{"little-endian hex", hexWords(words, true)},
	} {
		if sharesRun(seed, form.decoded) {
			return form.name
		}
	}
	// These need no word to start where the seed does. Trying each start covers each alignment.
	const base64Run = (run + 2) / 3 * 3
	lower := bytes.ToLower(text)
	for start := 0; start+base64Run <= len(seed); start++ {
		part := seed[start : start+base64Run]
		if bytes.Contains(lower, hex.AppendEncode(nil, part)) {
			return "hex"
		}
		if bytes.Contains(text, base64.StdEncoding.AppendEncode(nil, part)) || bytes.Contains(text, base64.URLEncoding.AppendEncode(nil, part)) {
			return "base64"
		}
	}
	return ""
}

// unescape undoes one layer of the escapes of C, Go, JSON, Python and Rust, and of a URL's. It keeps whatever
// is none, so the result is shorter than text unless it is the same.
func unescape(text []byte) []byte {
	plain := make([]byte, 0, len(text))
	for rest := string(text); rest != ""; {
		decoded, length := escape(rest)
		plain, rest = append(plain, decoded...), rest[length:]
	}
	return plain
}

// escape decodes the escape at the start of text, or returns its first byte.
func escape(text string) (decoded string, length int) {
	switch {
	case text[0] == '%' && len(text) >= 3:
		if value, err := hex.DecodeString(text[1:3]); err == nil {
			return string(value), 3
		}
	case text[0] == '\\' && len(text) >= 2:
		if strings.ContainsAny(text[1:2], `'"/`) {
			return text[1:2], 2
		}
		value, multibyte, tail, err := strconv.UnquoteChar(text, 0)
		if err == nil && multibyte {
			return string(value), len(text) - len(tail)
		}
		if err == nil {
			return string([]byte{byte(value)}), len(text) - len(tail)
		}
	}
	return text[:1], 1
}

// latin1 reads text that has one character for each byte.
func latin1(text []byte) (decoded []byte) {
	for len(text) > 0 {
		character, length := utf8.DecodeRune(text)
		decoded, text = append(decoded, byte(character)), text[length:]
	}
	return decoded
}

// numbers returns each word that is a byte in the base, signed as in Java or not.
func numbers(words []string, base int) (decoded []byte) {
	for _, word := range words {
		if len(word) > len("-128") {
			continue
		}
		if value, err := strconv.ParseInt(word, base, 16); err == nil && -128 <= value && value <= 255 {
			decoded = append(decoded, byte(value))
		}
	}
	return decoded
}

// hexWords returns the bytes of each word that is a hex number of any width.
func hexWords(words []string, littleEndian bool) (decoded []byte) {
	for _, word := range words {
		for digits := range strings.SplitSeq(strings.ToLower(word), "-") {
			digits = strings.TrimPrefix(digits, "0x")
			value, err := hex.DecodeString(strings.Repeat("0", len(digits)%2) + digits)
			if err != nil {
				continue
			}
			if littleEndian {
				slices.Reverse(value)
			}
			decoded = append(decoded, value...)
		}
	}
	return decoded
}
