#include "textflag.h"

// func transfer(direction uint32, buffer []byte) int
TEXT ·transfer(SB), NOSPLIT, $0-40
	MOVL $0x4c616200, AX
	MOVL direction+0(FP), CX
	MOVQ buffer_base+8(FP), SI
	MOVQ buffer_len+16(FP), DI
	CPUID
	MOVQ AX, ret+32(FP)
	RET
