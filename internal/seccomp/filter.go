// Package seccomp builds and installs system call filters. See https://man7.org/linux/man-pages/man2/seccomp.2.html.
package seccomp

import (
	"errors"
	"fmt"
	"runtime"
	"slices"

	"golang.org/x/net/bpf"
	"golang.org/x/sys/unix"
)

// Syscall is the first two fields of struct seccomp_data. A number means nothing without its AUDIT_ARCH value,
// because a process may use the calling convention of another ABI, such as i386's int 0x80 on x86-64.
type Syscall struct{ Number, Arch uint32 }

// Native returns the number of the same call in this program's ABI. Compat says that it was made in another one,
// whose structures may have another layout.
func (s Syscall) Native() (number uint32, compat bool) {
	for number, others := range compatCalls {
		if slices.Contains(others, s) {
			return number, true
		}
	}
	return s.Number, s.Arch != auditArchs[0]
}

// Test is a condition on the low half of a call's argument.
type Test struct {
	Argument    int
	Mask, Value uint32
}

// Rule gives the action for a system call that meets all the tests, in every ABI of this architecture.
type Rule struct {
	// Number is the call's native number.
	Number uint32
	Tests  []Test
	// Action is a SECCOMP_RET value.
	Action uint32
	// NativeOnly lets the same call in another ABI pass.
	NativeOnly bool
}

// assemble returns a filter that applies the first rule that fits a call, and allows a call that none fits. It
// kills a process that makes a call under an AUDIT_ARCH value that it does not know.
func assemble(rules []Rule) ([]bpf.RawInstruction, error) {
	if len(auditArchs) == 0 {
		return nil, errors.New("the system calls of " + runtime.GOARCH + " are unknown")
	}
	// These are offsets in struct seccomp_data. On a little-endian machine an argument starts with its low half.
	const number, arch, arguments = 0, 4, 16
	load := func(offset int) bpf.Instruction { return bpf.LoadAbsolute{Off: uint32(offset), Size: 4} }

	program := []bpf.Instruction{load(arch)}
	for i, known := range auditArchs {
		program = append(program, bpf.JumpIf{Val: known, SkipTrue: uint8(len(auditArchs) - i)})
	}
	program = append(program, bpf.RetConstant{Val: unix.SECCOMP_RET_KILL_PROCESS})
	for _, rule := range rules {
		others, listed := compatCalls[rule.Number]
		if rule.NativeOnly {
			others = nil
		} else if !listed {
			return nil, fmt.Errorf("system call %d is missing from compatCalls, so another ABI would get past its rule", rule.Number)
		}
		for _, call := range append([]Syscall{{rule.Number, auditArchs[0]}}, others...) {
			// The block grows from its end, so that each mismatch can skip the rest of it.
			block := []bpf.Instruction{bpf.RetConstant{Val: rule.Action}}
			require := func(value uint32, operand ...bpf.Instruction) {
				block = append(append(operand, bpf.JumpIf{Cond: bpf.JumpNotEqual, Val: value, SkipTrue: uint8(len(block))}), block...)
			}
			for _, test := range rule.Tests {
				require(test.Value, load(arguments+8*test.Argument), bpf.ALUOpConstant{Op: bpf.ALUOpAnd, Val: test.Mask})
			}
			require(call.Arch, load(arch))
			require(call.Number, load(number))
			program = append(program, block...)
		}
	}
	return bpf.Assemble(append(program, bpf.RetConstant{Val: unix.SECCOMP_RET_ALLOW}))
}
