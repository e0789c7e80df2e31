package reports

import (
	"bytes"
	"fmt"
	"regexp"
	"strings"
	"unicode"

	encoding "golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/clonecheck/clonecheck/reports/internal/files"
	"github.com/clonecheck/clonecheck/reports/internal/text"
)

const maxListSize = 1 << 20

var (
	listComment = regexp.MustCompile(`#.*|(^|\s)//.*`)
	listID      = regexp.MustCompile(`^[[:alnum:]]+[/-][[:alnum:]][[:alnum:]/._=+-]*$`)
)

// ReadKnownFailing reads a list of case and requirement IDs, separated by lines, commas or spaces. It takes
// comments after # or //, bullets, quotes, any line ending, and UTF-8 or UTF-16.
func ReadKnownFailing(path string) ([]string, error) {
	data, err := files.Read(path, maxListSize)
	if err == nil {
		data, _, err = transform.Bytes(encoding.BOMOverride(guessDecoder(data)), data)
	}
	if err != nil {
		return nil, fmt.Errorf("known-failing list %s: %w", text.Line(path), err)
	}
	var ids []string
	lines := strings.NewReplacer("\r\n", "\n", "\r", "\n").Replace(string(data))
	for i, line := range strings.Split(lines, "\n") {
		for _, word := range strings.Fields(listComment.ReplaceAllString(strings.Map(plainRune, line), "")) {
			if word == "-" || word == "*" {
				continue
			}
			if !listID.MatchString(word) {
				return nil, fmt.Errorf("known-failing list %s, line %d: %q is not a case or requirement ID; put a # before a comment",
					text.Line(path), i+1, text.Clip(word, 60))
			}
			ids = append(ids, word)
		}
	}
	return ids, nil
}

// guessDecoder recognises UTF-16 without a byte order mark by the zero half of its first character.
func guessDecoder(data []byte) transform.Transformer {
	switch bytes.IndexByte(data, 0) {
	case 0:
		return encoding.UTF16(encoding.BigEndian, encoding.IgnoreBOM).NewDecoder()
	case 1:
		return encoding.UTF16(encoding.LittleEndian, encoding.IgnoreBOM).NewDecoder()
	}
	return encoding.UTF8.NewDecoder()
}

// plainRune undoes what editors and pasting do to a list.
func plainRune(r rune) rune {
	switch {
	case unicode.Is(unicode.Cf, r), r == '\x1a':
		return -1
	case unicode.Is(unicode.Dash, r):
		return '-'
	case unicode.IsSpace(r), unicode.Is(unicode.Quotation_Mark, r), strings.ContainsRune(",;`•", r):
		return ' '
	}
	return r
}
