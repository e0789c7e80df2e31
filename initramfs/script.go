package initramfs

import (
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

// Linux reads this much of a script's first line, and follows this many scripts in a row.
const (
	firstLineBytes = 256
	maxScriptDepth = 5
)

// Interpreter is a program that a script needs in order to start.
type Interpreter struct {
	// Name is as the script has it: a path, or a word that env looks up in PATH.
	Name string
	// Path is its file on this host.
	Path string
}

// Interpreters returns the programs that start a script: the one in its first line, the one that this names
// if it is env, and theirs in turn. Find gives the file for a name without a slash. A program that is not
// a script has none.
func Interpreters(script string, find func(name string) (string, error)) ([]Interpreter, error) {
	return interpreters(script, find, 0)
}

func interpreters(script string, find func(string) (string, error), depth int) ([]Interpreter, error) {
	file, err := os.Open(script)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	start, err := io.ReadAll(io.LimitReader(file, firstLineBytes))
	if err != nil {
		return nil, err
	}
	var all []Interpreter
	for _, name := range interpreterNames(string(start)) {
		if depth == maxScriptDepth {
			return nil, fmt.Errorf("the interpreters of %s form a loop", script)
		}
		path := name
		if !strings.Contains(name, "/") {
			path, err = find(name)
		}
		var theirs []Interpreter
		if err == nil {
			theirs, err = interpreters(path, find, depth+1)
		}
		if err != nil {
			return nil, fmt.Errorf("%s needs the interpreter %q: %w", script, name, err)
		}
		all = append(append(all, Interpreter{name, path}), theirs...)
	}
	return all, nil
}

// interpreterNames returns what a file that starts so runs: a program, and the one that it names if it is env.
func interpreterNames(start string) []string {
	line, _, _ := strings.Cut(start, "\n")
	command, isScript := strings.CutPrefix(line, "#!")
	words := strings.Fields(command)
	if !isScript || len(words) == 0 {
		return nil
	}
	for i := 1; i < len(words) && filepath.Base(words[0]) == "env"; i++ {
		switch word := strings.TrimPrefix(words[i], "-S"); {
		case slices.Contains([]string{"-u", "--unset", "-C", "--chdir"}, word):
			i++ // The option's value.
		case word != "" && word[0] != '-' && !strings.Contains(word, "="):
			return []string{words[0], word}
		}
	}
	return words[:1]
}
