package seccomp

import "golang.org/x/sys/unix"

// auditArchs lists every AUDIT_ARCH value that the kernel can give a call, with the native one first.
var auditArchs = []uint32{unix.AUDIT_ARCH_X86_64, unix.AUDIT_ARCH_I386}

func i386(number uint32) Syscall { return Syscall{number, unix.AUDIT_ARCH_I386} }

// x32 shares the native AUDIT_ARCH value, and sets __X32_SYSCALL_BIT in the number.
func x32(number uint32) Syscall { return Syscall{1<<30 | number, unix.AUDIT_ARCH_X86_64} }

// compatCalls gives, for each call that a rule may name, the calls that do the same in the other ABIs. See
// https://github.com/torvalds/linux/tree/master/arch/x86/entry/syscalls.
var compatCalls = map[uint32][]Syscall{
	unix.SYS_CLOCK_SETTIME: {x32(227), i386(264), i386(404)}, // and clock_settime64
	unix.SYS_GETRANDOM:     {x32(318), i386(355)},
	unix.SYS_IOCTL:         {x32(514), i386(54)},
	unix.SYS_MMAP:          {x32(9), i386(192)}, // mmap2; a filter cannot read the arguments of i386's old mmap
	unix.SYS_MOUNT:         {x32(165), i386(21)},
	unix.SYS_OPEN:          {x32(2), i386(5)},
	unix.SYS_OPENAT:        {x32(257), i386(295)},
	unix.SYS_OPENAT2:       {x32(437), i386(437)},
	unix.SYS_PRCTL:         {x32(157), i386(172)},
	unix.SYS_READ:          {x32(0), i386(3)},
	unix.SYS_SECCOMP:       {x32(317), i386(354)},
	unix.SYS_SETHOSTNAME:   {x32(170), i386(74)},
	unix.SYS_SETTIMEOFDAY:  {x32(164), i386(79), i386(25)},            // and stime
	unix.SYS_UNAME:         {x32(63), i386(122), i386(109), i386(59)}, // and its two older forms
}
