package cli

import (
	"context"
	"errors"
	"fmt"
	"os"

	"github.com/spf13/cobra"

	"github.com/clonecheck/clonecheck/guestagent/fingerprint"
	"github.com/clonecheck/clonecheck/harness/internal/exit"
	"github.com/clonecheck/clonecheck/harness/internal/output"
	"github.com/clonecheck/clonecheck/harness/internal/version"
	"github.com/clonecheck/clonecheck/reports/auditreport"
	"github.com/clonecheck/clonecheck/suites/compare"
)

type compareFlags struct {
	compare.Comparison
	keyFile, out string
}

func compareCommand() *cobra.Command {
	var f compareFlags
	cmd := &cobra.Command{
		Use:   "compare FINGERPRINT FINGERPRINT... [flags]",
		Short: "Find what repeats in running clones, from their fingerprints",
		Long: `Compares what clonecheck-agent fingerprint printed in two or more clones, whatever made them.
It finds the identities, addresses, keys, seeds and tokens that they share.

Exit codes: 0 nothing repeats or is suspected; 1 something does or is; 2 wrong usage, fingerprints
that cannot be compared, something that could not be read, or a check that proves nothing.`,
		Example: `  openssl rand -hex 32 > key
  for vm in a b; do ssh root@$vm clonecheck-agent fingerprint < key > $vm.json; done
  clonecheck compare --key-file key a.json b.json`,
		Args: func(_ *cobra.Command, paths []string) error {
			if len(paths) < 2 {
				return errors.New("name two or more fingerprints: clonecheck compare A.json B.json")
			}
			return nil
		},
		RunE: f.execute,
	}
	flags := cmd.Flags()
	flags.StringVar(&f.keyFile, "key-file", "", "the fingerprints' key, to show the names of your files and checks")
	flags.StringArrayVar(&f.Allowed, "allow", nil, "a file, pattern, address or command that may repeat; may be repeated")
	flags.StringVar(&f.out, "out", "", "a folder for compare.json, junit.xml and compare.html")
	return cmd
}

func (f *compareFlags) execute(cmd *cobra.Command, paths []string) (err error) {
	var folder *output.Folder
	if f.out != "" {
		// This comes first, so that an earlier pass does not outlive fingerprints that cannot be compared.
		if folder, err = output.Open(f.out, output.Layout{Results: auditreport.Compare.Files(), Wrote: auditreport.Compare.Wrote}); err != nil {
			return err
		}
		defer folder.Close()
	}
	result := auditreport.Result{Clones: paths, Outcome: auditreport.Broken}
	if err = f.read(cmd.Context(), paths); err != nil {
		result.Error = err.Error()
	} else {
		result = f.Result()
		fmt.Fprint(cmd.OutOrStdout(), result)
	}
	if result.Suite = version.String(); folder != nil {
		err = errors.Join(err, folder.Explain(result.Write(f.out)))
	}
	if err != nil {
		return err
	}
	if folder != nil {
		fmt.Fprintf(cmd.OutOrStdout(), "The result is in %s.\n", f.out)
	}
	switch findings := result.Findings(); result.Outcome {
	case auditreport.Pass:
		return nil
	case auditreport.Findings:
		return exit.Failed.Wrap(fmt.Errorf("the comparison has findings (%d), the first of them %s", len(findings), findings[0].Name))
	default:
		return errors.New("the comparison is incomplete; correct what was not compared, and take the fingerprints again")
	}
}

func (f *compareFlags) read(ctx context.Context, paths []string) (err error) {
	if f.keyFile != "" {
		if f.Key, err = fingerprint.ReadKeyFile(f.keyFile); err != nil {
			return err
		}
	}
	for _, path := range paths {
		taken, err := readFingerprint(path)
		if err != nil {
			return fmt.Errorf("%s: %w", path, err)
		}
		if err := errors.Join(f.Add(path, taken), ctx.Err()); err != nil {
			return err
		}
	}
	return nil
}

func readFingerprint(path string) (*fingerprint.Fingerprint, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, errors.Unwrap(err)
	}
	defer file.Close()
	return fingerprint.Read(file)
}
