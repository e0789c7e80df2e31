package guest

import (
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"runtime"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/clonecheck/clonecheck/guestagent"
	"github.com/clonecheck/clonecheck/initramfs/early"
)

// besideName is the name of this program as the agent beside an image's own init.
const besideName = "clonecheck-agent-beside-init"

// becomeInit hands PID 1 to the image's init, in a cgroup that the agent holds.
func (r *rootPlan) becomeInit(command []string) error {
	// The agent starts first, while our libraries can still be found, and waits for the end of its input.
	agent := &exec.Cmd{Path: initPath, Args: []string{besideName}, Stdout: os.Stdout, Stderr: os.Stderr}
	ready, err := agent.StdinPipe()
	if err == nil {
		err = agent.Start()
	}
	if err != nil {
		return fmt.Errorf("starting the agent: %w", err)
	}
	if err := r.enter(); err != nil {
		return err
	}
	// An init keeps a /run that is mounted, and would hide the agent's files under its own.
	if err := unix.Mount("tmpfs", "/run", "tmpfs", unix.MS_NOSUID|unix.MS_NODEV, "mode=0755"); err != nil {
		return fmt.Errorf("mounting /run: %w", err)
	}
	// The namespace belongs to the thread that is about to exec.
	runtime.LockOSThread()
	if err := enterCgroup(); err != nil {
		return fmt.Errorf("putting init into the workload's cgroup: %w", err)
	}
	program, err := exec.LookPath(command[0])
	if err == nil {
		ready.Close()
		err = syscall.Exec(program, command, os.Environ())
	}
	return fmt.Errorf("running the image's init: %w", err)
}

// enterCgroup makes a child of the workload's cgroup the root of all that this thread can see.
func enterCgroup() error {
	const hierarchy, own = "/sys/fs/cgroup", "/sys/fs/cgroup/workload/init"
	if err := unix.Mount("cgroup2", hierarchy, "cgroup2", 0, ""); err != nil {
		return err
	}
	return errors.Join(
		os.MkdirAll(own, 0o755), os.WriteFile(own+"/cgroup.procs", []byte("1"), 0),
		unix.Unmount(hierarchy, 0), unix.Unshare(unix.CLONE_NEWCGROUP))
}

// isBesideInit says whether becomeInit started this process.
func isBesideInit() bool {
	if os.Args[0] != besideName || os.Getppid() != 1 {
		return false
	}
	params, err := early.ReadParams()
	return err == nil && params["role"] == "guest"
}

func runBesideInit() error {
	_, err := io.Copy(io.Discard, os.Stdin)
	if err := errors.Join(err, unix.Chroot("/proc/1/root"), unix.Chdir("/")); err != nil {
		return fmt.Errorf("entering the root of init: %w", err)
	}
	return guestagent.Run(guestagent.Options{})
}
