package auditprobe

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"iter"
	"os"
	"path"
	"strconv"
	"strings"
	"time"

	"github.com/prometheus/procfs"
	"golang.org/x/sys/unix"

	"github.com/clonecheck/clonecheck/internal/scan"
)

// thread is a thread's ID, or a process's.
type thread int

func (t thread) file(name string) string { return fmt.Sprintf("/proc/%d/%s", t, name) }

// read returns as much of the memory at address as is mapped.
func (t thread) read(address uint64, size int) []byte {
	memory, err := unix.Open(t.file("mem"), unix.O_RDONLY|unix.O_CLOEXEC, 0)
	if err != nil {
		return nil
	}
	defer unix.Close(memory)
	content := make([]byte, size)
	n, _ := unix.Pread(memory, content, int64(address))
	return content[:max(n, 0)]
}

// write obeys the memory's protection, as a system call would.
func (t thread) write(address uint64, content []byte) bool {
	local := unix.Iovec{Base: &content[0], Len: uint64(len(content))}
	n, err := unix.ProcessVMWritev(int(t), []unix.Iovec{local}, []unix.RemoteIovec{{Base: uintptr(address), Len: len(content)}}, 0)
	return err == nil && n == len(content)
}

// pathAt returns a name by which this process finds the file that the thread names at address.
func (t thread) pathAt(dir int32, address uint64) string {
	text, _, whole := bytes.Cut(t.read(address, 256), []byte{0})
	if !whole {
		text, _, _ = bytes.Cut(t.read(address, unix.PathMax), []byte{0})
	}
	switch name := string(text); {
	case path.IsAbs(name):
		return t.file("root" + name)
	case dir == unix.AT_FDCWD:
		return t.file("cwd/" + name)
	default:
		return t.file(fmt.Sprint("fd/", dir, "/", name))
	}
}

// status is a part of /proc/PID/stat. Its pid is zero if the process has been reaped.
type status struct {
	pid, parent, group, threads int
	name                        string
	// ignored has a bit for each signal.
	ignored uint64
	exit    unix.WaitStatus
	// stopped says that a signal has stopped it.
	stopped bool
}

func (t thread) status() status {
	text, _ := os.ReadFile(t.file("stat"))
	return parseStatus(text)
}

// parseStatus follows proc_pid_stat(5). procfs does not give the last two fields that are needed.
func parseStatus(text []byte) status {
	open, end := bytes.IndexByte(text, '('), bytes.LastIndexByte(text, ')')
	// These count from the field after the name.
	const parent, group, threads, ignored, exit = 1, 2, 17, 30, 49
	fields := strings.Fields(string(text[end+1:]))
	if open < 0 || end < open || len(fields) <= exit {
		return status{}
	}
	number := func(text string) int {
		value, _ := strconv.Atoi(strings.TrimSpace(text))
		return value
	}
	return status{
		pid: number(string(text[:open])), parent: number(fields[parent]), group: number(fields[group]), threads: number(fields[threads]),
		name: string(text[open+1 : end]), ignored: uint64(number(fields[ignored])), exit: unix.WaitStatus(number(fields[exit])),
		stopped: fields[0] == "T",
	}
}

// leader returns the PID of the thread's process.
func (t thread) leader() int {
	text, _ := os.ReadFile(t.file("status"))
	_, rest, _ := strings.Cut(string(text), "\nTgid:\t")
	leader, _, _ := strings.Cut(rest, "\n")
	pid, _ := strconv.Atoi(leader)
	return pid
}

func (t thread) siblings() (threads []thread) {
	entries, _ := os.ReadDir(t.file("task"))
	for _, entry := range entries {
		id, _ := strconv.Atoi(entry.Name())
		threads = append(threads, thread(id))
	}
	return threads
}

// withMemory returns a thread through which the process can be read, or zero. Its first one may have ended.
func (t thread) withMemory() thread {
	for _, sibling := range t.siblings() {
		if _, err := os.Readlink(sibling.file("exe")); err == nil {
			return sibling
		}
	}
	return 0
}

// stackPointer is for a thread that waits at the filter. The kernel wakes the tracer before it puts that thread to sleep,
// and until then /proc/PID/syscall says "running".
func (t thread) stackPointer() (uint64, bool) {
	for range 5000 {
		text, err := os.ReadFile(t.file("syscall"))
		// The last two words are the stack pointer and the instruction pointer.
		if words := strings.Fields(string(text)); len(words) >= 3 {
			top, err := strconv.ParseUint(words[len(words)-2], 0, 64)
			return top, err == nil
		}
		if err != nil {
			break
		}
		time.Sleep(time.Millisecond)
	}
	return 0, false
}

func (t thread) mappings() []*procfs.ProcMap {
	process, err := procfs.NewProc(int(t))
	if err != nil {
		return nil
	}
	maps, _ := process.ProcMaps() // One that has ended has none.
	return maps
}

// codeAt returns the path of the file whose code lies at an address, or "".
func codeAt(maps []*procfs.ProcMap, address uint64) string {
	for _, m := range maps {
		if m.Perms.Execute && uint64(m.StartAddr) <= address && address < uint64(m.EndAddr) && path.IsAbs(m.Pathname) {
			return m.Pathname
		}
	}
	return ""
}

// callers yields the file of each return address in the top bytes of the stack of a thread in a system call.
func (t thread) callers(maps []*procfs.ProcMap, depth int) iter.Seq[string] {
	return func(yield func(string) bool) {
		top, ok := t.stackPointer()
		if !ok {
			return
		}
		for stack := t.read(top, depth); len(stack) >= 8; stack = stack[8:] {
			address := codeAddress(binary.LittleEndian.Uint64(stack))
			if name := codeAt(maps, address); name != "" && followsCall(t.read(address-7, 7)) && !yield(name) {
				return
			}
		}
	}
}

// caller names the first file outside the C library whose code is on the stack of a thread in a system call.
// InLibc says that the C library made the call for itself, or for another of its functions.
func (t thread) caller(maps []*procfs.ProcMap, ip uint64) (library string, inLibc bool) {
	isLibc := func(name string) bool {
		return strings.HasPrefix(name, "libc.so") || strings.HasPrefix(name, "libc-") || strings.HasPrefix(name, "ld-")
	}
	if _, library = path.Split(codeAt(maps, ip)); !isLibc(library) {
		return library, false
	}
	for file := range t.callers(maps, 2048) {
		if !isLibc(path.Base(file)) {
			return path.Base(file), inLibc
		}
		inLibc = true
	}
	return library, true
}

// modules is pythonModules for a thread in a system call, without the IDs that a path may have.
func (t thread) modules(maps []*procfs.ProcMap) (module, from string) {
	module, from = pythonModules(t.pythonFrames(maps), func() bool {
		for file := range t.callers(maps, 4096) {
			if strings.Contains(file, "/numpy/random/") {
				return true
			}
		}
		return false
	})
	return scan.HideIDs(module), scan.HideIDs(from)
}
