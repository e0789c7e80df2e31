package cli

import (
	"context"
	"errors"
	"fmt"
	"os"
	"time"

	"github.com/spf13/cobra"

	"github.com/clonecheck/clonecheck/harness/internal/console"
	"github.com/clonecheck/clonecheck/harness/internal/interrupt"
	"github.com/clonecheck/clonecheck/harness/internal/setup"
	"github.com/clonecheck/clonecheck/harness/internal/targets"
)

func vmCommand() *cobra.Command {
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
	cmd.AddCommand(bootCommand(), snapshotCommand(), restoreCommand(), inspectCommand(), checkCommand())
	return cmd
}

// registerBackend adds the flags that say where the in-tree VMM runs.
func (f *siteFlags) registerBackend(cmd *cobra.Command, defaultBackend string) {
	f.registerPlace(cmd)
	cmd.Flags().StringVar(&f.Target.Name, "backend", defaultBackend, "the hypervisor: kvm or mshv; a snapshot's own is the default for it")
}

func (f *siteFlags) openBackend(cmd *cobra.Command) (*setup.Setup, error) {
	if err := targets.CheckBackend(f.Target.Name); err != nil {
		return nil, err
	}
	return setup.Open(cmd.Context(), f.options(cmd))
}

// followFlags say how running VMs are treated, and when they end.
type followFlags struct{ console.Options }

const listenUsage = "listen on this socket for 'vm snapshot --control'"

func (f *followFlags) register(cmd *cobra.Command, action, controlUsage string) {
	flags := cmd.Flags()
	flags.StringVar((*string)(&f.VMs.ClockPolicy), "clock-policy", "", "what guest clocks do with paused time: frozen or advance (default: the source's, else frozen)")
	flags.StringArrayVar(&f.VMs.Links, "link", nil, "give the guest a NIC that connects to this Unix socket; repeat it for each clone")
	flags.StringVar(&f.Until, "until", "", action+" once this text is on every console")
	flags.DurationVar(&f.For, "for", 0, action+" this long after the start, or after the text of --until")
	flags.DurationVar(&f.VMs.Timeout, "timeout", 5*time.Minute, "the time for the whole command, not counting --for or VMs that are left running; also for each later snapshot")
	flags.StringVar(&f.Control, "control", "", controlUsage)
}

func (f *followFlags) validate(vms int) error {
	if links := len(f.VMs.Links); links > 0 && links != vms {
		return fmt.Errorf("there are %d of --link; give one for each VM, which is %d", links, vms)
	}
	for _, socket := range f.VMs.Links {
		if info, err := os.Stat(socket); err != nil || info.Mode().Type() != os.ModeSocket {
			return fmt.Errorf("--link %q must be a Unix socket on which a program listens", socket)
		}
	}
	if f.VMs.Timeout <= 0 || f.For < 0 {
		return errors.New("--timeout must be above zero, and --for not below it")
	}
	if f.VMs.ClockPolicy != "" {
		if err := f.VMs.ClockPolicy.Validate(); err != nil {
			return fmt.Errorf("--clock-policy: %w", err)
		}
	}
	return nil
}

// follow runs VMs with the setup that open returns, all within --timeout. preparing says what open does.
func (f *followFlags) follow(cmd *cobra.Command, preparing string, open func() (*setup.Setup, error)) error {
	ctx, deadline := console.NewDeadline(cmd.Context(), f.VMs.Timeout, preparing)
	defer deadline.Pause()
	cmd.SetContext(ctx)
	// The packing of files heeds no context.
	const cleanUp = time.Second
	s, err := interrupt.Call(ctx, cleanUp, open)
	if err != nil {
		return deadline.Blame(err)
	}
	defer s.Close()
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	f.VMs.Backend, f.Timed, f.Deadline = s.Target.Report.Backend, cmd.Flags().Changed("for"), deadline
	f.Out, f.Status = interrupt.Writer(ctx, cmd.OutOrStdout()), interrupt.Writer(ctx, cmd.ErrOrStderr())
	return deadline.Blame(console.Follow(ctx, s.Place, f.Options))
}
