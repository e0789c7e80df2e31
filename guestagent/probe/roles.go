package probe

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"

	"golang.org/x/sys/unix"

	"github.com/clonecheck/clonecheck/guestagent/probe/auditprobe"
	"github.com/clonecheck/clonecheck/initramfs/early"
	"github.com/clonecheck/clonecheck/internal/seccomp"
)

// The probe, its workload and its hook are the program that called Start, under these names.
const (
	probeName    = "clonecheck-probe"
	workloadName = "clonecheck-probe-workload"
	hookName     = "clonecheck-probe-hook"
)

// Main must come early in the main of a program that calls Start. It returns at once, unless this process
// is one of the probe's, in a guest that was booted to have them.
func Main() {
	var run func(early.Params) error
	switch filepath.Base(os.Args[0]) {
	case probeName:
		run = serve
	case workloadName:
		run = runWorkload
	case hookName:
		run = runHook
	default:
		return
	}
	params, err := early.ReadParams()
	if err != nil || params["probe"] == "" || params["role"] != "guest" {
		return
	}
	early.CalmRuntime()
	if err := run(params); err != nil {
		fmt.Fprintf(os.Stderr, "%s: %v\n", os.Args[0], err)
		os.Exit(1)
	}
	os.Exit(0)
}

// Start starts the probe if the kernel command line has clonecheck.probe=ADDRESS. With clonecheck.proxy or
// clonecheck.survey too, the calling process and all that it starts from now on are traced. It is for a guest's PID 1.
func Start() error {
	params, err := early.ReadParams()
	if err != nil || params["probe"] == "" {
		return err
	}
	pair, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return os.NewSyscallError("socketpair", err)
	}
	defer unix.Close(pair[0])
	theirs := os.NewFile(uintptr(pair[1]), "tracer")
	defer theirs.Close()
	cmd, err := self(probeName)
	if err != nil {
		return err
	}
	cmd.ExtraFiles = []*os.File{theirs}
	// The probe keeps to VP 0, which leaves the others truly idle.
	if err := onVP(0, cmd.Start); err != nil {
		return fmt.Errorf("starting the probe: %w", err)
	}
	var filter []seccomp.Rule
	switch {
	case params["proxy"] != "":
		filter = agentFilter()
	case params["survey"] != "":
		filter = auditprobe.Filter()
	default:
		return nil
	}
	listener, err := seccomp.Listen(filter)
	if err != nil {
		return err
	}
	defer unix.Close(int(listener))
	return os.NewSyscallError("sendmsg", unix.Sendmsg(pair[0], []byte{0}, unix.UnixRights(int(listener)), nil, 0))
}

func self(name string) (*exec.Cmd, error) {
	path, err := os.Executable()
	return &exec.Cmd{Path: path, Args: []string{name}, Stdout: os.Stdout, Stderr: os.Stderr}, err
}
