package cli

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
	"golang.org/x/sys/unix"

	"github.com/clonecheck/clonecheck/harness/internal/console"
	"github.com/clonecheck/clonecheck/harness/internal/guest"
	"github.com/clonecheck/clonecheck/harness/internal/setup"
	"github.com/clonecheck/clonecheck/harness/internal/worker"
	"github.com/clonecheck/clonecheck/vmm/contract"
)

type bootFlags struct {
	siteFlags
	follow  followFlags
	host    guest.HostFiles
	machine worker.Boot
	online  int
	// diskMiB is the room that --disk takes.
	diskMiB int
}

func (f *bootFlags) register(cmd *cobra.Command, action, controlUsage string) {
	f.registerBackend(cmd, "kvm")
	f.registerImage(cmd)
	f.follow.register(cmd, action, controlUsage)
	flags := cmd.Flags()
	flags.Lookup("agent").Usage = "your own agent, which gets the workload as its arguments"
	flags.StringVar(&f.Image.Hooks, "hooks", "", "a folder of programs for the agent to run around snapshots and restores")
	flags.StringArrayVar(&f.host.Programs, "program", nil, "another program of this host to pack; may be repeated")
	flags.StringArrayVar(&f.host.Files, "file", nil, "a file or folder to pack at its absolute path; may be repeated")
	flags.IntVar(&f.machine.VPs, "vps", 1, "the capacity: how many VPs the guest and its clones can have")
	flags.IntVar(&f.online, "online", 0, "how many of them Linux starts (default: all)")
	flags.StringVar(&f.machine.CPUProfile, "cpu-profile", "", "narrow the CPU, so that snapshots restore on other models: "+strings.Join(contract.Profiles(), " or "))
	flags.StringVar(&f.machine.DiskImage, "disk", "", "a raw image, which is only read: the guest gets a copy of it as /dev/vda")
	listVar(flags, &f.machine.Cmdline, "cmdline", " ", "more for the kernel's command line")
}

func bootCommand() *cobra.Command {
	var f bootFlags
	cmd := &cobra.Command{
		Use:   "boot [flags] [-- PROGRAM [ARG]...]",
		Short: "Boot a guest and attach to its console",
		Long: `Boots a guest whose agent runs PROGRAM, a program of this host that is packed with its libraries.
The guest powers off when it exits.

At a terminal, ` + console.EscapeHelp,
		Example: `  clonecheck vm boot --program ls --program cat -- sh
  echo 'echo hello' | clonecheck vm boot -- sh
  clonecheck vm boot --control vm.sock --vps 4 --online 1 --hooks hooks -- ./server`,
		RunE: f.boot,
	}
	f.register(cmd, "end", listenUsage)
	return cmd
}

func snapshotCommand() *cobra.Command {
	var f bootFlags
	var o console.Order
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
			if err := worker.CheckDestination(o.Dir); err != nil {
				return err
			}
			if f.follow.Control == "" {
				f.follow.Last = &o
				return f.boot(cmd, args[1:])
			}
			unused := args[1:]
			cmd.Flags().Visit(func(flag *pflag.Flag) {
				if !slices.Contains([]string{"control", "unprepared", "timeout", "verbose"}, flag.Name) {
					unused = append(unused, "--"+flag.Name)
				}
			})
			if len(unused) > 0 {
				return fmt.Errorf("--control captures a guest that is already running, so leave out %s", strings.Join(unused, " "))
			}
			return o.Place(cmd.Context(), f.follow.Control, f.follow.VMs.Timeout)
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
	case m.CPUProfile != "" && !slices.Contains(contract.Profiles(), m.CPUProfile):
		return fmt.Errorf("--cpu-profile is %q; use %s", m.CPUProfile, strings.Join(contract.Profiles(), " or "))
	}
	if image := f.machine.DiskImage; image != "" {
		info, err := os.Stat(image)
		if err != nil {
			return fmt.Errorf("--disk: %w", err)
		}
		if !info.Mode().IsRegular() || info.Size() == 0 || info.Size()%512 != 0 {
			return fmt.Errorf("--disk %s is not a raw image: that is a regular file of whole 512-byte sectors", image)
		}
		f.diskMiB = usedMiB(image)
	}
	return f.follow.validate(1)
}

func (f *bootFlags) boot(cmd *cobra.Command, workload []string) error {
	if err := f.validate(); err != nil {
		return err
	}
	f.Image.Workload, f.Image.Host = workload, &f.host
	return f.follow.follow(cmd, "getting the kernel and packing the guest", func() (*setup.Setup, error) { return f.open(cmd) })
}

func (f *bootFlags) open(cmd *cobra.Command) (*setup.Setup, error) {
	s, err := f.openBackend(cmd)
	if err != nil {
		return nil, err
	}
	m, cmdline := f.machine, s.Guest.Cmdline+" clonecheck.agent"
	if f.online > 0 {
		cmdline += fmt.Sprint(" maxcpus=", f.online)
	}
	m.Kernel, m.Initramfs, m.MemoryMiB, m.Cmdline = s.Guest.Kernel, s.Guest.Initramfs, s.Guest.MemoryMiB, cmdline+" "+m.Cmdline
	f.follow.VMs.Boot = &m
	// The lab holds the guest's files, its RAM and disk, and a snapshot of those.
	s.SizeLab(3 * (m.MemoryMiB + f.diskMiB))
	return s, nil
}

// usedMiB returns the room that a file takes without its holes, or zero if there is no such file.
func usedMiB(path string) int {
	var stat unix.Stat_t
	if unix.Stat(path, &stat) != nil {
		return 0
	}
	return int(stat.Blocks * 512 >> 20)
}
