package inspect

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"os"
	"path"
	"strconv"
	"strings"

	"github.com/prometheus/procfs"
	"golang.org/x/sys/unix"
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
	text, _, _ := bytes.Cut(t.read(address, 256), []byte{0})
	switch name := string(text); {
	case path.IsAbs(name):
		return t.file("root" + name)
	case dir == unix.AT_FDCWD:
		return t.file("cwd/" + name)
	default:
		return t.file(fmt.Sprint("fd/", dir, "/", name))
	}
}

// processID tells a process from a later one with the same PID.
type processID struct {
	pid int
	// start is in hundredths of a second from the boot.
	start uint64
}

// family is the address of a stack, which is new at each exec and the same after a fork.
type family uint64

type status struct {
	processID
	name   string
	parent int
	family family
}

// status describes the thread's process. It fails for one that has ended, and for a thread of the kernel.
func (t thread) status() (s status, ok bool) {
	text, _ := os.ReadFile(t.file("status"))
	_, rest, _ := strings.Cut(string(text), "\nTgid:\t")
	leader, _, _ := strings.Cut(rest, "\n")
	s.pid, _ = strconv.Atoi(leader)
	text, _ = os.ReadFile(thread(s.pid).file("stat"))
	open, end := bytes.IndexByte(text, '('), bytes.LastIndexByte(text, ')')
	// These count from the field after the name. procfs does not give the last.
	const parent, start, stack = 1, 19, 25
	fields := strings.Fields(string(text[end+1:]))
	if open < 0 || len(fields) <= stack {
		return s, false
	}
	s.name = string(text[open+1 : end])
	s.parent, _ = strconv.Atoi(fields[parent])
	s.start, _ = strconv.ParseUint(fields[start], 10, 64)
	address, _ := strconv.ParseUint(fields[stack], 10, 64)
	s.family = family(address)
	return s, address != 0
}

func (t thread) mappings() []*procfs.ProcMap {
	process, err := procfs.NewProc(int(t))
	if err != nil {
		return nil
	}
	maps, _ := process.ProcMaps() // One that has ended has none.
	return maps
}

// caller names the first file outside the C library whose code is on the stack of a thread in a system call.
// InLibc says that the C library made the call for itself, or for another of its functions.
func (t thread) caller(ip uint64) (library string, inLibc bool) {
	maps := t.mappings()
	codeAt := func(address uint64) string {
		for _, m := range maps {
			if m.Perms.Execute && uint64(m.StartAddr) <= address && address < uint64(m.EndAddr) && path.IsAbs(m.Pathname) {
				return path.Base(m.Pathname)
			}
		}
		return ""
	}
	isLibc := func(name string) bool {
		return strings.HasPrefix(name, "libc.so") || strings.HasPrefix(name, "libc-") || strings.HasPrefix(name, "ld-")
	}
	if library = codeAt(ip); !isLibc(library) {
		return library, false
	}
	// The last two words are the stack pointer and the instruction pointer.
	text, _ := os.ReadFile(t.file("syscall"))
	words := strings.Fields(string(text))
	if len(words) < 3 {
		return library, false
	}
	top, _ := strconv.ParseUint(words[len(words)-2], 0, 64)
	for stack := t.read(top, 2048); len(stack) >= 8; stack = stack[8:] {
		address := binary.LittleEndian.Uint64(stack)
		switch name := codeAt(address); {
		case name == "" || !followsCall(t.read(address-7, 7)):
		case isLibc(name):
			inLibc = true
		default:
			return name, inLibc
		}
	}
	return library, true
}

// followsCall tells a return address from a pointer to a function, by the seven bytes before it.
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

// search says which of the needles are in the process's own memory, apart from its first stack.
func (t thread) search(needles [][]byte) []bool {
	found := make([]bool, len(needles))
	pagemap, err := os.Open(t.file("pagemap"))
	if err != nil {
		return found
	}
	defer pagemap.Close()
	const page, batch, present, overlap = 4096, 512, 1 << 63, 128
	entries := make([]byte, 8*batch)
	for _, m := range t.mappings() {
		if !m.Perms.Write || m.Pathname == "[stack]" {
			continue
		}
		for start := uint64(m.StartAddr); start < uint64(m.EndAddr); start += batch * page {
			n, _ := pagemap.ReadAt(entries[:8*min(batch, (uint64(m.EndAddr)-start)/page)], int64(start/page*8))
			// Reading a page that was never touched would make the kernel map it.
			for first := 0; first < n/8; first++ {
				last := first
				for last < n/8 && binary.LittleEndian.Uint64(entries[8*last:])&present != 0 {
					last++
				}
				if last > first {
					content := t.read(start+uint64(first)*page, (last-first)*page+overlap)
					for i, needle := range needles {
						found[i] = found[i] || bytes.Contains(content, needle)
					}
				}
				first = last
			}
		}
	}
	return found
}
