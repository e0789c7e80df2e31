package cli

import (
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

// labPath is the PATH of a program in the lab.
var labPath = []string{"/usr/local/bin", "/usr/bin", "/bin", "/usr/sbin", "/sbin"}

// carry adds the value of --lab-carry to what the target takes into the lab, and each script's interpreter.
func (t *target) carry(list string) error {
	for _, name := range strings.FieldsFunc(list, func(r rune) bool { return r == ',' }) {
		if program, err := findProgram(name); err == nil {
			t.programs = append(t.programs, program)
		} else if _, err := os.Stat(name); err == nil {
			t.files = append(t.files, name)
		} else {
			return fmt.Errorf("--lab-carry takes programs, files and folders: %w", err)
		}
	}
	// An interpreter may itself be a script.
	for i := 0; i < len(t.programs); i++ {
		needed, err := interpreters(t.programs[i])
		if err != nil {
			return err
		}
		for _, program := range needed {
			if !slices.Contains(t.programs, program) {
				t.programs = append(t.programs, program)
			}
		}
	}
	return nil
}

// interpreters returns the programs that the first line of a script starts.
func interpreters(script string) ([]string, error) {
	file, err := os.Open(script)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	const linuxReads = 256
	start, err := io.ReadAll(io.LimitReader(file, linuxReads))
	line, _, _ := strings.Cut(string(start), "\n")
	line, isScript := strings.CutPrefix(line, "#!")
	words := strings.Fields(line)
	if err != nil || !isScript || len(words) == 0 {
		return nil, err
	}
	command := slices.IndexFunc(words[1:], func(word string) bool { return word[0] != '-' && !strings.Contains(word, "=") })
	if filepath.Base(words[0]) != "env" || command < 0 {
		return words[:1], nil
	}
	name := words[1+command]
	if filepath.IsAbs(name) {
		return []string{words[0], name}, nil
	}
	for _, dir := range labPath {
		if program, err := findProgram(filepath.Join(dir, name)); err == nil {
			return []string{words[0], program}, nil
		}
	}
	return nil, fmt.Errorf("%s needs %s, which is not in the lab's PATH (%s); put its full path in the script's first line",
		script, name, strings.Join(labPath, ":"))
}
