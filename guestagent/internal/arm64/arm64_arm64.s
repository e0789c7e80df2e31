#include "go_asm.h"
#include "textflag.h"

// Go's assembler has neither SVE nor pointer authentication.

// These are LDR and STR of a Z or a P register, at [X2, #slot, MUL VL].
#define LDRZ 0x85804000
#define STRZ 0xe5804000
#define LDRP 0x85800000
#define STRP 0xe5800000
#define MOVE(op, register, slot) WORD $(op | (((slot)>>3)<<16) | (((slot)&7)<<10) | (2<<5) | (register))
#define MOVE4(op, n) MOVE(op, n, n); MOVE(op, n+1, n+1); MOVE(op, n+2, n+2); MOVE(op, n+3, n+3)
#define MOVE16(op, n) MOVE4(op, n); MOVE4(op, n+4); MOVE4(op, n+8); MOVE4(op, n+12)
#define WRFFR_P0 WORD $0x25289000
#define RDFFR_P0 WORD $0x2519f000

// These sign X1 with the modifier X0. A signature may have only 7 bits, so SIGN chains four.
#define PACIA 0xdac10001
#define PACIB 0xdac10401
#define PACDA 0xdac10801
#define PACDB 0xdac10c01
#define PACGA 0x9ac03021
#define ROUND(op) MOVD $0x1000, R1; WORD $op; EOR R0@>16, R1, R0
#define SIGN(op, at) \
	MOVD	ZR, R0; ROUND(op); ROUND(op); ROUND(op); ROUND(op); \
	MOVD	(Holding_Signed+at)(R3), R1; \
	EOR	R1, R0; \
	MOVD	(Holding_Differs+at)(R3), R1; \
	ORR	R1, R0; \
	MOVD	R0, (Holding_Differs+at)(R3)

TEXT ·Counter(SB), NOSPLIT, $0-8
	ISB	$15
	MRS	CNTVCT_EL0, R0
	MOVD	R0, ret+0(FP)
	RET

TEXT ·Load32(SB), NOSPLIT, $0-12
	MOVD	register+0(FP), R0
	MOVWU	(R0), R1
	MOVW	R1, ret+8(FP)
	RET

TEXT ·Store32(SB), NOSPLIT, $0-12
	MOVD	register+0(FP), R0
	MOVWU	value+8(FP), R1
	MOVW	R1, (R0)
	RET

GLOBL touched<>(SB), NOPTR, $(8*const_Targets)

TEXT ·Touch(SB), NOSPLIT, $0-16
	MOVD	$touched<>(SB), R1
	ADR	first, R0
first:
	NOOP; NOOP; NOOP; NOOP; NOOP; NOOP; NOOP; NOOP
	MOVD	ZR, 0(R1); MOVD ZR, 8(R1); MOVD ZR, 16(R1); MOVD ZR, 24(R1)
	MOVD	ZR, 32(R1); MOVD ZR, 40(R1); MOVD ZR, 48(R1); MOVD ZR, 56(R1)
	MOVD	R0, code+0(FP)
	MOVD	R1, data+8(FP)
	RET

// The three subroutines take the Holding in R3 and a State in R1, and change only R0 to R2 besides.

TEXT sign<>(SB), NOSPLIT|NOFRAME, $0
	SIGN(PACIA, 0)
	SIGN(PACIB, 8)
	SIGN(PACDA, 16)
	SIGN(PACDB, 24)
	SIGN(PACGA, 32)
	RET

TEXT load<>(SB), NOSPLIT|NOFRAME, $0
	LDP	0(R1), (R4, R5)
	LDP	16(R1), (R6, R7)
	LDP	32(R1), (R10, R11)
	LDP	48(R1), (R12, R13)
	LDP	64(R1), (R14, R15)
	LDP	80(R1), (R19, R20)
	LDP	96(R1), (R21, R22)
	LDP	112(R1), (R23, R24)
	LDP	128(R1), (R25, R26)
	MOVD	State_FPCR(R1), R0
	MSR	R0, FPCR
	MOVD	State_FPSR(R1), R0
	MSR	R0, FPSR
	MOVD	State_TPIDR(R1), R0
	MSR	R0, TPIDR_EL0
	ADD	$State_Vectors, R1, R2
	MOVD	Holding_SVE(R3), R0
	CBNZ	R0, sve
	VLD1.P	64(R2), [V0.B16, V1.B16, V2.B16, V3.B16]
	VLD1.P	64(R2), [V4.B16, V5.B16, V6.B16, V7.B16]
	VLD1.P	64(R2), [V8.B16, V9.B16, V10.B16, V11.B16]
	VLD1.P	64(R2), [V12.B16, V13.B16, V14.B16, V15.B16]
	VLD1.P	64(R2), [V16.B16, V17.B16, V18.B16, V19.B16]
	VLD1.P	64(R2), [V20.B16, V21.B16, V22.B16, V23.B16]
	VLD1.P	64(R2), [V24.B16, V25.B16, V26.B16, V27.B16]
	VLD1.P	64(R2), [V28.B16, V29.B16, V30.B16, V31.B16]
	RET
