package seccomp

import (
	"encoding/binary"
	"fmt"
	"os/exec"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/net/bpf"
	"golang.org/x/sys/unix"
)

const (
	allow, notify = unix.SECCOMP_RET_ALLOW, unix.SECCOMP_RET_USER_NOTIF
	deny          = unix.SECCOMP_RET_ERRNO | 1
)

func native(number uint32) Syscall { return Syscall{number, unix.AUDIT_ARCH_X86_64} }

// run returns the filter's action for a call.
func run(t *testing.T, rules []Rule, call Syscall, arguments ...uint32) int {
	raw, err := assemble(rules)
	require.NoError(t, err)
	program, _ := bpf.Disassemble(raw)
	machine, err := bpf.NewVM(program)
	require.NoError(t, err)
	// This machine reads packets, whose words are big-endian.
	data := make([]byte, 64)
	binary.BigEndian.PutUint32(data, call.Number)
	binary.BigEndian.PutUint32(data[4:], call.Arch)
	for i, argument := range arguments {
		binary.BigEndian.PutUint32(data[16+8*i:], argument)
	}
	action, err := machine.Run(data)
	require.NoError(t, err)
	return action
}

func TestTheFirstRuleThatFitsAppliesInEveryABI(t *testing.T) {
	rules := []Rule{
		{Number: unix.SYS_IOCTL, Tests: []Test{{0, 0xf0, 0x10}, {2, 1, 1}}, Action: notify},
		{Number: unix.SYS_IOCTL, Tests: []Test{{0, 0xff, 0x11}}, Action: deny},
		{Number: unix.SYS_GETRANDOM, Action: notify},
	}
	for _, ioctl := range []Syscall{native(unix.SYS_IOCTL), i386(54), x32(514)} {
		assert.Equal(t, notify, run(t, rules, ioctl, 0x11, 0, 3), ioctl)
		assert.Equal(t, deny, run(t, rules, ioctl, 0x11, 0, 2), ioctl)
		assert.Equal(t, allow, run(t, rules, ioctl, 0x21, 0, 3), ioctl)
		number, compat := ioctl.Native()
		assert.EqualValues(t, unix.SYS_IOCTL, number)
		assert.Equal(t, ioctl != native(unix.SYS_IOCTL), compat)
	}
	assert.Equal(t, notify, run(t, rules, native(unix.SYS_GETRANDOM)))
	for _, other := range []Syscall{native(54), i386(unix.SYS_IOCTL), i386(unix.SYS_GETRANDOM), x32(1)} {
		assert.Equal(t, allow, run(t, rules, other, 0x11, 0, 3), other)
	}
}

func TestAnUnknownAuditArchitectureIsKilled(t *testing.T) {
	assert.Equal(t, unix.SECCOMP_RET_KILL_PROCESS, run(t, nil, Syscall{0, unix.AUDIT_ARCH_AARCH64}))
}

func TestARuleThatAnotherABICouldEvadeIsRefused(t *testing.T) {
	_, err := Install([]Rule{{Number: unix.SYS_GETPID, Action: allow}}, 0)
	require.ErrorContains(t, err, "compatCalls")
}

func TestInstallFailsOnAnUnknownArchitecture(t *testing.T) {
	defer func(known []uint32) { auditArchs = known }(auditArchs)
	auditArchs = nil
	_, err := Install(nil, 0)
	require.ErrorContains(t, err, "are unknown")
}

func TestCompatCallsMatchTheKernelsHeaders(t *testing.T) {
	// names maps the numbers in a header to the names of their calls.
	names := func(header string) map[uint32]string {
		gcc := exec.CommandContext(t.Context(), "gcc", "-E", "-dM", "-include", header, "-")
		macros, err := gcc.Output()
		require.NoError(t, err)
		found := map[uint32]string{}
		for line := range strings.Lines(strings.ReplaceAll(string(macros), "(__X32_SYSCALL_BIT + ", "")) {
			var name string
			var number uint32
			if _, err := fmt.Sscanf(line, "#define __NR_%s %d", &name, &number); err == nil {
				found[number] = name
			}
		}
		return found
	}
	nativeNames, i386Names, x32Names := names("asm/unistd_64.h"), names("asm/unistd_32.h"), names("asm/unistd_x32.h")
	variants := map[string][]string{
		"clock_settime": {"clock_settime", "clock_settime64"}, "mmap": {"mmap2"},
		"settimeofday": {"settimeofday", "stime"}, "uname": {"uname", "olduname", "oldolduname"},
	}
	for number, others := range compatCalls {
		name := nativeNames[number]
		require.NotEmpty(t, name)
		want := []string{"x32 " + name}
		if variants[name] == nil {
			variants[name] = []string{name}
		}
		for _, variant := range variants[name] {
			want = append(want, "i386 "+variant)
		}
		var got []string
		for _, call := range others {
			if call == i386(call.Number) {
				got = append(got, "i386 "+i386Names[call.Number])
			} else {
				got = append(got, "x32 "+x32Names[call.Number^x32(0).Number])
			}
		}
		assert.Equal(t, want, got)
	}
}
