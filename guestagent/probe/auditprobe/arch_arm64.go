package auditprobe

import (
	"encoding/binary"

	"golang.org/x/sys/unix"

	"github.com/clonecheck/clonecheck/internal/seccomp"
)

const sysOpen = seccomp.SysOpen

// These are where struct pthread has the thread's ID.
const glibcTID, muslTID = 0xd0, 0x20

// codeAddress drops the signature that pointer authentication puts above a return address's 48 bits.
func codeAddress(word uint64) uint64 { return word & (1<<48 - 1) }

func stackPointer(registers *unix.PtraceRegs) uint64 { return registers.Sp }

// followsCall tells a return address from a pointer to a function, by the seven bytes before it: they end in BL, or in
// BLR with or without authentication.
func followsCall(code []byte) bool {
	if len(code) < 7 {
		return false
	}
	last := binary.LittleEndian.Uint32(code[3:])
	return last&0xfc000000 == 0x94000000 || last&0xfefff000 == 0xd63f0000
}
