//go:build !amd64

package seccomp

// Without these, Install fails.
var (
	auditArchs  []uint32
	compatCalls map[uint32][]Syscall
)
