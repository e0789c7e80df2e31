// Package suitetest runs a suite under `go test`, in any module.
//
// The test binary is also the guest's init, the lab's init and the worker. The worker runs the calling test
// again up to its call of Run, perhaps in a lab, so that test should only build the suite and call Run.
package suitetest

import (
	"cmp"
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
	"regexp"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/clonecheck/clonecheck/harness"
	"github.com/clonecheck/clonecheck/harness/adapter"
	"github.com/clonecheck/clonecheck/harness/internal/exit"
	"github.com/clonecheck/clonecheck/harness/internal/guest"
	"github.com/clonecheck/clonecheck/harness/internal/runner"
	"github.com/clonecheck/clonecheck/harness/internal/setup"
	"github.com/clonecheck/clonecheck/harness/internal/targets"
	"github.com/clonecheck/clonecheck/harness/internal/worker"
	"github.com/clonecheck/clonecheck/harness/lab"
	"github.com/clonecheck/clonecheck/harness/observer"
	"github.com/clonecheck/clonecheck/harness/target/intree"
	"github.com/clonecheck/clonecheck/reports"
)

// Options are the flags of `clonecheck run` that have their names. The zero value runs every case on the
// in-tree VMM. CLONECHECK_LAB, CLONECHECK_LAB_HOST and CLONECHECK_KERNEL stand for --lab, --lab-host and --kernel.
type Options struct {
	Target, Mode string
	// NewTarget, if set, takes the place of Target. It is called in the adapter's process, which runs in the
	// lab on a host without KVM. A result that is an io.Closer is closed in the end.
	NewTarget func() adapter.Target
	Run, Skip string
	Quick     bool
	Require   string
	FailOn    reports.Severity
	// KnownFailing and LabCarry name files.
	KnownFailing, LabCarry []string
	// Out defaults to the test's artifact folder, which `go test -artifacts` keeps.
	Out string
}

// stdout is the connection of a worker or an adapter. Until Run takes it, whatever the test prints goes to
// standard error.
var stdout = os.Stdout

func init() {
	// These two return at once, unless this process is part of a lab or a guest.
	lab.Main()
	guest.Main(nil)
	if slices.Contains(os.Args, roleMark) {
		os.Stdout = os.Stderr
	}
}

// roleMark comes before the role in the arguments of a test binary that was started by Run.
const roleMark = "clonecheck-role"

// called holds each *testing.T that has called Run.
var called sync.Map

// Run runs the suite, and reports each selected case as a subtest. It fails the test if `clonecheck run` would
// not exit with 0. A case that did not run, or whose failure is known or below FailOn, is skipped.
func Run(t *testing.T, suite harness.Suite, options Options) {
	t.Helper()
	if flag.Arg(0) == roleMark {
		os.Stdout = stdout
		err := play(suite, options, flag.Arg(1), flag.Args()[2:])
		if err != nil {
			fmt.Fprintln(os.Stderr, err)
		}
		os.Exit(int(exit.Of(err)))
	}
	// The worker stops at a test's first call, and would judge that call's target again.
	if _, again := called.LoadOrStore(t, true); again {
		t.Fatal("suitetest.Run was called twice in one test; give each call a subtest of its own")
	}
	plan := options.plan(t, suite)
	report, policy, err := plan.Execute(t.Context())
	if err != nil {
		t.Fatal(err)
	}
	code, reasons := report.ExitCode(policy)
	for _, c := range report.Cases {
		if c.Outcome == reports.Skipped {
			continue
		}
		t.Run(c.ID, func(t *testing.T) {
			switch {
			case c.Outcome != reports.Unsupported && report.FailsRun(c, policy):
				t.Error(reports.CaseLine(c) + "\n" + reports.FailureDetail(c, plan.Out))
			case c.Outcome != reports.Pass:
				t.Skip(reports.CaseLine(c))
			}
		})
	}
	if code != 0 {
		t.Error(strings.Join(reasons, "\n"))
	}
}

func (o Options) plan(t *testing.T, suite harness.Suite) runner.Plan {
	levels := strings.Split(t.Name(), "/")
	for i, level := range levels {
		levels[i] = "^" + regexp.QuoteMeta(level) + "$"
	}
	thisTest := strings.Join(levels, "/")
	choice := targets.Choice{Name: cmp.Or(o.Target, "kvm"), Mode: o.Mode, Lab: lab.Mode(cmp.Or(os.Getenv("CLONECHECK_LAB"), string(lab.Auto))), LabCarry: o.LabCarry}
	if o.NewTarget != nil {
		choice.Name, choice.Adapter = t.Name(), []string{worker.Self, targets.Role}
	}
	return runner.Plan{
		Suite: suite, Selection: runner.Selection{Run: o.Run, Skip: o.Skip, Quick: o.Quick}, Require: o.Require, FailOn: o.FailOn, KnownFailing: o.KnownFailing, Repeat: 1,
		Out: cmp.Or(o.Out, t.ArtifactDir()), Progress: t.Output(),
		Setup: setup.Options{
			Target: choice, LabHost: os.Getenv("CLONECHECK_LAB_HOST"), Kernel: os.Getenv("CLONECHECK_KERNEL"), Progress: t.Output(),
			SelfArgs: []string{"-test.run=" + thisTest, roleMark},
		},
		Rerun: func(caseID string) string {
			return fmt.Sprintf("go test -run '%s', with Options.Run set to %q", thisTest, "^"+caseID+"$")
		},
	}
}

func play(suite harness.Suite, options Options, role string, args []string) error {
	switch {
	case role == worker.Role:
		return worker.Serve(worker.Services{Cases: suite.Cases, Requirements: suite.Requirements}, args)
	case role == observer.Role:
		return observer.Serve(args)
	case options.NewTarget == nil:
		return targets.Serve(args, nil)
	}
	target := options.NewTarget()
	err := intree.Serve(target)
	if closer, ok := target.(io.Closer); ok {
		err = errors.Join(err, closer.Close())
	}
	return err
}
