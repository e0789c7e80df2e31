// Package selftest runs cases against broken targets, and judges the cases by what they catch.
package selftest

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/dustin/go-humanize/english"

	"github.com/clonecheck/clonecheck/harness"
	"github.com/clonecheck/clonecheck/harness/internal/output"
	"github.com/clonecheck/clonecheck/harness/internal/runner"
	"github.com/clonecheck/clonecheck/harness/internal/setup"
	"github.com/clonecheck/clonecheck/harness/internal/worker"
	"github.com/clonecheck/clonecheck/reports"
)

// File is the result's name in the output folder.
const File = "selftest.json"

// Layout is what a self-test writes.
var Layout = output.Layout{Results: []string{File}, Wrote: output.JSONWith("schema", "complete", "mutants", "unavailable"), Logs: "mutants"}

// Subject is a mutant to test.
type Subject struct {
	Variant worker.Variant
	Title   string
	// Kind is for the result. MustPass marks a change that no case may catch, and Unseen one whose passes must be reported ones.
	Kind             string
	MustPass, Unseen bool
	// Requirements, Also and Aim are those of mutants.Mutant.
	Requirements, Also, Aim []string
}

// Run is one self-test.
type Run struct {
	Cases []harness.Case
	// Subjects are the mutants. Execute keeps those with an ID or a requirement that Pattern matches.
	Subjects []Subject
	Pattern  string
	Setup    setup.Options
	// Bystanders holds groups of cheap cases, as mutants.Bystanders does.
	Bystanders [][]string
	// Core lists the requirements of whose mutants the quick cases must catch four in five.
	Core []string
	// Control first runs each case on the target as it is, for a VMM with faults of its own. Those then catch nothing, and accuse nobody.
	Control bool
	// Repeat is the number of runs, in each of which every fault must be caught. Zero means one.
	Repeat int
	// Thorough has each mutant meet every case in the first run.
	Thorough bool
	// Execute opens the folder Out as Output.
	Out      string
	Output   *output.Folder
	Progress io.Writer

	result Result
	// own has the findings of each case's control.
	own map[string][]reports.Finding
}

// try runs each subject, and keeps File up to date.
func (r *Run) try(ctx context.Context, s *setup.Setup) error {
	pool := &runner.Pool{Setup: s, Done: r.done, Moot: r.moot, Ready: func(hello worker.Hello) error {
		if reason := hello.Description.Unavailable; reason != "" {
			return errors.New(reason)
		}
		return nil
	}}
	if err := pool.Run(ctx, runner.Queue{Usual: r.plan()}); err != nil {
		return err
	}
	r.result.Complete = true
	return r.save()
}

// plan starts the result, and returns a batch of jobs for each subject in each round. A worker boots its
// templates again when the round changes, so the batches of a round are neighbours.
func (r *Run) plan() (batches [][]worker.Job) {
	r.own = map[string][]reports.Finding{}
	r.result = Result{Schema: 1, Mutants: []Mutant{}, Unavailable: []string{}}
	for _, s := range r.Subjects {
		r.result.Mutants = append(r.result.Mutants, Mutant{
			ID: s.Variant.Name, Title: s.Title, Kind: s.Kind, Requirements: s.Requirements, Also: s.Also, CaughtBy: []string{}, Cases: []Attempt{},
		})
	}
	for round := range r.rounds() {
		for _, subject := range r.Subjects {
			var jobs []worker.Job
			for _, id := range r.casesFor(subject, round) {
				if r.Control {
					jobs = append(jobs, worker.Job{Case: id, Round: round})
				}
				jobs = append(jobs, worker.Job{Case: id, Round: round, Variant: subject.Variant})
			}
			batches = append(batches, jobs)
		}
	}
	return batches
}

func (r *Run) rounds() int { return max(r.Repeat, 1) }

func (r *Run) subject(id string) Subject {
	return r.Subjects[slices.IndexFunc(r.Subjects, func(s Subject) bool { return s.Variant.Name == id })]
}

func (r *Run) index(job worker.Job) int {
	return slices.IndexFunc(r.result.Mutants, func(m Mutant) bool { return m.ID == job.Variant.Name })
}

func (r *Run) moot(job worker.Job) bool {
	if job.Variant.Name == "" {
		_, known := r.own[job.Case]
		return known
	}
	at := r.index(job)
	return at < 0 || !r.isNeeded(r.subject(job.Variant.Name), r.result.Mutants[at], job.Case, job.Round)
}

func (r *Run) done(job worker.Job, result worker.Result) error {
	if job.Variant.Name == "" {
		r.own[job.Case] = result.Case.Findings()
		fmt.Fprintf(r.Progress, "control %s: %s of the VMM's own\n", job.Case, english.Plural(len(r.own[job.Case]), "finding", ""))
		return nil
	}
	if own := r.own[job.Case]; len(own) > 0 {
		// The case's reason may be one of those.
		result.Case.Evidence.Checks, result.Case.Reason = withoutKnown(result.Case, own), ""
	}
	at, subject := r.index(job), r.subject(job.Variant.Name)
	if at < 0 {
		return nil // Another worker has found the mutant to be unavailable.
	}
	mutant, attempt := &r.result.Mutants[at], judge(subject, job.Case, job.Round, result.Case)
	if attempt.Caught && !slices.Contains(mutant.CaughtBy, job.Case) {
		mutant.CaughtBy = append(mutant.CaughtBy, job.Case)
	}
	if len(attempt.Accused) > 0 || !attempt.Caught && attempt.Outcome != reports.Pass {
		var err error
		if attempt.Files, err = r.Output.SaveLogs(job.LogFolder(), result.Logs); err != nil {
			return err
		}
	}
	mutant.Cases = append(mutant.Cases, attempt)
	line := fmt.Sprintf("%-7s %s by %s (%.1f s): %.160s", attempt.word(subject), mutant.ID, job.Case, float64(attempt.DurationMS)/1000, attempt.Reason)
	fmt.Fprintln(r.Progress, reports.Printable(strings.TrimSuffix(line, ": ")))
	if attempt.Outcome == reports.Unavailable && slices.Equal(subject.Aim, []string{job.Case}) {
		r.result.Unavailable = append(r.result.Unavailable, mutant.ID)
		r.result.Mutants = slices.Delete(r.result.Mutants, at, at+1)
	}
	return r.save()
}

func (r *Run) save() error { return r.Output.WriteJSON(File, r.result) }
