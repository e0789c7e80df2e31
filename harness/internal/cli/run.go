package cli

import (
	"errors"
	"fmt"
	"os"
	"regexp"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/clonecheck/clonecheck/harness/internal/guest"
	"github.com/clonecheck/clonecheck/harness/internal/runner"
	"github.com/clonecheck/clonecheck/reports"
	"github.com/clonecheck/clonecheck/suites"
)

type runFlags struct {
	siteFlags
	run, skip, shard      string
	repeat                int
	out                   string
	require, knownFailing string
}

func runCommand() *cobra.Command {
	var f runFlags
	cmd := &cobra.Command{
		Use:   "run",
		Short: "Run the conformance suite",
		Example: `  clonecheck run --require all             # the in-tree VMM on KVM
  clonecheck run --run 'GEN-|ent/'         # by requirement or case
  clonecheck run --target exec:./adapter   # your own VMM
  clonecheck run --lab never --out results # on a CI runner`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error { return f.execute(cmd) },
	}
	f.register(cmd)
	flags := cmd.Flags()
	flags.StringVar(&f.run, "run", "", "run only the cases whose ID or requirement matches this regular expression")
	flags.StringVar(&f.skip, "skip", "", "leave out the cases whose ID or requirement matches this one")
	flags.StringVar(&f.shard, "shard", "", "run part I of N, as I/N")
	flags.IntVar(&f.repeat, "repeat", 1, "run each case this often; one failure fails it")
	flags.StringVar(&f.out, "out", "out", "the folder for reports and logs")
	flags.StringVar(&f.require, "require", "", "exit 1 unless these pass: core, all, or requirement IDs with commas")
	flags.StringVar(&f.knownFailing, "known-failing", "", "a file of case or requirement IDs whose failure does not change the exit code")
	return cmd
}

func (f *runFlags) execute(cmd *cobra.Command) error {
	// First of all, so that no way of failing leaves an earlier run's report in place.
	output, err := runner.OpenOutput(f.out, reports.Files...)
	if err != nil {
		return err
	}
	defer output.Close()
	stdout := cmd.OutOrStdout()
	run := &runner.Run{
		Suite: suites.All(), Repeat: f.repeat, Shard: f.shard, Output: output, Progress: stdout,
		Rerun: func(caseID string) string { return rerunCommand(cmd, caseID) },
	}
	if f.repeat < 1 || f.repeat > 10000 {
		return fmt.Errorf("--repeat is %d; use 1 to 10000", f.repeat)
	}
	if run.Selected, err = runner.Select(run.Suite.Cases, f.run, f.skip, f.shard); err != nil {
		return err
	}
	var policy reports.Policy
	if policy.Require, err = runner.Required(run.Suite.Requirements, f.require); err != nil {
		return err
	}
	if f.knownFailing != "" {
		if policy.KnownFailing, err = reports.ReadKnownFailing(f.knownFailing); err != nil {
			return err
		}
	}
	site, err := f.open(cmd.Context(), cmd.ErrOrStderr(), guest.Config{})
	if err != nil {
		return err
	}
	defer site.Close()

	report := run.Begin(site.target.report, site.guest)
	if site.target.unavailable != "" {
		err = run.Unavailable(site.target.unavailable)
	} else {
		fmt.Fprintf(stdout, "Running %d of %d cases on %s with Linux %s.\n", len(run.Selected), len(run.Suite.Cases), f.target, site.guest.Kernel)
		err = run.Execute(cmd.Context(), site.Site, site.workers)
	}
	if slices.ContainsFunc(report.Cases, func(c reports.Case) bool { return c.Runs > 0 }) {
		fmt.Fprint(stdout, "\n", report.Summary())
	}
	if err != nil {
		return err
	}
	fmt.Fprintf(stdout, "Reports are in %s.\n", f.out)
	if code, reasons := report.ExitCode(policy); code != 0 {
		return exitError{code, errors.New(strings.Join(reasons, "\n"))}
	}
	return nil
}

// rerunCommand repeats the flags that say what is tested, and none that say which cases or where to.
func rerunCommand(cmd *cobra.Command, caseID string) string {
	words := []string{shellQuote(os.Args[0]), "run"}
	cmd.Flags().Visit(func(flag *pflag.Flag) {
		if !slices.Contains([]string{"run", "skip", "shard", "repeat", "out", "require", "known-failing"}, flag.Name) {
			words = append(words, "--"+flag.Name, shellQuote(flag.Value.String()))
		}
	})
	return strings.Join(append(words, "--run", shellQuote("^"+caseID+"$")), " ")
}

var shellSafe = regexp.MustCompile(`^[\w@%+=:,./-]+$`)

func shellQuote(word string) string {
	if shellSafe.MatchString(word) {
		return word
	}
	return "'" + strings.ReplaceAll(word, "'", `'\''`) + "'"
}
