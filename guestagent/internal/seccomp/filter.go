package seccomp

import "golang.org/x/sys/unix"

// Test is a condition on the low half of a call's argument.
type Test struct {
	Argument    int
	Mask, Value uint32
}

// Rule gives the action for a system call that meets all the tests.
type Rule struct {
	Number uint32
	Tests  []Test
	// Action is a SECCOMP_RET value.
	Action uint32
}

// Notify returns a rule that stops a call for the listener.
func Notify(number uint32, tests ...Test) Rule {
	return Rule{number, tests, unix.SECCOMP_RET_USER_NOTIF}
}

// Filter applies the first rule that fits a call of x86-64, and allows every other call.
func Filter(rules ...Rule) []unix.SockFilter {
	const numberOffset, architectureOffset, argumentsOffset = 0, 4, 16
	load := func(offset uint32) unix.SockFilter {
		return unix.SockFilter{Code: unix.BPF_LD | unix.BPF_W | unix.BPF_ABS, K: offset}
	}
	skipUnless := func(value uint32, skip int) unix.SockFilter {
		return unix.SockFilter{Code: unix.BPF_JMP | unix.BPF_JEQ | unix.BPF_K, K: value, Jf: uint8(skip)}
	}
	end := func(action uint32) unix.SockFilter {
		return unix.SockFilter{Code: unix.BPF_RET | unix.BPF_K, K: action}
	}

	native := unix.SockFilter{Code: unix.BPF_JMP | unix.BPF_JEQ | unix.BPF_K, K: unix.AUDIT_ARCH_X86_64, Jt: 1}
	filter := []unix.SockFilter{load(architectureOffset), native, end(unix.SECCOMP_RET_ALLOW)}
	for _, rule := range rules {
		const perTest = 3
		filter = append(filter, load(numberOffset), skipUnless(rule.Number, perTest*len(rule.Tests)+1))
		for i, test := range rule.Tests {
			filter = append(filter,
				load(uint32(argumentsOffset+8*test.Argument)),
				unix.SockFilter{Code: unix.BPF_ALU | unix.BPF_AND | unix.BPF_K, K: test.Mask},
				skipUnless(test.Value, perTest*(len(rule.Tests)-1-i)+1))
		}
		filter = append(filter, end(rule.Action))
	}
	return append(filter, end(unix.SECCOMP_RET_ALLOW))
}
