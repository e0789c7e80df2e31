package cli

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"time"

	"github.com/spf13/cobra"

	"github.com/clonecheck/clonecheck/guestagent/protocol"
	"github.com/clonecheck/clonecheck/harness/adapter"
	"github.com/clonecheck/clonecheck/harness/internal/exit"
	"github.com/clonecheck/clonecheck/harness/internal/handshake"
	"github.com/clonecheck/clonecheck/harness/internal/interrupt"
	"github.com/clonecheck/clonecheck/internal/textfile"
)

func guestCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "guest",
		Short: "Prepare, repair, resume and query a guest of any VMM",
		Long: `Talks to the agent in your guest, through the Unix socket of a VMM's vsock device or serial port.
Each command prints one JSON object.

Exit codes: 0 done; 1 the guest failed, refused or did not answer in time; 2 wrong usage, with
the guest untouched, or an interrupt. Use a clone only after a repair that exits 0.
Each step may be repeated, such as after a lost answer.`,
		Example: `  clonecheck guest prepare --vsock source/v.sock > prepared.json
  # Pause the source and take its snapshot.
  clonecheck guest resume --vsock source/v.sock --prepared prepared.json
  # Restore a clone and let it run.
  clonecheck guest repair --vsock clone/v.sock --prepared prepared.json --hostname web-7
  clonecheck guest status --vsock clone/v.sock`,
		Args: cobra.NoArgs,
		RunE: func(*cobra.Command, []string) error {
			return errors.New("name a step: clonecheck guest prepare, repair, resume or status")
		},
	}
	cmd.AddCommand(guestPrepareCommand(), guestRepairCommand(), guestResumeCommand(), guestStatusCommand())
	return cmd
}

func guestPrepareCommand() *cobra.Command {
	var f guestFlags
	cmd := &cobra.Command{
		Use: "prepare --vsock SOCKET | --serial SOCKET", Short: "Wait for the agent, and have it hold the workload for a snapshot", Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			return f.execute(cmd, func(_ context.Context, host *protocol.Host) (handshake.Result, error) {
				// Without this output nobody could resume the guest.
				keep := func(ctx context.Context, result handshake.Result) error {
					_, err := interrupt.Call(ctx, 0, func() (any, error) { return nil, printResult(cmd.OutOrStdout(), result) })
					return err
				}
				return handshake.Prepare(cmd.Context(), f.timeout, host, keep), nil
			})
		},
	}
	f.register(cmd)
	return cmd
}

func guestRepairCommand() *cobra.Command {
	var f guestFlags
	var given orderFlags
	cmd := &cobra.Command{
		Use: "repair --vsock SOCKET | --serial SOCKET --prepared FILE", Short: "Repair a running clone, and return once it is ready", Args: cobra.NoArgs,
		Example: `  clonecheck guest repair --vsock clone/v.sock --prepared prepared.json --hostname web-7 \
    --mac 52:54:00:00:00:07 --address 10.0.0.7/24 --gateway 10.0.0.1 --dns 10.0.0.1 \
    --data tenant=acme --data-file token=./token
  # With several NICs, name each as the guest does.
  clonecheck guest repair --vsock clone/v.sock --prepared prepared.json --address eth0=10.0.0.7/24 --address eth1=fd00::7/64`,
		RunE: func(cmd *cobra.Command, _ []string) error {
			return f.execute(cmd, func(ctx context.Context, host *protocol.Host) (handshake.Result, error) {
				prepared, err := f.readPrepared(ctx, cmd.InOrStdin())
				if err != nil {
					return handshake.Result{}, err
				}
				order, err := given.read(ctx, prepared)
				if err != nil {
					return handshake.Result{}, err
				}
				return handshake.Repair(ctx, host, prepared.Guest, order), nil
			})
		},
	}
	f.register(cmd)
	f.registerPrepared(cmd)
	_ = cmd.MarkFlagRequired("prepared")
	given.register(cmd)
	return cmd
}

