package cli

import (
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/clonecheck/clonecheck/harness"
	"github.com/clonecheck/clonecheck/harness/internal/exit"
	"github.com/clonecheck/clonecheck/harness/internal/runner"
	"github.com/clonecheck/clonecheck/internal/lazy"
	"github.com/clonecheck/clonecheck/reports"
	"github.com/clonecheck/clonecheck/suites"
)

func runCommand() *cobra.Command {
	var f siteFlags
	var plan runner.Plan
	var fresh bool
	cmd := &cobra.Command{
		Use:   "run",
		Short: "Run the conformance suite",
		Example: `  clonecheck run --require all             # the in-tree VMM on KVM
  clonecheck run --quick                   # for each commit
  clonecheck run --run 'GEN-|ent/'         # by requirement or case
  clonecheck run --target exec:./adapter   # your own VMM
  clonecheck run --lab never --out results # on a CI runner`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			plan.Suite, plan.Setup, plan.Progress = suites.All(), f.options(cmd), cmd.OutOrStdout()
			plan.Rerun = func(caseID string) string { return rerunCommand(cmd, caseID) }
			plan.Reuse = !fresh
			return runSuite(cmd, plan)
		},
	}
	f.register(cmd)
	flags := cmd.Flags()
	listVar(flags, &plan.Run, "run", "|", "run only the cases whose ID or requirement matches this regular expression")
	listVar(flags, &plan.Skip, "skip", "|", "leave out the cases whose ID or requirement matches this one")
	flags.BoolVar(&plan.Quick, "quick", false, "run only the quick cases, which cover every core requirement")
	f.registerJobs(cmd)
	flags.BoolVar(&fresh, "fresh", false, "boot the lab and the templates, even if this one case has just run with the same inputs")
	flags.StringVar((*string)(&f.Observer), "observer", string(harness.ObserveAuto),
		"supply test controls by tracing the VMM's KVM calls: auto (those that its adapter lacks), always or never")
	flags.StringVar(&f.Target.RestoreVMMPath, "restore-vmm-path", "", "another build of the VMM, which restores what the one of --vmm-path captured")
	flags.StringVar(&plan.Commit, "vmm-commit", "", "the commit that the VMM was built from, for the report and its bug reports")
	flags.StringVar(&plan.Shard, "shard", "", "run part I of N, as I/N")
	flags.IntVar(&plan.Repeat, "repeat", 1, "run each case this often; one failure fails it")
	flags.StringVar(&plan.Out, "out", "out", "the folder for reports and logs")
	listVar(flags, &plan.Require, "require", ",", "exit 1 unless these pass: core, all, or requirement IDs with commas")
	registerFailOn(cmd, &plan.FailOn)
	flags.StringArrayVar(&plan.KnownFailing, "known-failing", nil, "a file of case or requirement IDs that may fail or be unsupported; may be repeated")
	flags.StringVar(&plan.WriteKnownFailing, "write-known-failing", "", "write such a file from this run's result")
	return cmd
}

func runSuite(cmd *cobra.Command, plan runner.Plan) error {
	stdout := cmd.OutOrStdout()
	report, policy, err := plan.Execute(cmd.Context())
	if report != nil && slices.ContainsFunc(report.Cases, func(c reports.Case) bool { return c.Runs > 0 }) {
		fmt.Fprint(stdout, "\n", report.Summary())
	}
	if err != nil {
		return err
	}
	fmt.Fprintf(stdout, "Reports are in %s.\n", plan.Out)
	if code, reasons := report.ExitCode(policy); code != 0 {
		return exit.Code(code).New(strings.Join(reasons, "\n"))
	}
	return nil
}

// rerunCommand repeats the flags that say what is tested, and none that say which cases or where to.
func rerunCommand(cmd *cobra.Command, caseID string) string {
	words := []string{shellQuote(os.Args[0]), "run"}
	cmd.Flags().Visit(func(flag *pflag.Flag) {
		if !slices.Contains([]string{"run", "skip", "quick", "fresh", "jobs", "shard", "repeat", "out", "require", "fail-on", "known-failing", "write-known-failing", "verbose"}, flag.Name) {
			words = append(words, "--"+flag.Name, shellQuote(flag.Value.String()))
		}
	})
	return strings.Join(append(words, "--run", shellQuote("^"+caseID+"$")), " ")
}

var shellSafe = lazy.Regexp(`^[\w@%+=:,./-]+$`)

func shellQuote(word string) string {
	if shellSafe().MatchString(word) {
		return word
	}
	return "'" + strings.ReplaceAll(word, "'", `'\''`) + "'"
}
