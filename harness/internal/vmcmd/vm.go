// Package vmcmd is `clonecheck vm`: the in-tree VMM by hand.
//
// An engine owns the VMs, and runs where the hypervisor is. The terminal, the control socket and the user's
// files stay with the command, which talks to its engine in the same way whether or not that is in the lab.
package vmcmd

import (
	"errors"
	"fmt"
	"io"
	"os"
	"time"

	"github.com/spf13/cobra"

	"github.com/clonecheck/clonecheck/vmm/backend"
	"github.com/clonecheck/clonecheck/vmm/contract"
)

// engineCommand is the hidden subcommand that runs in the lab.
const engineCommand = "engine"

// Host is the hypervisors, by the names of their backends.
type Host struct {
	Open func(name string) (backend.Backend, error)
	// UseLab decides where a backend runs under a value of --lab, or says why it cannot run.
	UseLab func(name, mode string, progress io.Writer) (bool, error)
}

// failure is the fault of a guest or a snapshot, and not of the usage or the host.
type failure struct{ error }

func (failure) ExitCode() int   { return 1 }
func (f failure) Unwrap() error { return f.error }

// Command returns `vm` with its subcommands.
func (h Host) Command() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "vm",
		Short: "Boot, snapshot and clone guests by hand",
		Example: `  clonecheck vm boot --program ls -- sh
  clonecheck vm snapshot snap --until listening -- ./server
  clonecheck vm restore snap --clones 4 --for 5s`,
		// Without these, an unknown subcommand would succeed.
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error { return cmd.Help() },
	}
	cmd.AddCommand(h.bootCommand(), h.snapshotCommand(), h.restoreCommand(), inspectCommand(), h.checkCommand(), &cobra.Command{
		Use: engineCommand, Hidden: true, Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error { return h.serve(cmd.Context(), os.Stdin, os.Stdout) },
	})
	return cmd
}

// placeFlags say where VMs run.
type placeFlags struct {
	backend, lab, labCPU, kernel string
}

func (f *placeFlags) register(cmd *cobra.Command, defaultBackend, kernelRole string) {
	flags := cmd.Flags()
	flags.StringVar(&f.backend, "backend", defaultBackend, "the hypervisor: kvm or mshv; a snapshot's own is the default for it")
	flags.StringVar(&f.lab, "lab", "auto", "use the emulated KVM host: auto, always or never")
	flags.StringVar(&f.labCPU, "lab-cpu", "max", "the lab's CPU, as for QEMU's -cpu")
	flags.StringVar(&f.kernel, "kernel", "", kernelRole+" kernel: a vmlinux or bzImage, or reference or distribution")
}

// followFlags say how running VMs are treated, and when they end.
type followFlags struct {
	clockPolicy, until, control string
	timeout, duration           time.Duration
	// timed says that --for was given.
	timed bool
}

func (f *followFlags) register(cmd *cobra.Command, action, controlUsage string) {
	flags := cmd.Flags()
	flags.StringVar(&f.clockPolicy, "clock-policy", "", "what guest clocks do with paused time: frozen or advance (default: the source's, else frozen)")
	flags.StringVar(&f.until, "until", "", action+" once this text is on every console")
	flags.DurationVar(&f.duration, "for", 0, action+" this long after the start, or after the text of --until")
	flags.DurationVar(&f.timeout, "timeout", 2*time.Minute, "the limit of each boot, restore, snapshot and wait for --until")
	flags.StringVar(&f.control, "control", "", controlUsage)
}

const listenUsage = "listen on this socket for 'vm snapshot --control'"

// job checks the flags, and returns the part of a job that they settle.
func (f *followFlags) job(cmd *cobra.Command) (job, error) {
	f.timed = cmd.Flags().Changed("for")
	j := job{Timeout: f.timeout, ClockPolicy: contract.ClockPolicy(f.clockPolicy)}
	if f.timeout <= 0 || f.duration < 0 {
		return j, errors.New("--timeout must be above zero, and --for not below it")
	}
	if j.ClockPolicy != "" {
		if err := j.ClockPolicy.Validate(); err != nil {
			return j, fmt.Errorf("--clock-policy: %w", err)
		}
	}
	return j, nil
}
