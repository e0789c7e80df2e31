package early

import (
	"cmp"
	"os"
	"strings"
	"unicode"
)

// Params holds the clonecheck.* settings of a kernel command line, by their names without that prefix.
type Params map[string]string

// ReadParams returns the running kernel's settings.
func ReadParams() (Params, error) {
	line, err := os.ReadFile("/proc/cmdline")
	return ParseParams(string(line)), err
}

// ParseParams follows the kernel: double quotes protect spaces, the last value of a name wins, and what
// follows "--" belongs to init.
func ParseParams(line string) Params {
	params := Params{}
	var word strings.Builder
	quoted := false
	for _, char := range []byte(line + " ") {
		switch {
		case char == '"':
			quoted = !quoted
		case quoted || char > unicode.MaxASCII || !unicode.IsSpace(rune(char)):
			word.WriteByte(char)
		case word.String() == "--":
			return params
		default:
			if setting, ours := strings.CutPrefix(word.String(), "clonecheck."); ours {
				name, value, _ := strings.Cut(setting, "=")
				params[name] = value
			}
			word.Reset()
		}
	}
	return params
}

// Get returns a setting, or fallback if it is absent or empty.
func (p Params) Get(name, fallback string) string { return cmp.Or(p[name], fallback) }