func guestResumeCommand() *cobra.Command {
	var f guestFlags
	var asItself bool
	cmd := &cobra.Command{
		Use:   "resume --vsock SOCKET | --serial SOCKET --prepared FILE [--as-itself]",
		Short: "Let a running source carry on after its snapshot, or a VM that was paused to disk", Args: cobra.NoArgs,
		Long: `Lets a running source carry on after its snapshot. A clone refuses that.

With --as-itself, a VM that was loaded from disk carries on as the one that was saved. It gets the
time and a seed, and keeps its identity, addresses, keys, connections and processes. So no other VM
from that snapshot may resume as itself, and the saved VM must be gone. Leave out --prepared only
for a VM that was saved without a prepare.`,
		RunE: func(cmd *cobra.Command, _ []string) error {
			return f.execute(cmd, func(ctx context.Context, host *protocol.Host) (handshake.Result, error) {
				switch given := cmd.Flags().Changed("prepared"); {
				case !given && asItself:
					return handshake.Wake(ctx, host, nil), nil
				case !given:
					return handshake.Result{}, errors.New(`required flag(s) "prepared" not set`)
				}
				prepared, err := f.readPrepared(ctx, cmd.InOrStdin())
				if err == nil && asItself {
					err = handshake.CheckWake(prepared)
				}
				switch {
				case err != nil:
					return handshake.Result{}, err
				case asItself:
					return handshake.Wake(ctx, host, prepared.Guest), nil
				}
				return handshake.Resume(ctx, host, prepared), nil
			})
		},
	}
	f.register(cmd)
	f.registerPrepared(cmd)
	cmd.Flags().BoolVar(&asItself, "as-itself", false, "the VM was paused to disk, and is the only one to carry on from there")
	return cmd
}

func guestStatusCommand() *cobra.Command {
	var f guestFlags
	cmd := &cobra.Command{
		Use: "status --vsock SOCKET | --serial SOCKET", Short: "Say whether a guest is running, held or repaired, and change nothing", Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			return f.execute(cmd, func(ctx context.Context, host *protocol.Host) (handshake.Result, error) {
				return handshake.Status(ctx, host), nil
			})
		},
	}
	f.register(cmd)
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
	flags.DurationVar(&f.timeout, "timeout", 2*time.Minute, "the time for the whole command, with the wait for the socket and the agent, and the undo of a failed prepare")
}

func (f *guestFlags) registerPrepared(cmd *cobra.Command) {
	cmd.Flags().StringVar(&f.prepared, "prepared", "", "the output of the snapshot's prepare, or - for standard input")
}

func (f *guestFlags) readPrepared(ctx context.Context, stdin io.Reader) (result handshake.Result, err error) {
	// A pipe may never end.
	text, err := interrupt.Call(ctx, 0, func() (string, error) {
		if f.prepared == "-" {
			return textfile.Read(stdin, handshake.MaxPreparedBytes)
		}
		return textfile.ReadFile(f.prepared, handshake.MaxPreparedBytes)
	})
	if err != nil {
		return result, fmt.Errorf("--prepared %s: %w; %w", f.prepared, err, handshake.ErrNotPrepared)
	}
	if result, err = handshake.Parse(text); err != nil {
		return result, fmt.Errorf("--prepared %s: %w", f.prepared, err)
	}
	return result, nil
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

// execute runs a step within --timeout. The step returns an error only for wrong usage, before any contact.
func (f *guestFlags) execute(cmd *cobra.Command, step func(context.Context, *protocol.Host) (handshake.Result, error)) error {
	if err := f.validate(); err != nil {
		return err
	}
	ctx, cancel := context.WithTimeoutCause(cmd.Context(), f.timeout, fmt.Errorf("--timeout %v has passed", f.timeout))
	defer cancel()
	host := &protocol.Host{Dial: f.dial}
	defer host.Close()
	result, err := step(ctx, host)
	// Scripts keep a prepare's output to read it back, some with its standard error.
	if result.Warning != "" && result.Outcome != handshake.Prepared {
		fmt.Fprintln(interrupt.Writer(ctx, cmd.ErrOrStderr()), "clonecheck: warning:", result.Warning)
	}
	if err != nil || result.Outcome == handshake.Prepared {
		return err
	}
	if err = printResult(interrupt.Writer(ctx, cmd.OutOrStdout()), result); result.Outcome == handshake.Failed {
		return exit.Failed.Wrap(errors.Join(errors.New(result.Error), err))
	} else if err != nil {
		return fmt.Errorf("the guest is %s, but printing that failed: %w", result.Outcome, err)
	}
	return nil
}

func printResult(output io.Writer, result handshake.Result) error {
	return json.NewEncoder(output).Encode(result)
}
