package cli

import (
	"errors"
	"fmt"
	"time"

	"github.com/spf13/cobra"

	"github.com/clonecheck/clonecheck/harness/internal/site"
	"github.com/clonecheck/clonecheck/harness/internal/worker"
	"github.com/clonecheck/clonecheck/suites/commands/audit"
)

var auditCall = worker.Command[audit.Plan, audit.Result]{Name: "audit", Run: audit.Run}

type auditFlags struct {
	siteFlags
	plan audit.Plan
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
			f.Image.Workload, f.SpareMiB = args, 256
			return f.execute(cmd)
		},
	}
	f.register(cmd)
	flags := cmd.Flags()
	flags.StringVar(&f.Image.Root, "rootfs", "", "your root file system: a folder, or an uncompressed tar file")
	flags.StringVar(&f.Image.Hooks, "hooks", "", "a folder of hooks to add to it")
	flags.StringArrayVar(&f.plan.Commands, "check", nil, "a command whose output must differ between clones; may be repeated")
	flags.StringArrayVar(&f.plan.Files, "file", nil, "a file, folder or pattern in the guest that must differ; may be repeated")
	flags.StringArrayVar(&f.plan.Allowed, "allow", nil, "a file, pattern or command that may repeat; may be repeated")
	flags.StringVar(&f.plan.Until, "until", "", "capture once the workload has written this text")
	flags.DurationVar(&f.plan.Delay, "for", time.Second, "capture this long after the start, or after the text of --until")
	flags.DurationVar(&f.plan.Settle, "settle", 0, "let each clone run this long before it is read")
	flags.Lookup("memory").Usage = "RAM in MiB (default: room for the files, and 256 more)"
	_ = flags.MarkHidden("initramfs")
	_ = flags.MarkHidden("agent")
	return cmd
}

func (f *auditFlags) execute(cmd *cobra.Command) error {
	switch {
	case f.Image.Root == "" || len(f.Image.Workload) == 0:
		return errors.New("name your files and a command that keeps running: clonecheck audit --rootfs TAR|DIR -- COMMAND")
	case f.Image.Initramfs != "" || f.Image.Agent != "":
		return errors.New("an audit uses the reference agent; to test --initramfs or --agent, use `clonecheck run`")
	}
	if err := f.plan.Validate(); err != nil {
		return err
	}
	result, err := site.Call(cmd.Context(), f.options(cmd), auditCall, f.plan, nil)
	if err != nil {
		return err
	}
	fmt.Fprint(cmd.OutOrStdout(), result)
	if err = repeatingError(result.Repeating()); err == nil && len(result.NotAudited) > 0 {
		err = errors.New("the audit is incomplete; correct the files and commands that were not audited")
	}
	return err
}
