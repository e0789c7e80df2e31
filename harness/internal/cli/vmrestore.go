package cli

import (
	"cmp"
	"errors"
	"fmt"
	"path/filepath"

	"github.com/spf13/cobra"

	"github.com/clonecheck/clonecheck/harness/internal/console"
	"github.com/clonecheck/clonecheck/harness/internal/exit"
	"github.com/clonecheck/clonecheck/harness/internal/setup"
	"github.com/clonecheck/clonecheck/harness/internal/worker"
	"github.com/clonecheck/clonecheck/vmm/snapshot"
)

const (
	maxClones = 1024
	// labMiBPerClone allows for what a clone writes, since it shares the rest of its memory.
	labMiBPerClone = 64
)

type restoreFlags struct {
	siteFlags
	follow  followFlags
	clones  worker.Restore
	vps     int
	entropy string
	network cloneNetworkFlags
}

func restoreCommand() *cobra.Command {
	var f restoreFlags
	cmd := &cobra.Command{
		Use:   "restore DIR",
		Short: "Restore clones of a snapshot",
		Long: `Restores and repairs clones, all at once, and shows their consoles. With several clones, each line
starts with its clone's number, and input goes to all of them. If one fails, all end.

With one clone at a terminal, ` + console.EscapeHelp,
		Example: `  clonecheck vm restore snap
  clonecheck vm restore snap --clones 8 --vps 4 --until served
  clonecheck vm restore snap --for 0s   # only see that it restores`,
		Args: cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error { return f.restore(cmd, args[0]) },
	}
	f.registerBackend(cmd, "")
	f.follow.register(cmd, "end", listenUsage)
	flags := cmd.Flags()
	flags.IntVar(&f.clones.Clones, "clones", 1, "how many clones to run")
	flags.IntVar(&f.vps, "vps", 0, "how many VPs each has online (default: as many as the source)")
	flags.StringVar(&f.entropy, "entropy", "required", "for a guest that cannot take a seed: required refuses it, optional goes on")
	f.network.register(flags)
	flags.BoolVar(&f.clones.SkipRepair, "no-repair", false, "give each clone a generation ID and nothing else")
	return cmd
}

func (f *restoreFlags) restore(cmd *cobra.Command, dir string) error {
	switch err := f.follow.validate(f.clones.Clones); {
	case err != nil:
		return err
	case f.clones.Clones < 1 || f.clones.Clones > maxClones:
		return fmt.Errorf("--clones is %d; use 1 to %d", f.clones.Clones, maxClones)
	case f.entropy != "required" && f.entropy != "optional":
		return fmt.Errorf("--entropy is %q; use required or optional", f.entropy)
	case f.follow.Control != "" && f.clones.Clones > 1:
		return errors.New("--control is for one VM, so leave out --clones")
	}
	var err error
	switch f.clones.NICs, err = f.network.nics(f.clones.Clones); {
	case err != nil:
		return err
	case f.clones.NICs != nil && (f.clones.SkipRepair || len(f.follow.VMs.Links) == 0):
		return errors.New("--mac, --address, --gateway and --dns need a --link for each clone, and a repair")
	}
	f.follow.VMs.Restore, f.clones.Snapshot, f.clones.EntropyOptional = &f.clones, dir, f.entropy == "optional"
	if cmd.Flags().Changed("vps") {
		f.clones.VPs = &f.vps
	}
	return f.follow.follow(cmd, "checking the snapshot and the host", func() (*setup.Setup, error) {
		state, s, err := f.openForSnapshot(cmd, dir, f.clones.Clones, func(saved *snapshot.Snapshot) error { return saved.CheckMemory(cmd.Context()) })
		if err == nil && f.clones.SkipRepair && state.Guest != nil {
			fmt.Fprintln(cmd.ErrOrStderr(), "Without repair the workload stays held. To see it run, capture with --unprepared.")
		}
		return s, err
	})
}

// openForSnapshot refuses a damaged snapshot, before any time is spent on a lab.
func (f *siteFlags) openForSnapshot(cmd *cobra.Command, dir string, clones int, verify func(*snapshot.Snapshot) error) (*snapshot.State, *setup.Setup, error) {
	saved, err := snapshot.Open(dir)
	if err != nil {
		return nil, nil, exit.Failed.Wrap(err)
	}
	defer saved.Close()
	if err := verify(saved); err != nil {
		return nil, nil, exit.Failed.Wrap(err)
	}
	f.Target.Name, f.NoGuest = cmp.Or(f.Target.Name, saved.State.Backend), true
	s, err := f.openBackend(cmd)
	if err != nil {
		return nil, nil, err
	}
	diskMiB := usedMiB(filepath.Join(dir, snapshot.DiskFile))
	s.SizeLab(3*int(saved.State.Memory.Bytes>>20) + clones*labMiBPerClone + (clones+2)*diskMiB)
	return &saved.State, s, nil
}

func checkCommand() *cobra.Command {
	var f siteFlags
	cmd := &cobra.Command{
		Use:     "check DIR",
		Short:   "Say whether this host can restore a snapshot",
		Long:    "Reads a snapshot and compares it with this host, without running it. Exits 1 if it is damaged or does not fit.",
		Example: "  clonecheck vm check snap\n  clonecheck vm check snap --lab always --lab-cpu max,-avx2",
		Args:    cobra.ExactArgs(1),
		RunE:    func(cmd *cobra.Command, args []string) error { return checkSnapshot(cmd, &f, args[0]) },
	}
	f.registerBackend(cmd, "")
	return cmd
}

func checkSnapshot(cmd *cobra.Command, f *siteFlags, dir string) error {
	_, s, err := f.openForSnapshot(cmd, dir, 0, (*snapshot.Snapshot).Verify)
	if err != nil {
		return err
	}
	defer s.Close()
	client, err := worker.Start(cmd.Context(), s.Place)
	if err != nil {
		return err
	}
	defer client.Stop()
	host := "this host"
	if s.Target.InLab() {
		host = "the lab"
	}
	if err = client.CheckSnapshot(cmd.Context(), f.Target.Name, dir); err == nil {
		fmt.Fprintf(cmd.OutOrStdout(), "%s can be restored on %s.\n", dir, host)
	} else if exit.Of(err) == exit.Failed {
		err = fmt.Errorf("%s cannot restore %s:\n%w", host, dir, err)
	}
	return err
}
