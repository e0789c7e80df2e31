package guest

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"runtime"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/clonecheck/clonecheck/guestagent"
	"github.com/clonecheck/clonecheck/guestagent/probe"
	"github.com/clonecheck/clonecheck/initramfs/early"
)

const defaultPath = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"

// Main must come first in the main of a program that calls Build. It returns at once, unless this process
// is part of a guest. Options, which may be nil, is called only there.
func Main(options func() guestagent.Options) {
	probe.Main()
	if isBesideInit() {
		fmt.Fprintln(os.Stderr, "clonecheck guest:", runBesideInit())
		os.Exit(1)
	}
	if early.Role() != "guest" {
		return
	}
	if err := run(options); err != nil {
		fmt.Fprintln(os.Stderr, "clonecheck guest:", err)
	}
	// Let the console drain: powering off does not.
	_ = unix.IoctlSetInt(int(os.Stderr.Fd()), unix.TCSBRK, 1)
	early.PowerOff()
}

func run(options func() guestagent.Options) error {
	// The agent does one thing at a time, and waking a second thread on another VP costs exits.
	runtime.GOMAXPROCS(1)
	early.CalmRuntime()
	if err := early.Setup(); err != nil {
		return err
	}
	var start plan
	text, err := os.ReadFile(planPath)
	if err == nil {
		err = json.Unmarshal(text, &start)
	}
	if err := errors.Join(err, nameTemplate("template"), os.Setenv("PATH", defaultPath)); err != nil {
		return err
	}
	if start.ByHand {
		if err := enableFlowControl(); err != nil {
			return fmt.Errorf("turning on the console's flow control: %w", err)
		}
	}
	wipeArchive()
	if start.Root != nil {
		if err := start.Root.Disk.mount(); err != nil {
			return err
		}
		if err := start.Root.furnish(); err != nil {
			return err
		}
	}
	if err := probe.Start(); err != nil {
		return err
	}
	switch {
	case start.Init != "":
		return fmt.Errorf("running the image's %s: %w", start.Init, syscall.Exec(start.Init, []string{start.Init}, os.Environ()))
	case start.Root != nil && start.Root.OwnInit:
		return start.Root.becomeInit(start.Workload)
	case start.Agent != "":
		return superviseAgent(append([]string{start.Agent}, start.Workload...))
	}
	var chosen guestagent.Options
	if options != nil {
		chosen = options()
	}
	chosen.Workload = start.Workload
	if start.Root == nil {
		return guestagent.Run(chosen)
	}
	if err := start.Root.enter(); err != nil {
		return err
	}
	return start.Root.runAsImageSays(chosen)
}

// enableFlowControl makes Linux lower RTS when the console's buffer is full. Without it, Linux drops input.
func enableFlowControl() error {
	modes, err := unix.IoctlGetTermios(unix.Stdin, unix.TCGETS)
	if err != nil {
		return err
	}
	modes.Cflag |= unix.CRTSCTS
	return unix.IoctlSetTermios(unix.Stdin, unix.TCSETS, modes)
}

// nameTemplate gives the guest an identity, as any init system would, for its clones to inherit.
func nameTemplate(hostname string) error {
	if err := errors.Join(unix.Sethostname([]byte(hostname)), os.MkdirAll("/etc", 0o755)); err != nil {
		return err
	}
	if id, _ := os.ReadFile("/etc/machine-id"); len(id) > 0 {
		return nil
	}
	id := make([]byte, 16)
	if _, err := unix.Getrandom(id, unix.GRND_INSECURE); err != nil {
		return err
	}
	return os.WriteFile("/etc/machine-id", fmt.Appendf(nil, "%x\n", id), 0o444)
}

// superviseAgent reaps orphans until the agent exits.
func superviseAgent(command []string) error {
	agent, err := os.StartProcess(command[0], command, &os.ProcAttr{Files: []*os.File{os.Stdin, os.Stdout, os.Stderr}})
	if err != nil {
		return fmt.Errorf("starting the agent: %w", err)
	}
	for {
		var status unix.WaitStatus
		pid, err := unix.Wait4(-1, &status, 0, nil)
		if pid == agent.Pid {
			return fmt.Errorf("the agent exited with wait status %#x", int(status))
		}
		if err != nil && !errors.Is(err, unix.EINTR) {
			return err
		}
	}
}
