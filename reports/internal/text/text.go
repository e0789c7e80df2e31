// Package text keeps untrusted text as text, in a terminal, in XML and in Markdown.
package text

import (
	"fmt"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf8"
)

// Line spells out whatever is not a visible character or a space, so the result is one inert line.
func Line(s string) string {
	var b strings.Builder
	for len(s) > 0 {
		r, size := utf8.DecodeRuneInString(s)
		switch {
		case r == utf8.RuneError && size == 1:
			fmt.Fprintf(&b, `\x%02x`, s[0])
		case unicode.IsGraphic(r):
			b.WriteRune(r)
		default:
			b.WriteString(strings.Trim(strconv.QuoteRuneToASCII(r), "'"))
		}
		s = s[size:]
	}
	return b.String()
}

// Block is Line for text that may keep its line breaks and tabs.
func Block(s string) string {
	lines := strings.Split(strings.ReplaceAll(s, "\r\n", "\n"), "\n")
	for i, line := range lines {
		cells := strings.Split(line, "\t")
		for j, cell := range cells {
			cells[j] = Line(cell)
		}
		lines[i] = strings.Join(cells, "\t")
	}
	return strings.Join(lines, "\n")
}

// Clip shortens s to at most limit characters, the last of which then is an ellipsis.
func Clip(s string, limit int) string {
	if utf8.RuneCountInString(s) <= limit {
		return s
	}
	return string([]rune(s)[:limit-1]) + "…"
}

// Markdown makes s safe in a paragraph, a heading or a table cell, but not at the start of a line.
func Markdown(s string) string {
	s = Line(s)
	// GitHub finds addresses, mentions and references after it has removed escapes. Only code is exempt.
	if strings.ContainsAny(s, "@#") || strings.Contains(s, "://") || strings.Contains(strings.ToLower(s), "www.") {
		return Code(s)
	}
	var b strings.Builder
	for _, r := range s {
		if strings.ContainsRune("\\`*_[]<>|~&!$:", r) {
			b.WriteByte('\\')
		}
		b.WriteRune(r)
	}
	return b.String()
}

// Code makes s a Markdown code span that is also safe in a table cell.
func Code(s string) string {
	// Renderers disagree on a backslash before a pipe, and one reading ends the cell.
	s = strings.NewReplacer(`\|`, `\x5c\|`, "|", `\|`).Replace(Line(s))
	longest, run := 0, 0
	for _, r := range s {
		if run++; r != '`' {
			run = 0
		}
		longest = max(longest, run)
	}
	fence := strings.Repeat("`", longest+1)
	if longest > 0 || s == "" {
		s = " " + s + " "
	}
	return fence + s + fence
}

// Slug reduces s to lower-case letters, digits and hyphens, for a file name or an anchor.
func Slug(s string) string {
	words := strings.FieldsFunc(strings.ToLower(s), func(r rune) bool {
		return (r < 'a' || r > 'z') && (r < '0' || r > '9')
	})
	return strings.Join(words, "-")
}

// Milliseconds writes a duration with as many digits as a reader needs.
func Milliseconds(ms float64) string {
	size := max(ms, -ms)
	switch {
	case size == 0:
		return "0 ms"
	case size < 1:
		return fmt.Sprintf("%.3g µs", roundSmall(ms*1000))
	case size < 999.5:
		return fmt.Sprintf("%.3g ms", ms)
	case size < 999500:
		return fmt.Sprintf("%.3g s", ms/1000)
	default:
		return fmt.Sprintf("%.6g s", ms/1000)
	}
}

// roundSmall keeps a value just short of 1000 from being printed with an exponent.
func roundSmall(v float64) float64 { return max(-999, min(v, 999)) }
