package sshd

import (
	"os"
	"path/filepath"
	"strings"
)

const configDir = "/etc/ssh"

// settings is what sshd_config(5) and the options of sshd(8) say about host keys.
type settings struct {
	keys, includes []string
	certified      bool
}

// addLine takes a line of the configuration, or the value of -o.
func (s *settings) addLine(line string) {
	line = strings.TrimSpace(line)
	end := strings.IndexAny(line, " \t=")
	if end < 0 {
		return
	}
	values := splitValues(strings.TrimLeft(line[end:], " \t="))
	switch strings.ToLower(line[:end]) {
	case "hostkey":
		s.keys = append(s.keys, values[:min(1, len(values))]...)
	case "include":
		s.includes = append(s.includes, values...)
	case "hostcertificate":
		s.certified = true
	}
}

// splitValues keeps what is in double quotes together, and stops at a comment.
func splitValues(text string) (values []string) {
	for text = strings.TrimLeft(text, " \t"); text != "" && text[0] != '#'; text = strings.TrimLeft(text, " \t") {
		var value string
		if quoted, ok := strings.CutPrefix(text, `"`); ok {
			value, text, _ = strings.Cut(quoted, `"`)
		} else {
			end := strings.IndexAny(text+" ", " \t")
			value, text = text[:end], text[end:]
		}
		values = append(values, value)
	}
	return values
}

// addOptions takes the words of a command line, and the working directory of its process.
func (s *settings) addOptions(dir string, words []string) {
	for i, word := range words {
		// The options without a value may come first in a word, as in -De.
		option := strings.TrimLeft(strings.TrimPrefix(word, "-"), "46Ddeq")
		if !strings.HasPrefix(word, "-") || option == "" {
			continue
		}
		value := option[1:]
		if value == "" && i+1 < len(words) {
			value = words[i+1]
		}
		if (option[0] == 'f' || option[0] == 'h') && dir != "" && !filepath.IsAbs(value) {
			value = filepath.Join(dir, value)
		}
		switch option[0] {
		case 'f':
			s.includes = append(s.includes, value)
		case 'h':
			s.keys = append(s.keys, value)
		case 'c':
			s.certified = true
		case 'o':
			s.addLine(value)
		}
	}
}

// readIncludes reads each file once. What sshd could not read has given it no key.
func (s *settings) readIncludes(dir string) {
	seen := map[string]bool{}
	for i := 0; i < len(s.includes); i++ {
		pattern := s.includes[i]
		if !filepath.IsAbs(pattern) {
			pattern = filepath.Join(dir, pattern)
		}
		files, _ := filepath.Glob(pattern)
		for _, file := range files {
			if info, err := os.Stat(file); err != nil || !info.Mode().IsRegular() || seen[file] {
				continue
			}
			seen[file] = true
			text, _ := os.ReadFile(file)
			for line := range strings.Lines(string(text)) {
				s.addLine(line)
			}
		}
	}
}
