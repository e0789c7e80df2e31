package initramfs

import (
	"debug/elf"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
)

// hasInterpreter reports whether the program is linked dynamically. A script is not.
func hasInterpreter(hostPath string) (bool, error) {
	file, err := os.Open(hostPath)
	if err != nil {
		return false, err
	}
	defer file.Close()
	start := make([]byte, 2)
	if _, err := file.ReadAt(start, 0); err != nil && !errors.Is(err, io.EOF) {
		return false, err
	}
	if string(start) == "#!" {
		return false, nil
	}
	program, err := elf.NewFile(file)
	if err != nil || program.Machine != elf.EM_X86_64 {
		return false, fmt.Errorf("%s is not a program for x86-64 Linux; build it for linux/amd64", hostPath)
	}
	return slices.ContainsFunc(program.Progs, func(p *elf.Prog) bool { return p.Type == elf.PT_INTERP }), nil
}
