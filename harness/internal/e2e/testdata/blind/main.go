// Blind is the init of a guest whose agent cannot read the generation ID, as under UEFI or lockdown.
package main

import (
	"log"
	"os"
	"runtime"
	"syscall"

	"github.com/clonecheck/clonecheck/guestagent"
	"github.com/clonecheck/clonecheck/initramfs/early"
)

func main() {
	if os.Getpid() != 1 {
		log.Fatal(guestagent.Run(guestagent.Options{}))
	}
	check(early.Setup())
	check(os.RemoveAll("/dev/mem"))
	// The agent inherits this thread's priority, and so answers before the kernel's own threads have run.
	runtime.LockOSThread()
	check(syscall.Setpriority(syscall.PRIO_PROCESS, 0, -20))
	agent, err := os.StartProcess("/init", []string{"agent"}, &os.ProcAttr{Files: []*os.File{os.Stdin, os.Stdout, os.Stderr}})
	check(err)
	log.Fatal(agent.Wait())
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}
