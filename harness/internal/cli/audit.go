package cli

import (
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/clonecheck/clonecheck/harness/internal/exit"
	"github.com/clonecheck/clonecheck/reports/auditreport"
)

type auditFlags struct {
	siteFlags
	plan auditPlan
}

func auditCommand() *cobra.Command {
	var f auditFlags
	cmd := &cobra.Command{
		Use:   "audit --image ARCHIVE | --rootfs EXT4|TAR|DIR [flags] [-- COMMAND [ARG]...]",
		Short: "Find what repeats in clones of your own image",
		Long: `Boots your image twice, from a disk, and clones it with and without repair. It finds the keys,
secrets and IDs in files that repeat, and the processes that keep random state or an identity
from before the snapshot. Each finding has a recipe.

Exit codes: 0 nothing repeats or is suspected; 1 something does or is; 2 wrong usage, a failed
boot, hook or restore, or a check that proves nothing; 3 this host cannot run the audit.`,
		Example: `  docker save myimage > image.tar
  clonecheck audit --image image.tar
  clonecheck audit --image image.tar --hooks hooks --check 'app token' --out out/audit
  clonecheck audit --rootfs debian.ext4 --init`,
		RunE: func(cmd *cobra.Command, args []string) error {
			f.Image.Workload = args
			return f.execute(cmd)
		},
	}
	f.register(cmd)
	flags := cmd.Flags()
	flags.StringVar(&f.plan.Image, "image", "", "your container image: the archive of docker save, or an OCI archive or layout")
	flags.StringVar(&f.plan.RootFS, "rootfs", "", "your root file system: a folder, or a raw ext4 image or a tar file, which may be compressed; it is only read")
	flags.BoolVar(&f.plan.OwnInit, "init", false, "boot the image's /sbin/init, or COMMAND, as PID 1")
	flags.StringVar(&f.Image.Hooks, "hooks", "", "a folder of hooks to add to it")
	flags.StringSliceVar((*[]string)(&f.plan.Restart), "restart", nil, "what the agent restarts in each clone: workload, workload:notify or NAME.service; may be repeated")
	flags.StringArrayVar((*[]string)(&f.plan.WarmUps), "warm-up", nil, "a command to run in the guest before the snapshot, such as a first request; may be repeated")
	flags.StringArrayVar((*[]string)(&f.plan.Commands), "check", nil, "a command whose tokens must differ between clones, and which also runs before the snapshot; may be repeated")
	flags.StringArrayVar((*[]string)(&f.plan.Files), "file", nil, "a file, folder or pattern in the guest that must differ; may be repeated")
	flags.StringArrayVar((*[]string)(&f.plan.Allowed), "allow", nil, "a file, pattern, command or process that may repeat; may be repeated")
	flags.StringVar(&f.plan.Until, "until", "", "capture once the workload has written this text (default: once the guest is idle)")
	flags.DurationVar(&f.plan.Delay, "for", time.Second, "capture this much later")
	flags.DurationVar(&f.plan.Settle, "settle", 0, "let each clone run at least this long before it is read")
	flags.DurationVar(&f.plan.Timeout, "timeout", 0, "the time for the whole audit (default: no limit but each step's own)")
	flags.DurationVar(&f.plan.HookTimeout, "hook-timeout", 0, "the time for the hooks of one event (default: 45s, or 3m under emulation)")
	flags.StringVar(&f.plan.Out, "out", "", "a folder for audit.json, junit.xml, audit.html and the logs")
	flags.Lookup("memory").Usage = "RAM in MiB (default 512)"
	_ = flags.MarkHidden("initramfs")
	_ = flags.MarkHidden("agent")
	return cmd
}

func (f *auditFlags) execute(cmd *cobra.Command) error {
	switch {
	case (f.plan.RootFS == "") == (f.plan.Image == ""):
		return errors.New("name either your image or your files: clonecheck audit --image ARCHIVE, or clonecheck audit --rootfs EXT4|TAR|DIR -- COMMAND")
	case f.Image.Initramfs != "" || f.Image.Agent != "":
		return errors.New("an audit uses the reference agent; to test --initramfs or --agent, use `clonecheck run`")
	}
	f.plan.Setup = f.options(cmd)
	result, err := f.plan.Execute(cmd.Context())
	if result == nil {
		return err
	}
	if result.Error == "" {
		fmt.Fprint(cmd.OutOrStdout(), result)
	}
	if err != nil {
		return err
	}
	if f.plan.Out != "" {
		fmt.Fprintf(cmd.OutOrStdout(), "The result is in %s.\n", f.plan.Out)
	}
	switch findings := result.Findings(); result.Outcome {
	case auditreport.Pass:
		return nil
	case auditreport.Findings:
		return exit.Failed.Wrap(fmt.Errorf("the audit has findings (%d), the first of them %s", len(findings), findings[0].Name))
	case auditreport.Incomplete:
		return errors.New("the audit is incomplete; correct the files and commands that were not audited")
	case auditreport.Unavailable:
		return exit.Unavailable.New(result.Error)
	default:
		return errors.New(strings.Join(append([]string{result.Error}, result.Said...), "; "))
	}
}
