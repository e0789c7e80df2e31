package vmcmd

import (
	"cmp"
	"errors"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/clonecheck/clonecheck/harness/lab"
	"github.com/clonecheck/clonecheck/initramfs/kernel"
	"github.com/clonecheck/clonecheck/vmm/snapshot"
)

const (
	maxClones = 1024
	// labMiBPerClone allows for what a clone writes, since it shares the rest of its memory.
	labMiBPerClone = 64
)

type restoreFlags struct {
	place   placeFlags
	follow  followFlags
	clones  restoreJob
	vps     int
	entropy string
}

func (h Host) restoreCommand() *cobra.Command {
	var f restoreFlags
	cmd := &cobra.Command{
		Use:   "restore DIR",
		Short: "Restore clones of a snapshot",
		Long: `Restores and repairs clones, all at once, and shows their consoles. With several clones, each line
starts with its clone's number, and input goes to all of them. If one fails, all end.

With one clone at a terminal, ` + escapeHelp,
		Example: `  clonecheck vm restore snap
  clonecheck vm restore snap --clones 8 --vps 4 --until served
  clonecheck vm restore snap --for 0s   # only see that it restores`,
		Args: cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error { return h.restore(cmd, &f, args[0]) },
	}
	f.place.register(cmd, "", "the lab's")
	f.follow.register(cmd, "end", listenUsage)
	flags := cmd.Flags()
	flags.IntVar(&f.clones.Clones, "clones", 1, "how many clones to run")
	flags.IntVar(&f.vps, "vps", 0, "how many VPs each has online (default: as many as the source)")
	flags.StringVar(&f.entropy, "entropy", "required", "for a guest that cannot take a seed: required refuses it, optional goes on")
	flags.BoolVar(&f.clones.SkipRepair, "no-repair", false, "give each clone a generation ID and nothing else")
	return cmd
}

func (h Host) restore(cmd *cobra.Command, f *restoreFlags, dir string) error {
	j, err := f.follow.job(cmd)
	switch {
	case err != nil:
		return err
	case f.clones.Clones < 1 || f.clones.Clones > maxClones:
		return fmt.Errorf("--clones is %d; use 1 to %d", f.clones.Clones, maxClones)
	case f.entropy != "required" && f.entropy != "optional":
		return fmt.Errorf("--entropy is %q; use required or optional", f.entropy)
	case f.follow.control != "" && f.clones.Clones > 1:
		return errors.New("--control is for one VM, so leave out --clones")
	}
	j.Snapshot, j.Restore, f.clones.EntropyOptional = dir, &f.clones, f.entropy == "optional"
	if cmd.Flags().Changed("vps") {
		f.clones.VPs = &f.vps
	}
	state, config, err := h.placeSnapshot(cmd, &f.place, &j)
	if err != nil {
		return err
	}
	if f.clones.SkipRepair && state.Guest != nil {
		fmt.Fprintln(cmd.ErrOrStderr(), "Without repair the workload stays held. To see it run, capture with --unprepared.")
	}
	return h.follow(cmd, &f.follow, j, config, nil)
}

// placeSnapshot settles the backend of a job that reads a snapshot, and returns its lab if it needs one.
func (h Host) placeSnapshot(cmd *cobra.Command, f *placeFlags, j *job) (*snapshot.State, *lab.Config, error) {
	ctx, progress := cmd.Context(), cmd.ErrOrStderr()
	saved, err := snapshot.Open(j.Snapshot)
	if err != nil {
		return nil, nil, failure{err}
	}
	defer saved.Close()
	state := &saved.State
	j.Backend = cmp.Or(f.backend, state.Backend)
	if inLab, err := h.UseLab(j.Backend, f.lab, progress); err != nil || !inLab {
		return state, nil, err
	}
	found, err := kernel.Find(ctx, kernel.Options{Path: f.kernel, Fetch: true, Progress: progress})
	if err != nil {
		return nil, nil, err
	}
	config, err := f.labConfig(ctx, progress, found, 3*int(state.Memory.Bytes>>20)+j.vms()*labMiBPerClone)
	return state, config, err
}

func (h Host) checkCommand() *cobra.Command {
	var f placeFlags
	cmd := &cobra.Command{
		Use:     "check DIR",
		Short:   "Say whether this host can restore a snapshot",
		Long:    "Compares a snapshot with this host, without running it. Exits 1, listing every mismatch, if they do not fit.",
		Example: "  clonecheck vm check snap\n  clonecheck vm check snap --lab always --lab-cpu max,-avx2",
		Args:    cobra.ExactArgs(1),
		RunE:    func(cmd *cobra.Command, args []string) error { return h.check(cmd, &f, args[0]) },
	}
	f.register(cmd, "", "the lab's")
	return cmd
}

func (h Host) check(cmd *cobra.Command, f *placeFlags, dir string) error {
	j := job{Snapshot: dir, Check: true}
	_, config, err := h.placeSnapshot(cmd, f, &j)
	if err != nil {
		return err
	}
	s, err := h.start(cmd.Context(), j, config)
	if err != nil {
		return err
	}
	defer s.close()
	host := "this host"
	if config != nil {
		host = "the lab"
	}
	select {
	case <-cmd.Context().Done():
		return cmd.Context().Err()
	case verdict, ok := <-s.events:
		if !ok {
			return s.ending
		}
		if verdict.Error != "" {
			return failure{fmt.Errorf("%s cannot restore %s:\n%s", host, dir, verdict.Error)}
		}
	}
	fmt.Fprintf(cmd.OutOrStdout(), "%s can be restored on %s.\n", dir, host)
	return nil
}
