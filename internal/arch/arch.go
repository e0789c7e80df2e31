// Package arch names the CPU architectures that clonecheck judges.
package arch

import (
	"cmp"
	"debug/elf"
	"runtime"
)

// The architectures, as Go and Debian name them.
const (
	AMD64 = "amd64"
	ARM64 = "arm64"
)

// OrNative returns name, or this program's architecture in place of an empty one.
func OrNative(name string) string { return cmp.Or(name, runtime.GOARCH) }

// Machine returns what the ELF header of an architecture's programs says.
func Machine(name string) elf.Machine {
	return map[string]elf.Machine{AMD64: elf.EM_X86_64, ARM64: elf.EM_AARCH64}[OrNative(name)]
}

// Title returns an architecture's name for messages.
func Title(name string) string {
	if OrNative(name) == AMD64 {
		return "x86-64"
	}
	return OrNative(name)
}
