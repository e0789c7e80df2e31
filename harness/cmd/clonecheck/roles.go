//go:build linux && (amd64 || arm64)

package main

import (
	"fmt"
	"os"

	"github.com/clonecheck/clonecheck/guestagent"
	"github.com/clonecheck/clonecheck/harness/internal/cli"
	"github.com/clonecheck/clonecheck/harness/internal/exit"
	"github.com/clonecheck/clonecheck/harness/internal/guest"
	"github.com/clonecheck/clonecheck/harness/internal/selftest"
	"github.com/clonecheck/clonecheck/harness/internal/targets"
	"github.com/clonecheck/clonecheck/harness/internal/worker"
	"github.com/clonecheck/clonecheck/harness/lab"
	"github.com/clonecheck/clonecheck/harness/observer"
	"github.com/clonecheck/clonecheck/initramfs/early"
	"github.com/clonecheck/clonecheck/suites"
	"github.com/clonecheck/clonecheck/suites/mutants"
)

// play finds out which part this process has, plays it, and returns the exit code.
func play(args []string) int {
	// These two return at once, unless the kernel's command line makes this process a lab's init, or a guest's
	// init, probe, workload or hook.
	lab.Main()
	guest.Main(agentOptions)

	var err error
	switch {
	case len(args) > 0 && args[0] == worker.Role:
		suite := suites.All()
		err = worker.Serve(worker.Services{Requirements: suite.Requirements, Cases: suite.Cases, Commands: cli.Commands, OpenBackend: targets.OpenBackend}, args[1:])
	case len(args) > 0 && args[0] == targets.Role:
		err = targets.Serve(args[1:], func(id string) (targets.Mutant, error) { return mutants.Find(id) })
	case len(args) > 0 && args[0] == observer.Role:
		err = observer.Serve(args[1:])
	case len(args) > 0 && args[0] == mutants.HelperRole:
		err = mutants.RunHelper(args[1:])
	default:
		return cli.Main()
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, "clonecheck:", err)
	}
	return int(exit.Of(err))
}

// agentOptions returns those of the mutant that the guest's command line names, if it names one.
func agentOptions() guestagent.Options {
	params, _ := early.ReadParams() // The guest's init has read them already.
	// The host has found the same ID in the same program. Without one, this is the mutant that has no fault.
	mutant, _ := mutants.Find(params[selftest.MutantParam])
	return mutant.Agent()
}
