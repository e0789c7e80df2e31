package scan

import (
	"bytes"
	"slices"
	"strings"

	"github.com/clonecheck/clonecheck/internal/lazy"
)

// followers has, for each letter, those that often come next in English words and in the names of programs.
var followers = [26]string{
	"bcdfgiklmnprstuvwxy", "aeilorsuy", "acehikloprstu", "abdeilorsuy", "abcdefglmnpqrstvwxy", "aefilortu", "aehilnorsu", "aeiortu",
	"abcdefglmnoprstvxz", "aeosu", "aeis", "adeilostuy", "abeilmopsu", "acdefgiklnostuvy", "abcdfgiklmnoprstuvw", "aehiloprstuy", "u",
	"acdegikmnorstuvy", "acehiklopqstuwy", "acehilmoprstuy", "abcdegilmnprst", "aeio", "aehinors", "cpt", "lmnpst", "ae",
}

// placeholders are parts of values that someone typed, in small letters.
var placeholders = strings.Fields("example sample dummy placeholder changeme redacted secret password your_ your- " +
	"xxxxx 000000 ... 12345 abcdef deadbeef qwerty ${ {{ ://")

// sourceCode is a substitution, escaped bytes, or the name of a constant.
var sourceCode = lazy.Regexp(`^(?:[$%]\(|\\[xu]|[A-Z0-9]{1,12}(?:_[A-Z0-9]{1,12})+$)`)

func isLetter(c byte) bool { return IsAlnum(c) && !isDigit(c) }
func isUpper(c byte) bool  { return 'A' <= c && c <= 'Z' }

// looksDrawn tells a generated value from a word, a name, a path, an expression and a placeholder.
func looksDrawn(value []byte) bool {
	lower := bytes.ToLower(value)
	if slices.ContainsFunc(placeholders, func(part string) bool { return bytes.Contains(lower, []byte(part)) }) {
		return false
	}
	if sourceCode().Match(value) {
		return false
	}
	if digits := bytes.ReplaceAll(lower, []byte("-"), nil); len(bytes.Trim(digits, "0123456789abcdef")) == 0 {
		return len(digits) >= 16 && Variety(digits) >= 8 && (len(digits) >= 24 || !isNumber(digits))
	}
	if start := wordPrefix().Find(value); start != nil && len(value)-len(start) >= 24 && hasOddPairs(value[len(start):]) {
		return true
	}
	return hasOddPairs(value)
}

// wordPrefix is such as "django-insecure-".
var wordPrefix = lazy.Regexp(`^(?:[a-z]{2,12}[-_:]){1,3}`)

// hasOddPairs says whether neighbours in a value are too seldom those of a word.
func hasOddPairs(value []byte) bool {
	var odd, usual, signs int
	for i, c := range value {
		switch {
		case c <= ' ' || c > '~':
			return false
		case !IsAlnum(c):
			if signs++; strings.IndexByte("!@#^", c) >= 0 {
				odd++
			}
		case i == 0 || !IsAlnum(value[i-1]) || isDigit(c) && isDigit(value[i-1]):
		case isLetter(c) && isLetter(value[i-1]) && (isUpper(value[i-1]) || !isUpper(c)) && strings.IndexByte(followers[value[i-1]|0x20-'a'], c|0x20) >= 0:
			usual++
		default:
			odd++
		}
	}
	// Of random small letters, six pairs in ten are odd, and of Base64 eight. Of a name, two or three are.
	return odd >= 5 && odd*5 >= usual*4 && signs*2 < len(value) && Variety(value) >= min(len(value)/2, 14)
}

// isRandomKey knows a file that is nothing but random bytes, as many as a key has.
func isRandomKey(content []byte) bool {
	size := len(content)
	if size < 16 || size > 1024 || size%8 != 0 || slices.ContainsFunc([]string{"\x1f\x8b", "\x30\x81", "\x30\x82", "\x28\xb5\x2f\xfd"}, func(magic string) bool {
		return bytes.HasPrefix(content, []byte(magic))
	}) {
		return false
	}
	high := 0
	for _, c := range content {
		high += int(c >> 7)
	}
	return high*5 >= size && bytes.Count(content, []byte{0}) <= 2+size/64 && Variety(content) >= min(size*3/4, 60+size/8)
}

// HideIDs replaces each word of a path or a name that may be a secret or an ID with "*".
func HideIDs(text string) string {
	var shown strings.Builder
	for rest := []byte(text); len(rest) > 0; {
		end := slices.IndexFunc(rest, func(c byte) bool { return !IsAlnum(c) && c != '-' && c != '_' && c != '+' })
		if end < 0 {
			end = len(rest)
		}
		if part := rest[:end]; len(part) >= 12 && looksDrawn(part) {
			shown.WriteByte('*')
		} else {
			shown.Write(words().ReplaceAllFunc(part, func(word []byte) []byte {
				if len(word) >= 6 && (isNumber(word) || changes(word) > 2 && bytes.ContainsAny(word, "0123456789")) || len(word) >= 12 && looksDrawn(word) {
					return []byte("*")
				}
				return word
			}))
		}
		shown.Write(rest[end:min(end+1, len(rest))])
		rest = rest[min(end+1, len(rest)):]
	}
	return shown.String()
}
