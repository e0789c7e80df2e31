package cli

import (
	"errors"
	"fmt"
	"os"
	"path"
	"time"

	"github.com/spf13/cobra"

	"github.com/clonecheck/clonecheck/harness/internal/guest"
	"github.com/clonecheck/clonecheck/suites"
)

// maxAuditWait keeps the waits of an audit well within the time of a case.
const maxAuditWait = 20 * time.Second

type auditFlags struct {
	siteFlags
	image guest.Config
	plan  suites.AuditPlan
}

func auditCommand() *cobra.Command {
	var f auditFlags
	cmd := &cobra.Command{
		Use:   "audit --rootfs TAR|DIR [flags] -- COMMAND [ARG]...",
		Short: "List what repeats in clones of your own files and workload",
		Long: `Runs COMMAND in your root file system, from RAM, and clones it twice without repair and twice with
it. It compares identity files, host keys, seeds, and the files and commands that you name.
Exits 1 if any is the same in both repaired clones.`,
		Example: `  docker export "$(docker create myimage)" > root.tar
  clonecheck audit --rootfs root.tar --until listening --check 'app token' -- app serve
  clonecheck audit --rootfs root --hooks hooks --file '/var/lib/app/*.id' -- /usr/bin/app`,
		RunE: func(cmd *cobra.Command, args []string) error {
			f.image.Workload = args
			return f.execute(cmd)
		},
	}
	f.register(cmd)
	flags := cmd.Flags()
	flags.StringVar(&f.image.Root, "rootfs", "", "your root file system: a folder, or an uncompressed tar file")
	flags.StringVar(&f.image.Hooks, "hooks", "", "a folder of hooks to add to it")
	flags.StringArrayVar(&f.plan.Commands, "check", nil, "a command whose output must differ between clones; may be repeated")
	flags.StringArrayVar(&f.plan.Files, "file", nil, "a file, folder or pattern in the guest that must differ; may be repeated")
	flags.StringArrayVar(&f.plan.Allowed, "allow", nil, "a file, pattern or command that may repeat; may be repeated")
	flags.StringVar(&f.plan.Until, "until", "", "capture once the workload has written this text")
	flags.DurationVar(&f.plan.Delay, "for", time.Second, "capture this long after the start, or after the text of --until")
	flags.DurationVar(&f.plan.Settle, "settle", 0, "let each clone run this long before it is read")
	flags.IntVar(&f.plan.MemoryMiB, "memory", 0, "RAM in MiB (default: room for the files, and 256 more)")
	_ = flags.MarkHidden("initramfs")
	_ = flags.MarkHidden("agent")
	return cmd
}

func (f *auditFlags) validate() error {
	switch {
	case f.image.Root == "" || len(f.image.Workload) == 0:
		return errors.New("name your files and a command that keeps running: clonecheck audit --rootfs TAR|DIR -- COMMAND")
	case f.initramfs != "" || f.agent != "":
		return errors.New("an audit uses the reference agent; to test --initramfs or --agent, use `clonecheck run`")
	case min(f.plan.Delay, f.plan.Settle) < 0 || max(f.plan.Delay, f.plan.Settle) > maxAuditWait:
		return fmt.Errorf("--for and --settle take 0s to %v; for a slow start, use --until", maxAuditWait)
	}
	for _, pattern := range f.plan.Files {
		if _, err := path.Match(pattern, ""); err != nil || !path.IsAbs(pattern) {
			return fmt.Errorf("--file %q is not an absolute path or pattern", pattern)
		}
	}
	if _, err := os.Stat(f.image.Root); err != nil {
		return fmt.Errorf("--rootfs: %w", err)
	}
	_, err := guest.HooksIn(f.image.Hooks)
	return err
}

func (f *auditFlags) execute(cmd *cobra.Command) error {
	if err := f.validate(); err != nil {
		return err
	}
	site, err := f.open(cmd.Context(), cmd.ErrOrStderr(), f.image)
	if err != nil {
		return err
	}
	defer site.Close()
	if site.target.unavailable != "" {
		return site.show(cmd)
	}
	least := guest.LeastMemoryMiB(site.Guest)
	if !cmd.Flags().Changed("memory") {
		// An even number, since some VMMs take no other.
		f.plan.MemoryMiB = least&^1 + 256
	} else if f.plan.MemoryMiB < least {
		return fmt.Errorf("the guest's kernel and files do not fit in %d MiB; give --memory at least %d", f.plan.MemoryMiB, least)
	}
	if err := site.addPlan(f.plan); err != nil {
		return err
	}
	if site.Lab != nil {
		// The lab holds the image, a running guest and two snapshots.
		site.Lab.MemoryMiB = 2048 + 4*f.plan.MemoryMiB
	}
	return site.show(cmd)
}
