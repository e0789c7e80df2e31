package main

import (
	"crypto/rand"
	"encoding/binary"
	"fmt"
	"os"
	"os/exec"
	"syscall"
	"unicode/utf16"

	"golang.org/x/sys/unix"
)

func must[T any](value T, err error) T {
	check(err)
	return value
}

func check(err error) {
	if err != nil {
		panic(err)
	}
}

// hoard leaves a value of its own in each place, and in each spelling, in which an audit must find one.
func hoard() {
	token := func() []byte { return []byte(rand.Text()) }
	check(os.MkdirAll("/hoard/private", 0o755))
	for name, content := range map[string][]byte{
		"short":             fmt.Appendf(nil, "node = 7%.6sx\n", rand.Text()),
		"decimal":           fmt.Appendf(nil, "pin = %d\n", 100_000+binary.LittleEndian.Uint32(key)%900_000),
		"wide":              must(binary.Append(nil, binary.LittleEndian, utf16.Encode([]rune(rand.Text())))),
		"pid":               fmt.Appendf(nil, "%d\n", os.Getpid()),
		"attribute":         nil,
		"id-" + rand.Text(): nil,
	} {
		check(os.WriteFile("/hoard/"+name, content, 0o644))
	}
	check(unix.Setxattr("/hoard/attribute", "trusted.id", token(), 0))
	check(os.Symlink(rand.Text(), "/hoard/link"))

	must(unix.Write(must(unix.Open("/hoard/gone", unix.O_CREAT|unix.O_RDWR, 0o600)), token()))
	check(os.Remove("/hoard/gone"))
	must(unix.Write(must(unix.MemfdCreate("vault", 0)), token()))
	var pipe [2]int
	check(unix.Pipe(pipe[:]))
	must(unix.Write(pipe[1], token()))
	must(unix.Write(must(unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM, 0))[0], token()))
	const size = 8 << 20
	copy(must(unix.Mmap(-1, 0, size, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED|unix.MAP_ANONYMOUS))[size/2:], token())
	segment := must(unix.SysvShmAttach(must(unix.SysvShmGet(unix.IPC_PRIVATE, size, 0o600)), 0, 0))
	copy(segment[size/2:], token())
	check(unix.SysvShmDetach(segment))

	boxed := exec.Command("/proc/self/exe", "box", rand.Text())
	boxed.SysProcAttr, boxed.Stderr = &syscall.SysProcAttr{Unshareflags: unix.CLONE_NEWNS}, os.Stderr
	ready := must(boxed.StdoutPipe())
	check(boxed.Start())
	must(ready.Read(make([]byte, 1)))
	fmt.Println("app is up")
}

// box has a mount namespace of its own.
func box() {
	check(os.WriteFile("/proc/self/comm", []byte("box"), 0))
	check(unix.Mount("tmpfs", "/hoard/private", "tmpfs", 0, ""))
	check(os.WriteFile("/hoard/private/id", []byte(rand.Text()), 0o644))
	fmt.Println()
}
