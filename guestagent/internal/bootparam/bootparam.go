// Package bootparam reads the clonecheck.* settings on the kernel command line.
package bootparam

import (
	"os"
	"strings"
)

// Params maps a setting's name, without "clonecheck.", to its value.
type Params map[string]string

// Read returns the running kernel's settings.
func Read() (Params, error) {
	line, err := os.ReadFile("/proc/cmdline")
	return Parse(string(line)), err
}

// Parse returns the settings in a command line. As in the kernel, the last of a name wins.
func Parse(line string) Params {
	params := Params{}
	for word := range strings.FieldsSeq(line) {
		if setting, ours := strings.CutPrefix(word, "clonecheck."); ours {
			name, value, _ := strings.Cut(setting, "=")
			params[name] = value
		}
	}
	return params
}

// Get returns a setting, or fallback if it is absent or empty.
func (p Params) Get(name, fallback string) string {
	if value := p[name]; value != "" {
		return value
	}
	return fallback
}
