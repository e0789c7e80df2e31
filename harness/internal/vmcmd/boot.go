package vmcmd

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/clonecheck/clonecheck/harness/internal/guest"
	"github.com/clonecheck/clonecheck/harness/internal/scratch"
	"github.com/clonecheck/clonecheck/harness/lab"
	"github.com/clonecheck/clonecheck/initramfs/kernel"
	"github.com/clonecheck/clonecheck/vmm/contract"
	"github.com/clonecheck/clonecheck/vmm/snapshot"
)

type bootFlags struct {
	place   placeFlags
	follow  followFlags
	image   imageFlags
	machine bootJob
	online  int
}

func (f *bootFlags) register(cmd *cobra.Command, action, controlUsage string) {
	f.place.register(cmd, "kvm", "the guest's")
	f.follow.register(cmd, action, controlUsage)
	f.image.register(cmd)
	flags := cmd.Flags()
	flags.IntVar(&f.machine.VPs, "vps", 1, "the capacity: how many VPs the guest and its clones can have")
	flags.IntVar(&f.online, "online", 0, "how many of them Linux starts (default: all)")
	flags.IntVar(&f.machine.MemoryMiB, "memory", 256, "RAM in MiB, which also holds the guest's files")
	flags.StringVar(&f.machine.CPUProfile, "cpu-profile", "", "narrow the CPU, so that snapshots restore on other models: "+strings.Join(contract.Profiles(), " or "))
	flags.StringVar(&f.machine.Cmdline, "cmdline", "", "more for the kernel's command line")
}

func (h Host) bootCommand() *cobra.Command {
	var f bootFlags
	cmd := &cobra.Command{
		Use:   "boot [flags] [-- PROGRAM [ARG]...]",
		Short: "Boot a guest and attach to its console",
		Long: `Boots a guest whose agent runs PROGRAM, a program of this host that is packed with its libraries.
The guest powers off when it exits.

At a terminal, ` + escapeHelp,
		Example: `  clonecheck vm boot --program ls --program cat -- sh
  echo 'echo hello' | clonecheck vm boot -- sh
  clonecheck vm boot --control vm.sock --vps 4 --online 1 --hooks hooks -- ./server`,
		RunE: func(cmd *cobra.Command, args []string) error { return h.boot(cmd, &f, args, nil) },
	}
	f.register(cmd, "end", listenUsage)
	return cmd
}

func (h Host) snapshotCommand() *cobra.Command {
	var f bootFlags
	var o order
	cmd := &cobra.Command{
		Use:   "snapshot DIR [flags] [-- PROGRAM [ARG]...]",
		Short: "Capture a new guest, or one that is running",
		Long: `Boots a guest as 'vm boot' does, waits for its agent, then for --until, then for --for, and captures it
into the new directory DIR. With --control it captures a running guest instead, which carries on.`,
		Example: `  clonecheck vm snapshot snap --until listening -- ./server
  clonecheck vm snapshot snap --control vm.sock`,
		RunE: func(cmd *cobra.Command, args []string) error {
			if len(args) == 0 || args[0] == "" || cmd.ArgsLenAtDash() == 0 {
				return errors.New("name the directory to create: clonecheck vm snapshot DIR -- PROGRAM")
			}
			o.Dir = args[0]
			if err := checkDestination(o.Dir); err != nil {
				return err
			}
			if f.follow.control == "" {
				return h.boot(cmd, &f, args[1:], &o)
			}
			unused := args[1:]
			cmd.Flags().Visit(func(flag *pflag.Flag) {
				if !slices.Contains([]string{"control", "unprepared", "timeout"}, flag.Name) {
					unused = append(unused, "--"+flag.Name)
				}
			})
			if len(unused) > 0 {
				return fmt.Errorf("--control captures a guest that is already running, so leave out %s", strings.Join(unused, " "))
			}
			ctx, cancel := context.WithTimeout(cmd.Context(), f.follow.timeout)
			defer cancel()
			return o.place(ctx, f.follow.control)
		},
	}
	f.register(cmd, "capture", "capture the running guest that listens on this socket")
	cmd.Flags().BoolVar(&o.Unprepared, "unprepared", false, "capture without the guest's help, for 'vm restore --no-repair'")
	return cmd
}

func (f *bootFlags) validate() error {
	switch m := f.machine; {
	case m.VPs < 1 || f.online < 0 || f.online > m.VPs:
		return fmt.Errorf("--vps is %d and --online %d; a guest needs 1 ≤ online ≤ vps", m.VPs, f.online)
	case m.MemoryMiB < 1 || m.MemoryMiB > snapshot.MaxMemoryBytes>>20:
		return fmt.Errorf("--memory is %d; give 1 to %d MiB", m.MemoryMiB, snapshot.MaxMemoryBytes>>20)
	case m.CPUProfile != "" && !slices.Contains(contract.Profiles(), m.CPUProfile):
		return fmt.Errorf("--cpu-profile is %q; use %s", m.CPUProfile, strings.Join(contract.Profiles(), " or "))
	}
	return nil
}

func (h Host) boot(cmd *cobra.Command, f *bootFlags, workload []string, last *order) error {
	ctx, progress := cmd.Context(), cmd.ErrOrStderr()
	j, err := f.follow.job(cmd)
	if err := errors.Join(err, f.validate()); err != nil {
		return err
	}
	image, err := f.image.config(workload)
	if err != nil {
		return err
	}
	inLab, err := h.UseLab(f.place.backend, f.place.lab, progress)
	if err != nil {
		return err
	}
	if image.Kernel, err = kernel.Find(ctx, kernel.Options{Path: f.place.kernel, Fetch: true, Progress: progress}); err != nil {
		return err
	}
	dir, err := scratch.New()
	if err != nil {
		return err
	}
	defer dir.Close()
	files, _, err := guest.Build(image, dir.Path)
	if err != nil {
		return err
	}
	machine := f.machine
	if least := guest.LeastMemoryMiB(files); machine.MemoryMiB < least {
		return fmt.Errorf("the guest's kernel and files do not fit in %d MiB; give --memory at least %d", machine.MemoryMiB, least)
	}
	machine.Kernel, machine.Initramfs, machine.Cmdline = files.Kernel, files.Initramfs, files.Cmdline+" clonecheck.agent"
	if f.online > 0 {
		machine.Cmdline += fmt.Sprint(" maxcpus=", f.online)
	}
	machine.Cmdline += " " + f.machine.Cmdline
	j.Backend, j.Boot = f.place.backend, &machine

	var config *lab.Config
	if inLab {
		// The lab holds the guest's files, its RAM and a snapshot of that.
		if config, err = f.place.labConfig(ctx, progress, image.Kernel, 3*machine.MemoryMiB); err != nil {
			return err
		}
		config.Files = []string{files.Kernel, files.Initramfs}
	}
	return h.follow(cmd, &f.follow, j, config, last)
}