sve:
	MOVE16(LDRZ, 0)
	MOVE16(LDRZ, 16)
	ADD	$State_Predicates, R1, R2
	MOVE(LDRP, 0, 16)
	WRFFR_P0
	MOVE16(LDRP, 0)
	RET

TEXT store<>(SB), NOSPLIT|NOFRAME, $0
	STP	(R4, R5), 0(R1)
	STP	(R6, R7), 16(R1)
	STP	(R10, R11), 32(R1)
	STP	(R12, R13), 48(R1)
	STP	(R14, R15), 64(R1)
	STP	(R19, R20), 80(R1)
	STP	(R21, R22), 96(R1)
	STP	(R23, R24), 112(R1)
	STP	(R25, R26), 128(R1)
	MRS	FPCR, R0
	MOVD	R0, State_FPCR(R1)
	MRS	FPSR, R0
	MOVD	R0, State_FPSR(R1)
	MRS	TPIDR_EL0, R0
	MOVD	R0, State_TPIDR(R1)
	ADD	$State_Vectors, R1, R2
	MOVD	Holding_SVE(R3), R0
	CBNZ	R0, sve
	VST1.P	[V0.B16, V1.B16, V2.B16, V3.B16], 64(R2)
	VST1.P	[V4.B16, V5.B16, V6.B16, V7.B16], 64(R2)
	VST1.P	[V8.B16, V9.B16, V10.B16, V11.B16], 64(R2)
	VST1.P	[V12.B16, V13.B16, V14.B16, V15.B16], 64(R2)
	VST1.P	[V16.B16, V17.B16, V18.B16, V19.B16], 64(R2)
	VST1.P	[V20.B16, V21.B16, V22.B16, V23.B16], 64(R2)
	VST1.P	[V24.B16, V25.B16, V26.B16, V27.B16], 64(R2)
	VST1.P	[V28.B16, V29.B16, V30.B16, V31.B16], 64(R2)
	RET
sve:
	MOVE16(STRZ, 0)
	MOVE16(STRZ, 16)
	ADD	$State_Predicates, R1, R2
	MOVE16(STRP, 0)
	RDFFR_P0
	MOVE(STRP, 0, 16)
	MOVE(LDRP, 0, 0)
	RET

TEXT ·Sign(SB), NOSPLIT|NOFRAME, $0-8
	MOVD	h+0(FP), R3
	JMP	sign<>(SB)

TEXT ·Hold(SB), NOSPLIT, $24-8
	MOVD	h+0(FP), R3
	MRS	FPCR, R0
	MOVD	R0, fpcr-8(SP)
	MRS	TPIDR_EL0, R0
	MOVD	R0, tpidr-16(SP)
	MOVD	Holding_Pattern(R3), R1
	CALL	load<>(SB)
	MOVD	Holding_Taken(R3), R1
	CALL	store<>(SB)
	ADD	$Holding_Ready, R3, R1
	MOVW	$1, R0
	STLRW	R0, (R1)
	MOVD	Holding_SleepFD(R3), R0
	TBNZ	$63, R0, spin
	MOVD	$byte-24(SP), R1
	MOVD	$1, R2
	MOVD	$63, R8 // read
	SVC
	JMP	done
spin:
	MOVD	Holding_PAuth(R3), R0
	CBZ	R0, look
	CALL	sign<>(SB)
look:
	MOVWU	Holding_Stop(R3), R0
	CBZ	R0, spin
done:
	MOVD	Holding_Stored(R3), R1
	CALL	store<>(SB)
	MOVD	fpcr-8(SP), R0
	MSR	R0, FPCR
	MOVD	tpidr-16(SP), R0
	MSR	R0, TPIDR_EL0
	RET

// func Load8(register *byte) uint32
TEXT ·Load8(SB), NOSPLIT, $0-12
	MOVD  register+0(FP), R0
	MOVBU (R0), R1
	MOVW  R1, ret+8(FP)
	RET

// func Store8(register *byte, value uint32)
TEXT ·Store8(SB), NOSPLIT, $0-12
	MOVD  register+0(FP), R0
	MOVWU value+8(FP), R1
	MOVB  R1, (R0)
	RET
