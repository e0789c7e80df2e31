package auditprobe

import "golang.org/x/sys/unix"

const sysOpen = unix.SYS_OPEN

// These are where struct pthread has the thread's ID.
const glibcTID, muslTID = 0x2d0, 0x30

func codeAddress(word uint64) uint64 { return word }

func stackPointer(registers *unix.PtraceRegs) uint64 { return registers.Rsp }

// followsCall tells a return address from a pointer to a function, by the seven bytes before it: they end in
// CALL r/m64 (FF /2) or CALL rel32 (E8).
func followsCall(code []byte) bool {
	if len(code) < 7 {
		return false
	}
	for _, length := range []int{2, 3, 4, 6, 7} {
		if at := 7 - length; code[at] == 0xff && code[at+1]&0x38 == 0x10 {
			return true
		}
	}
	return code[2] == 0xe8
}
