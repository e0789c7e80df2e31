package cli

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"os"
	"time"

	"github.com/spf13/cobra"

	"github.com/clonecheck/clonecheck/guestagent/protocol"
	"github.com/clonecheck/clonecheck/harness/adapter"
	"github.com/clonecheck/clonecheck/harness/internal/exit"
	"github.com/clonecheck/clonecheck/harness/internal/handshake"
)

func guestCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "guest",
		Short: "Prepare, repair and resume a guest of any VMM",
		Long: `Talks to the agent in your guest, through the Unix socket of a VMM's vsock device or serial port.
Each command prints one JSON object.

Exit codes: 0 done; 1 the guest failed, refused or did not answer in time; 2 wrong usage, with
the guest untouched, or an interrupt. Use a clone only after a repair that exits 0.`,
		Example: `  clonecheck guest prepare --vsock source/v.sock > prepared.json
  # Pause the source and take its snapshot.
  clonecheck guest resume --vsock source/v.sock --prepared prepared.json
  # Restore a clone and let it run.
  clonecheck guest repair --vsock clone/v.sock --prepared prepared.json --hostname web-7`,
		Args: cobra.NoArgs,
		RunE: func(*cobra.Command, []string) error {
			return errors.New("name a step: clonecheck guest prepare, repair or resume")
		},
	}
	cmd.AddCommand(guestPrepareCommand(), guestRepairCommand(), guestResumeCommand())
	return cmd
}

func guestPrepareCommand() *cobra.Command {
	var f guestFlags
	cmd := &cobra.Command{
		Use: "prepare --vsock SOCKET | --serial SOCKET", Short: "Wait for the agent, and have it hold the workload for a snapshot", Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			return f.execute(cmd, func(ctx context.Context, host *protocol.Host) handshake.Result {
				// Without this output nobody could resume the guest.
				return handshake.Prepare(ctx, host, func(result handshake.Result) error { return printResult(cmd, result) })
			})
		},
	}
	f.register(cmd)
	return cmd
}

func guestRepairCommand() *cobra.Command {
	var f guestFlags
	var order protocol.Order
	cmd := &cobra.Command{
		Use: "repair --vsock SOCKET | --serial SOCKET --prepared FILE", Short: "Repair a running clone, and return once it is ready", Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			prepared, err := f.readPrepared(cmd)
			if err == nil {
				err = handshake.CheckOrder(prepared, order)
			}
			if err != nil {
				return err
			}
			order.Identity = handshake.FreshIdentity(order.Identity)
			return f.execute(cmd, func(ctx context.Context, host *protocol.Host) handshake.Result {
				return handshake.Repair(ctx, host, prepared.Guest, order)
			})
		},
	}
	f.register(cmd)
	f.registerPrepared(cmd)
	flags := cmd.Flags()
	flags.StringVar(&order.Identity.Hostname, "hostname", "", "the clone's host name (default: a random one)")
	flags.StringVar(&order.Identity.MachineID, "machine-id", "", "its machine ID, as 32 hex digits (default: a random one)")
	flags.StringVar(&order.Identity.BootID, "boot-id", "", "its boot ID, as a UUID (default: a random one)")
	flags.IntVar(&order.VPs, "vps", 0, "the number of VPs to have online (default: the source's)")
	return cmd
}

func guestResumeCommand() *cobra.Command {
	var f guestFlags
	cmd := &cobra.Command{
		Use: "resume --vsock SOCKET | --serial SOCKET --prepared FILE", Short: "Let a running source carry on after its snapshot", Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			prepared, err := f.readPrepared(cmd)
			if err != nil {
				return err
			}
			return f.execute(cmd, func(ctx context.Context, host *protocol.Host) handshake.Result {
				return handshake.Resume(ctx, host, prepared)
			})
		},
	}
	f.register(cmd)
	f.registerPrepared(cmd)
	return cmd
}

type guestFlags struct {
	vsock, serial, prepared string
	port                    uint32
	timeout                 time.Duration
}

func (f *guestFlags) register(cmd *cobra.Command) {
	flags := cmd.Flags()
	flags.StringVar(&f.vsock, "vsock", "", "the Unix socket of the vsock device, as Firecracker and Cloud Hypervisor have")
	flags.Uint32Var(&f.port, "port", protocol.Port, "the agent's vsock port")
	flags.StringVar(&f.serial, "serial", "", "the Unix socket of the agent's serial port")
	flags.DurationVar(&f.timeout, "timeout", 2*time.Minute, "the time for the whole step, with the wait for the socket and the agent")
}

func (f *guestFlags) registerPrepared(cmd *cobra.Command) {
	cmd.Flags().StringVar(&f.prepared, "prepared", "", "the output of the snapshot's prepare, or - for standard input")
	_ = cmd.MarkFlagRequired("prepared")
}

func (f *guestFlags) readPrepared(cmd *cobra.Command) (handshake.Result, error) {
	input := cmd.InOrStdin()
	if f.prepared != "-" {
		file, err := os.Open(f.prepared)
		if err != nil {
			return handshake.Result{}, fmt.Errorf("--prepared: %w", err)
		}
		defer file.Close()
		input = file
	}
	result, err := handshake.Read(input)
	if err != nil {
		err = fmt.Errorf("--prepared %s: %w", f.prepared, err)
	}
	return result, err
}

func (f *guestFlags) validate() error {
	socket := cmp.Or(f.vsock, f.serial)
	// A socket that is not there yet may still come.
	info, absent := os.Stat(socket)
	switch {
	case (f.vsock == "") == (f.serial == ""):
		return errors.New("name the guest's socket with one of --vsock and --serial")
	case f.timeout <= 0:
		return fmt.Errorf("--timeout is %v; it must be positive", f.timeout)
	case absent == nil && info.Mode().Type() != os.ModeSocket:
		return fmt.Errorf("%s is not a Unix socket", socket)
	}
	return nil
}

func (f *guestFlags) dial(ctx context.Context) (net.Conn, error) {
	if f.serial != "" {
		return new(net.Dialer).DialContext(ctx, "unix", f.serial)
	}
	return adapter.DialVsock(ctx, f.vsock, f.port)
}

func (f *guestFlags) execute(cmd *cobra.Command, step func(context.Context, *protocol.Host) handshake.Result) error {
	if err := f.validate(); err != nil {
		return err
	}
	ctx, cancel := context.WithTimeoutCause(cmd.Context(), f.timeout, fmt.Errorf("--timeout %v has passed", f.timeout))
	defer cancel()
	host := &protocol.Host{Dial: f.dial}
	defer host.Close()
	switch result := step(ctx, host); result.Outcome {
	case handshake.Prepared:
		return nil
	case handshake.Failed:
		return exit.Failed.Wrap(errors.Join(errors.New(result.Error), printResult(cmd, result)))
	default:
		return printResult(cmd, result)
	}
}

func printResult(cmd *cobra.Command, result handshake.Result) error {
	return json.NewEncoder(cmd.OutOrStdout()).Encode(result)
}
