package mutants

import (
	"os/exec"
	"syscall"
	"time"
)

// HelperRole is the first argument of the process that a mutant leaks. The lab has no other program to run.
const HelperRole = "mutant-helper"

// helperLifetime is far over the teardown bound. It ends a helper that nobody else does.
const helperLifetime = 2 * time.Minute

// orphanHelper leaves a process whose parent has ended, in the group or session that attr gives that parent.
func orphanHelper(attr *syscall.SysProcAttr) {
	parent := exec.Command("/proc/self/exe", HelperRole, "fork")
	parent.SysProcAttr = attr
	_ = parent.Run() // The mutant then survives, which the self-test reports.
}

// RunHelper plays HelperRole. With an argument it starts another helper and returns, and without one it waits.
func RunHelper(args []string) error {
	if len(args) > 0 {
		return exec.Command("/proc/self/exe", HelperRole).Start()
	}
	time.Sleep(helperLifetime)
	return nil
}
