#include "go_asm.h"
#include "textflag.h"

#define SYS_READ 0
#define SYS_WRITE 1
#define SYS_PREAD 17
#define SYS_GETRUSAGE 98
#define RUSAGE_THREAD 1

// Leaves the thread's voluntary and involuntary context switches in AX, and h in DI.
#define SWITCHES \
	MOVQ h+0(FP), SI; \
	ADDQ $Holding_Usage, SI; \
	MOVL $RUSAGE_THREAD, DI; \
	MOVL $SYS_GETRUSAGE, AX; \
	SYSCALL; \
	MOVQ h+0(FP), DI; \
	MOVQ (Holding_Usage+128)(DI), AX; \
	ADDQ (Holding_Usage+136)(DI), AX

#define COMPONENTS \
	MOVL Holding_Components(DI), AX; \
	MOVL (Holding_Components+4)(DI), DX

TEXT ·CPUID(SB), NOSPLIT, $0-24
	MOVL leaf+0(FP), AX
	MOVL subleaf+4(FP), CX
	CPUID
	MOVL AX, eax+8(FP)
	MOVL BX, ebx+12(FP)
	MOVL CX, ecx+16(FP)
	MOVL DX, edx+20(FP)
	RET

TEXT ·XCR0(SB), NOSPLIT, $0-8
	XORL CX, CX
	XGETBV
	SHLQ $32, DX
	ORQ  DX, AX
	MOVQ AX, ret+0(FP)
	RET

TEXT ·TSC(SB), NOSPLIT, $0-8
	MFENCE
	LFENCE
	RDTSC
	SHLQ $32, DX
	ORQ  DX, AX
	MOVQ AX, ret+0(FP)
	RET

TEXT ·Load32(SB), NOSPLIT, $0-12
	MOVQ register+0(FP), SI
	MOVL (SI), AX
	MOVL AX, ret+8(FP)
	RET

TEXT ·Store32(SB), NOSPLIT, $0-12
	MOVQ register+0(FP), DI
	MOVL value+8(FP), AX
	MOVL AX, (DI)
	RET

// The frame makes the assembler save BP, and holds a count of switches that is not yet known to be early.
TEXT ·Hold(SB), NOSPLIT, $8-8
	MOVQ h+0(FP), DI
	COMPONENTS
	MOVQ Holding_Own(DI), SI
	XSAVE64 (SI)
	MOVQ Holding_Pattern(DI), SI
	XRSTOR64 (SI)
	MOVQ Holding_Taken(DI), SI
	XSAVE64 (SI)
	MOVQ (Holding_General+0)(DI), BX
	MOVQ (Holding_General+8)(DI), BP
	MOVQ (Holding_General+16)(DI), R8
	MOVQ (Holding_General+24)(DI), R9
	MOVQ (Holding_General+32)(DI), R12
	MOVQ (Holding_General+40)(DI), R13
	MOVQ (Holding_General+48)(DI), R15
	SWITCHES
	MOVQ AX, Holding_SwitchesBefore(DI)

	MOVQ Holding_Pending(DI), SI
	LOCK
	DECL (SI)
	JNZ  wait
	MOVQ Holding_Marker(DI), SI
	MOVQ Holding_MarkerLen(DI), DX
	MOVQ Holding_MarkerFD(DI), DI
	MOVL $SYS_WRITE, AX
	SYSCALL
	MOVQ h+0(FP), DI

wait:
	CMPQ Holding_SleepFD(DI), $0
	JLT  spin
	LEAQ Holding_Usage(DI), SI
	MOVL $1, DX
	MOVQ Holding_SleepFD(DI), DI
	MOVL $SYS_READ, AX
	SYSCALL
	JMP  store

spin:
	SWITCHES
	MOVQ AX, 0(SP)
	CMPQ Holding_WatchFD(DI), $0
	JLT  compare
	MOVQ Holding_Watch(DI), SI
	MOVL $8, DX
	MOVQ Holding_WatchOffset(DI), R10
	MOVQ Holding_WatchFD(DI), DI
	MOVL $SYS_PREAD, AX
	SYSCALL
	MOVQ h+0(FP), DI

compare:
	MOVQ Holding_Watch(DI), SI
	TESTQ SI, SI
	JZ   timed
	MOVQ (SI), AX
	CMPQ AX, Holding_Old(DI)
	JNE  store
	JMP  unchanged

timed:
	RDTSC
	SHLQ $32, DX
	ORQ  DX, AX
	SUBQ Holding_Old(DI), AX
	CMPQ AX, Holding_Ticks(DI)
	JHI  store

unchanged:
	MOVQ 0(SP), AX
	MOVQ AX, Holding_SwitchesBefore(DI)

	// Most of the time passes here, in user mode, where the general registers hold the pattern too.
	MOVL $200000, CX

delay:
	DECL CX
	JNZ  delay
	JMP  spin

store:
	SWITCHES
	MOVQ AX, Holding_SwitchesAfter(DI)
	MOVQ BX, (Holding_General+0)(DI)
	MOVQ BP, (Holding_General+8)(DI)
	MOVQ R8, (Holding_General+16)(DI)
	MOVQ R9, (Holding_General+24)(DI)
	MOVQ R12, (Holding_General+32)(DI)
	MOVQ R13, (Holding_General+40)(DI)
	MOVQ R15, (Holding_General+48)(DI)
	COMPONENTS
	MOVQ Holding_Stored(DI), SI
	XSAVE64 (SI)
	MOVQ Holding_Own(DI), SI
	XRSTOR64 (SI)
	RET
