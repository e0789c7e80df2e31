package repair

import (
	"bytes"
	"debug/elf"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"strings"
)

// whyUnfit returns what is wrong with the file of a hook that has failed, or "". execve(2) gives ENOENT for a missing
// interpreter and ENOEXEC for a byte order mark, and neither names its cause.
func whyUnfit(path string) string {
	file, err := os.Open(path)
	if err != nil {
		if target, linkErr := os.Readlink(path); linkErr == nil && errors.Is(err, fs.ErrNotExist) {
			return fmt.Sprintf("it is a link to %s, which does not exist", target)
		}
		return ""
	}
	defer file.Close()
	if info, err := file.Stat(); err != nil || info.IsDir() {
		return "it is not a file"
	} else if info.Mode()&0o111 == 0 {
		return "it is not executable: run chmod +x on it"
	}
	// Linux reads this much of a script: BINPRM_BUF_SIZE.
	start, _ := io.ReadAll(io.LimitReader(file, 256))
	interpreter, flaw := readShebang(start)
	if bytes.HasPrefix(start, []byte(elf.ELFMAG)) {
		interpreter, flaw = loaderOf(file), ""
	}
	if _, err := os.Stat(interpreter); interpreter != "" && errors.Is(err, fs.ErrNotExist) {
		return fmt.Sprintf("its interpreter %q does not exist in this guest", interpreter)
	}
	return flaw
}

// readShebang returns a script's interpreter, or else what keeps Linux from finding it.
func readShebang(start []byte) (interpreter, flaw string) {
	line, _, _ := strings.Cut(string(start), "\n")
	command, isScript := strings.CutPrefix(line, "#!")
	words := strings.FieldsFunc(command, func(r rune) bool { return r == ' ' || r == '\t' })
	switch {
	case strings.HasPrefix(line, "\xef\xbb\xbf") || strings.HasPrefix(line, "\xff\xfe") || strings.HasPrefix(line, "\xfe\xff"):
		return "", "it starts with a byte order mark: save it as UTF-8 without one"
	case !isScript || len(words) == 0:
		return "", "its first line names no interpreter: start it with a line such as #!/bin/sh"
	case strings.Contains(line, "\r"):
		return "", "its line ends are CRLF or CR: save it with LF"
	}
	return words[0], ""
}

// loaderOf returns a program's PT_INTERP, or "".
func loaderOf(file io.ReaderAt) string {
	program, err := elf.NewFile(file)
	if err != nil {
		return ""
	}
	for _, segment := range program.Progs {
		if segment.Type == elf.PT_INTERP {
			name, _ := io.ReadAll(io.LimitReader(segment.Open(), 4096))
			return strings.TrimRight(string(name), "\x00")
		}
	}
	return ""
}
