package observer

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestAFeatureGoesWithThoseThatNeedIt(t *testing.T) {
	const avx, aes, avx2, bmi1 = 1 << 28, 1 << 25, 1 << 5, 1 << 3
	entries := []cpuidEntry{{Function: 1, EAX: 0x600f10, ECX: avx | aes}, {Function: 7, Flags: 1, EBX: avx2 | bmi1}}
	lesser, err := without(entries, []string{"avx"})
	require.NoError(t, err)
	assert.Equal(t, []cpuidEntry{{Function: 1, EAX: 0x600f10, ECX: aes}, {Function: 7, Flags: 1, EBX: bmi1}}, lesser)
	_, err = without(entries, []string{"avx3"})
	require.ErrorContains(t, err, "unknown CPU feature")
}

// compatCaller makes an ioctl on no file for each line, which gives the ABI and the request, and prints the result.
const compatCaller = `#include <stdio.h>
int main(void) {
	char abi[8];
	for (long request, result; scanf("%7s %ld", abi, &request) == 2; fflush(stdout)) {
		if (abi[0] == 'i')
			asm volatile("int $0x80" : "=a"(result) : "a"(54), "b"(-1), "c"(request), "d"(0) : "r8", "r9", "r10", "r11");
		else
			asm volatile("syscall" : "=a"(result) : "a"(0x40000000 | 514), "D"(-1), "S"(request), "d"(0) : "rcx", "r11");
		printf("%d\n", (int)result);
	}
}`

func TestAKVMCallInA32BitABIFailsTheRecord(t *testing.T) {
	// The observer runs as another user, who cannot enter t.TempDir.
	dir, err := os.MkdirTemp("", "observer")
	require.NoError(t, err)
	defer os.RemoveAll(dir)
	require.NoError(t, os.Chmod(dir, 0o755))
	program := filepath.Join(dir, "caller")
	gcc := exec.CommandContext(t.Context(), "gcc", "-xc", "-o", program, "-")
	gcc.Stdin = strings.NewReader(compatCaller)
	said, err := gcc.CombinedOutput()
	require.NoError(t, err, "%s", said)

	for _, abi := range []string{"i386", "x32"} {
		t.Run(abi, func(t *testing.T) {
			alone := exec.CommandContext(t.Context(), program)
			alone.Stdin = strings.NewReader(fmt.Sprintln(abi, notKVMs))
			usual, err := alone.Output()
			if err != nil {
				t.Skipf("this kernel has no such entry: %v", err)
			}
			b := observe(t, Host{}, program)
			assert.Equal(t, string(usual), b.call(abi, notKVMs)+"\n")
			assert.Empty(t, b.names(), "a 32-bit program that leaves KVM alone does no harm")
			b.call(abi, setRegs)
			_, err = b.Record(t.Context())
			require.ErrorContains(t, err, "KVM_SET_REGS: it was made in a 32-bit ABI")
		})
	}
}
