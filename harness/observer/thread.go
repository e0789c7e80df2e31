package observer

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"os"
	"strconv"
	"strings"

	"github.com/prometheus/procfs"
	"golang.org/x/sys/unix"
)

// thread is the ID of a stopped tracee.
type thread int

func (t thread) path(name string) string { return fmt.Sprintf("/proc/%d/%s", t, name) }

// killed says whether the thread has left its stop, which only SIGKILL can make it do.
func (t thread) killed() bool {
	return errors.Is(unix.PtraceGetRegs(int(t), new(unix.PtraceRegs)), unix.ESRCH)
}

// read fills a value of a fixed size from the thread's memory.
func (t thread) read(address uint64, value any) error {
	memory, err := os.Open(t.path("mem"))
	if err != nil {
		return err
	}
	defer memory.Close()
	return binary.Read(io.NewSectionReader(memory, int64(address), int64(binary.Size(value))), binary.LittleEndian, value)
}

func (t thread) write(address uint64, value any) error {
	memory, err := os.OpenFile(t.path("mem"), os.O_WRONLY, 0)
	if err != nil {
		return err
	}
	defer memory.Close()
	return binary.Write(io.NewOffsetWriter(memory, int64(address)), binary.LittleEndian, value)
}

// vpOf returns the ID of the vCPU behind a descriptor, or NoVP.
func (t thread) vpOf(fd int) (int, error) {
	target, err := os.Readlink(t.path(fmt.Sprint("fd/", fd)))
	if id, isVP := strings.CutPrefix(target, "anon_inode:kvm-vcpu:"); isVP {
		return strconv.Atoi(id)
	}
	if errors.Is(err, os.ErrNotExist) {
		err = nil // KVM will not see a call on a closed descriptor.
	}
	return NoVP, err
}

// exitsAtOnce says whether a KVM_RUN of this vCPU returns before the guest executes an instruction. VMMs make such
// calls to finish a device access, or to try a VP before they start it.
func (t thread) exitsAtOnce(fd int) (bool, error) {
	self, err := procfs.NewProc(int(t))
	if err != nil {
		return false, err
	}
	status, err := self.NewStatus()
	if err != nil {
		return false, err
	}
	vcpu, err := borrow(status.TGID, fd)
	if err != nil {
		return false, fmt.Errorf("borrowing a vCPU's descriptor: %w", err)
	}
	defer unix.Close(vcpu)
	page, err := unix.Mmap(vcpu, 0, os.Getpagesize(), unix.PROT_READ, unix.MAP_SHARED)
	if err != nil {
		return false, fmt.Errorf("mapping a vCPU's shared page: %w", err)
	}
	const immediateExit = 1 // its offset in struct kvm_run
	set := page[immediateExit] != 0
	return set, unix.Munmap(page)
}

// borrow duplicates a descriptor of a process. See https://man7.org/linux/man-pages/man2/pidfd_getfd.2.html.
func borrow(pid, fd int) (int, error) {
	process, err := unix.PidfdOpen(pid, 0)
	if err != nil {
		return 0, os.NewSyscallError("pidfd_open", err)
	}
	defer unix.Close(process)
	borrowed, err := unix.PidfdGetfd(process, fd, 0)
	return borrowed, os.NewSyscallError("pidfd_getfd", err)
}
