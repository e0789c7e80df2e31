package doctor

import (
	"context"
	"io"

	"github.com/clonecheck/clonecheck/harness/internal/setup"
	"github.com/clonecheck/clonecheck/harness/internal/targets"
	"github.com/clonecheck/clonecheck/harness/internal/worker"
	"github.com/clonecheck/clonecheck/harness/lab"
	"github.com/clonecheck/clonecheck/reports"
)

// trialCase boots Linux, captures it, and restores and repairs clones.
const trialCase = "rep/identity"

// Trial returns a Host.Try that runs a case as `clonecheck run` would, with a value of --kernel.
func Trial(kernel string, progress io.Writer) func(context.Context, string) (worker.Result, error) {
	return func(ctx context.Context, target string) (worker.Result, error) {
		s, err := setup.Open(ctx, setup.Options{Target: targets.Choice{Name: target, Lab: lab.Auto}, Kernel: kernel, Progress: progress})
		if err != nil {
			return worker.Result{}, err
		}
		defer s.Close()
		client, _, err := s.AttachAvailable(ctx)
		if err != nil {
			return worker.Result{}, err
		}
		defer client.Stop()
		return s.RunCase(ctx, client, worker.Job{Case: trialCase})
	}
}

// try says whether a target makes and restores a real VM, and keeps the logs of one that does not.
func (e examination) try(ctx context.Context, target string) bool {
	subject := "a VM on " + target
	if e.Try == nil {
		e.say(lacking, subject, "not tried")
		return true
	}
	result, err := e.Try(ctx, target)
	for name, log := range result.Logs {
		e.logs[target+"/"+name] = log
	}
	switch {
	case err != nil:
		e.say(broken, subject, "%v", err)
	case result.Case.Outcome != reports.Pass:
		e.say(broken, subject, "%s ended in %s: %s\n`clonecheck doctor --archive FILE.zip` packs what a bug report needs.",
			trialCase, result.Case.Outcome, result.Case.Reason)
	default:
		e.say(good, subject, "Linux booted, was captured, and came back in repaired clones")
		return true
	}
	return false
}
