package auditprobe

import (
	"time"

	"golang.org/x/sys/unix"
)

// hold stops the threads of a process with ptrace(2), so that its heap stands still. It returns their stack pointers.
// A thread that cannot be stopped has none, and all its stack then counts as in use.
func (t thread) hold() (stacks []uint64, release func()) {
	signals := map[int]unix.Signal{}
	var seized []int
	for _, sibling := range t.siblings() {
		if id := int(sibling); unix.PtraceSeize(id) == nil && unix.PtraceInterrupt(id) == nil {
			seized = append(seized, id)
		}
	}
	deadline := time.Now().Add(2 * time.Second)
	for _, id := range seized {
		var status unix.WaitStatus
		for {
			if changed, err := unix.Wait4(id, &status, unix.WALL|unix.WNOHANG, nil); changed != 0 || err != nil || time.Now().After(deadline) {
				break
			}
			time.Sleep(time.Millisecond)
		}
		if status.Stopped() && status>>16 == 0 {
			// It stopped for a signal, which it must still get.
			signals[id] = status.StopSignal()
		}
		var registers unix.PtraceRegs
		if unix.PtraceGetRegs(id, &registers) == nil {
			stacks = append(stacks, stackPointer(&registers))
		}
	}
	return stacks, func() {
		for _, id := range seized {
			// What fails here is let go when the calling thread ends.
			_, _, _ = unix.Syscall6(unix.SYS_PTRACE, unix.PTRACE_DETACH, uintptr(id), 0, uintptr(signals[id]), 0, 0)
		}
	}
}
