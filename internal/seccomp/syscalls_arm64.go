package seccomp

import "golang.org/x/sys/unix"

// auditArchs lists every AUDIT_ARCH value that the kernel can give a call, with the native one first.
var auditArchs = []uint32{unix.AUDIT_ARCH_AARCH64, unix.AUDIT_ARCH_ARM}

// SysOpen stands for open(2), which only the 32-bit ABI has. No native call has this number.
const SysOpen = 1024

func arm(number uint32) Syscall { return Syscall{number, unix.AUDIT_ARCH_ARM} }

// compatCalls gives, for each call that a rule may name, the calls that do the same in the 32-bit ABI. See
// https://github.com/torvalds/linux/blob/master/arch/arm64/tools/syscall_32.tbl.
var compatCalls = map[uint32][]Syscall{
	unix.SYS_CLOCK_SETTIME: {arm(262), arm(404)}, // and clock_settime64
	unix.SYS_GETRANDOM:     {arm(384)},
	unix.SYS_IOCTL:         {arm(54)},
	unix.SYS_MMAP:          {arm(192)}, // mmap2
	unix.SYS_MOUNT:         {arm(21)},
	SysOpen:                {arm(5)},
	unix.SYS_OPENAT:        {arm(322)},
	unix.SYS_OPENAT2:       {arm(437)},
	unix.SYS_PRCTL:         {arm(172)},
	unix.SYS_READ:          {arm(3)},
	unix.SYS_SECCOMP:       {arm(383)},
	unix.SYS_SETHOSTNAME:   {arm(74)},
	unix.SYS_SETTIMEOFDAY:  {arm(79)},
	unix.SYS_UNAME:         {arm(122)},
}
