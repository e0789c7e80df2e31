package cli

import (
	"fmt"

	"github.com/spf13/cobra"

	"github.com/clonecheck/clonecheck/harness/internal/selftest"
	"github.com/clonecheck/clonecheck/harness/internal/worker"
	"github.com/clonecheck/clonecheck/harness/lab"
	"github.com/clonecheck/clonecheck/internal/arch"
	"github.com/clonecheck/clonecheck/reports"
	"github.com/clonecheck/clonecheck/suites"
	"github.com/clonecheck/clonecheck/suites/mutants"
)

func selftestCommand() *cobra.Command {
	var f siteFlags
	var run selftest.Run
	cmd := &cobra.Command{
		Use:   "selftest",
		Short: "Show that the suite catches deliberately broken VMMs",
		Long: `Runs each mutant, a broken wrapper around the in-tree VMM or the agent, against the
cases of its own requirements and one of another. Only a failed check of its own
requirement catches it. A survivor exits 1, and so does a failed check of a
requirement that the mutant does not break. Conforming variants must pass.`,
		Example: "  clonecheck selftest\n  clonecheck selftest --run 'CLK-|early-thaw' --repeat 5",
		Args:    cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			run.Cases, run.Setup, run.Progress = suites.All().Cases, f.options(cmd), cmd.OutOrStdout()
			switch {
			case lab.Architecture(f.LabHost) == arch.ARM64:
				run.Setup.Target.OnKVM = true // The observer sees nothing of TCG.
				run.Subjects, run.Bystanders, run.Control = tampered(f.Target.Name), mutants.ARM64Bystanders, true
			case f.Target.Name == "kvm":
				run.Subjects, run.Bystanders = subjects(""), mutants.Bystanders
				for _, requirement := range suites.All().Requirements {
					if requirement.Level == reports.Core {
						run.Core = append(run.Core, requirement.ID)
					}
				}
			case f.Target.Name == mutants.QEMU:
				run.Subjects, run.Bystanders = subjects(mutants.QEMU), mutants.QEMUBystanders
			default:
				return fmt.Errorf("--target is %q; there are mutants of kvm and of %s", f.Target.Name, mutants.QEMU)
			}
			return run.Execute(cmd.Context())
		},
	}
	flags := cmd.Flags()
	f.registerPlace(cmd)
	f.registerJobs(cmd)
	flags.StringVar(&f.Target.Name, "target", "kvm", "whose mutants to try: kvm, or qemu for what the in-tree VMM lacks; on arm64, any VMM of another project")
	flags.StringVar(&f.Target.VMMPath, "vmm-path", "", "the program of that VMM (default: the one on PATH)")
	listVar(flags, &run.Pattern, "run", "|", "try only the mutants whose ID or requirement matches this regular expression")
	flags.StringVar(&run.Out, "out", "out/selftest", "the folder for selftest.json and logs")
	flags.BoolVar(&run.Thorough, "thorough", false, "run every case against each mutant, which takes minutes for each")
	flags.IntVar(&run.Repeat, "repeat", 1, "try each mutant this many times; it must be caught each time")
	return cmd
}

// tampered returns the mutants that the observer makes of a target on arm64.
func tampered(target string) (all []selftest.Subject) {
	for _, m := range mutants.ARM64 {
		if m.On == "" || m.On == target {
			variant := worker.Variant{Name: m.ID, Tamper: m.Tamper, HostFlags: m.HostFlags}
			all = append(all, selftest.Subject{Variant: variant, Title: m.Title, Requirements: m.Requirements, Also: m.Also, Aim: m.Aim})
		}
	}
	return all
}

func subjects(on string) (all []selftest.Subject) {
	for _, m := range mutants.All() {
		if m.On != on {
			continue
		}
		variant := worker.Variant{Name: m.ID, AdapterArgs: []string{m.ID}, OwnTemplates: m.NeedsOwnTemplates(), Outside: m.Outside, HostFlags: m.HostFlags}
		if variant.OwnTemplates {
			variant.Cmdline = "clonecheck." + selftest.MutantParam + "=" + m.ID
		}
		all = append(all, selftest.Subject{
			Variant: variant, Title: m.Title, Kind: string(m.Kind), Requirements: m.Requirements, Also: m.Also, Aim: m.Aim,
			MustPass: m.Kind == mutants.Conforming || m.Kind == mutants.UnseenLie, Unseen: m.Kind == mutants.UnseenLie,
		})
	}
	return all
}
