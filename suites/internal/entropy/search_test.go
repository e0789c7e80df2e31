package entropy

import (
	"encoding/base64"
	"encoding/binary"
	"encoding/hex"
	"encoding/json"
	"fmt"
	"net/url"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/clonecheck/clonecheck/suites/internal/random"
)

func eachByte(seed []byte, separator string, form func(byte) string) string {
	var parts []string
	for _, b := range seed {
		parts = append(parts, form(b))
	}
	return strings.Join(parts, separator)
}

func pythonBytes(seed []byte) string {
	return "b'" + eachByte(seed, "", func(b byte) string {
		if short, ok := map[byte]string{'\t': `\t`, '\n': `\n`, '\r': `\r`, '\'': `\'`, '\\': `\\`}[b]; ok {
			return short
		}
		if b < ' ' || b > '~' {
			return fmt.Sprintf(`\x%02x`, b)
		}
		return string(rune(b))
	}) + "'"
}

// printed returns the seed in each form that a program is likely to log.
func printed(seed []byte) map[string]string {
	list := func(verb, separator string) string {
		return eachByte(seed, separator, func(b byte) string { return fmt.Sprintf(verb, b) })
	}
	asJSON := func(value any) string {
		text, _ := json.Marshal(value) // Strings and bytes always encode.
		return string(text)
	}
	var words, narrow string
	for word := range slices.Chunk(seed, 2) {
		words += fmt.Sprintf(" %04x", binary.LittleEndian.Uint16(word))
	}
	for line := range slices.Chunk(seed, 8) {
		narrow += fmt.Sprintf("0010: % x |........|\n", line)
	}
	return map[string]string{
		"its tail":                  string(seed[len(seed)-run:]),
		"hex after a letter":        fmt.Sprintf("seed%X", seed),
		"hex with spaces":           fmt.Sprintf("% x", seed),
		"hex with colons":           list("%02X", ":"),
		"hex with hyphens":          list("%02X", "-"),
		"Go's %d":                   fmt.Sprintf("%d", seed),
		"Go's %#v":                  fmt.Sprintf("%#v", seed),
		"Go's %q":                   fmt.Sprintf("%q", seed),
		"Rust's {:?}":               "[" + list("%d", ", ") + "]",
		"Rust's {:x?}":              "[" + list("%x", ", ") + "]",
		"Rust's {:02x?}":            "[" + list("%02x", ", ") + "]",
		"Java's signed bytes":       eachByte(seed, ", ", func(b byte) string { return fmt.Sprint(int8(b)) }),
		"Python's bytes":            pythonBytes(seed),
		"Python's bytes in JSON":    asJSON(pythonBytes(seed)),
		"C's octal escapes":         list(`\%03o`, ""),
		"od -b":                     list("%03o", " "),
		"od -x":                     words,
		"hexdump -C":                hex.Dump(seed),
		"a dump of 8 bytes a line":  narrow,
		"a hex dump in JSON":        asJSON(hex.Dump(seed)),
		"indented JSON":             "[\n\t" + list("%d", ",\n\t") + "\n]",
		"indented JSON in JSON":     asJSON("[\n\t" + list("%d", ",\n\t") + "\n]"),
		"Latin-1 in JSON":           asJSON(list("%c", "")),
		"a URL":                     url.PathEscape(string(seed)),
		"base64":                    asJSON(seed),
		"base64 after another byte": base64.URLEncoding.EncodeToString(slices.Concat([]byte("x"), seed)),
	}
}

func TestFindSeed(t *testing.T) {
	for round := range 20 {
		seed := random.Known(fmt.Sprint("seed ", round), 32)
		for form, text := range printed(seed) {
			assert.NotEmpty(t, findSeed([]byte("got "+text+" back"), seed), "%s: %q", form, text)
			assert.Empty(t, findSeed([]byte(text), random.Known("other", 64)), form)
		}
		assert.Empty(t, findSeed([]byte(digest(seed)), seed))
	}
}

// FuzzFindSeed shows that no text around a seed hides it, and that no text alone is taken for one.
func FuzzFindSeed(f *testing.F) {
	for _, around := range []string{"", `\`, `\x`, `\u12`, `\777`, "%", "%4", "-", "0x", "\xff\xc3", `\\\\\\\\n`} {
		f.Add(around, []byte(around))
	}
	f.Fuzz(func(t *testing.T, around string, label []byte) {
		seed := random.Known(string(label), 32)
		assert.Empty(t, findSeed([]byte(around), seed))
		assert.LessOrEqual(t, len(unescape([]byte(around))), len(around))
		for form, text := range printed(seed) {
			assert.NotEmpty(t, findSeed([]byte(around+" "+text+" "+around), seed), form)
		}
	})
}

func TestRepeats(t *testing.T) {
	seed := random.Known("seed", 64)
	assert.False(t, repeatsItself(seed))
	assert.True(t, repeatsItself(slices.Concat(seed[:32], seed[:32])))
	assert.True(t, repeatsItself(slices.Concat(seed[:48], make([]byte, 16))))
	assert.True(t, sharesRun(seed[20:36], seed))
	assert.False(t, sharesRun(random.Known("other", 64), seed))
}
