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
	"github.com/clonecheck/clonecheck/harness/internal/site"
	"github.com/clonecheck/clonecheck/harness/internal/worker"
	"github.com/clonecheck/clonecheck/reports"
)

// File is the result's name in the output folder.
const File = "selftest.json"

// Layout is what a self-test writes.
var Layout = output.Layout{Results: []string{File}, Wrote: output.JSONWith("schema", "complete", "mutants", "unavailable"), Logs: "mutants"}

// Subject is a mutant to test.
type Subject struct {
	Variant      worker.Variant
	Title        string
	Requirements []string
	// Aim lists the cases that always run. The others of its requirements run until one catches it.
	Aim []string
}

// Result is the content of File.
type Result struct {
	Schema int `json:"schema"`
	// Complete is false until every selected mutant has been tried.
	Complete bool     `json:"complete"`
	Mutants  []Mutant `json:"mutants"`
	// Unavailable lists the mutants whose fault needs hardware that this host lacks. They are not in Mutants.
	Unavailable []string `json:"unavailable"`
}

// Mutant is what became of one subject.
type Mutant struct {
	ID           string   `json:"id"`
	Title        string   `json:"title"`
	Requirements []string `json:"requirements"`
	CaughtBy     []string `json:"caught_by"`
	// Cases is each case that ran against it.
	Cases []Attempt `json:"cases"`
}

// Attempt is one case against one mutant.
type Attempt struct {
	ID      string          `json:"id"`
	Outcome reports.Outcome `json:"outcome"`
	Reason  string          `json:"reason"`
	// Files are the logs of a case that neither passed nor caught the mutant.
	Files []string `json:"files,omitempty"`
}

// Catches says whether a case failed on an assertion of its own, and not on a crash or in its set-up.
func Catches(c reports.Case) bool {
	return c.Outcome == reports.Fail && slices.ContainsFunc(c.Evidence.Checks, func(check reports.Check) bool { return !check.Held })
}

// Run is one self-test.
type Run struct {
	Cases    []harness.Case
	Subjects []Subject
	// Thorough runs all the cases of a mutant's requirements, even once it is caught.
	Thorough bool
	Output   *output.Folder
	Progress io.Writer

	result Result
}

// Execute tries each subject, and keeps File up to date.
func (r *Run) Execute(ctx context.Context, s *site.Site) error {
	pool := &runner.Pool{Site: s, Done: r.done, Moot: r.moot, Ready: func(hello worker.Hello) error {
		if reason := hello.Description.Unavailable; reason != "" {
			return errors.New(reason)
		}
		return nil
	}}
	if err := pool.Run(ctx, r.plan()); err != nil {
		return err
	}
	r.result.Complete = true
	return r.save()
}

// plan starts the result, and returns a batch of jobs for each subject.
func (r *Run) plan() (batches [][]worker.Job) {
	r.result = Result{Schema: 1, Mutants: []Mutant{}, Unavailable: []string{}}
	for _, subject := range r.Subjects {
		batches = append(batches, r.jobsFor(subject))
		r.result.Mutants = append(r.result.Mutants, Mutant{
			ID: subject.Variant.Name, Title: subject.Title, Requirements: subject.Requirements, CaughtBy: []string{}, Cases: []Attempt{},
		})
	}
	return batches
}

func (r *Run) jobsFor(subject Subject) (jobs []worker.Job) {
	ids := slices.Clone(subject.Aim)
	for _, c := range r.Cases {
		own := slices.ContainsFunc(c.Requirements, func(id string) bool { return slices.Contains(subject.Requirements, id) })
		if own && !slices.Contains(ids, c.ID) {
			ids = append(ids, c.ID)
		}
	}
	for _, id := range ids {
		jobs = append(jobs, worker.Job{Case: id, Variant: subject.Variant})
	}
	return jobs
}

func (r *Run) aim(mutant string) []string {
	return r.Subjects[slices.IndexFunc(r.Subjects, func(s Subject) bool { return s.Variant.Name == mutant })].Aim
}

func (r *Run) index(job worker.Job) int {
	return slices.IndexFunc(r.result.Mutants, func(m Mutant) bool { return m.ID == job.Variant.Name })
}

func (r *Run) moot(job worker.Job) bool {
	at := r.index(job)
	return at < 0 || !r.Thorough && len(r.result.Mutants[at].CaughtBy) > 0 && !slices.Contains(r.aim(job.Variant.Name), job.Case)
}

func (r *Run) done(job worker.Job, result worker.Result) error {
	c, at := result.Case, r.index(job)
	mutant := &r.result.Mutants[at]
	attempt := Attempt{ID: job.Case, Outcome: c.Outcome, Reason: c.Reason}
	word := "missed"
	switch {
	case Catches(c):
		word, mutant.CaughtBy = "CAUGHT", append(mutant.CaughtBy, job.Case)
	case c.Outcome == reports.Unavailable:
		word = "not run"
	case c.Outcome != reports.Pass:
		word = "unclear"
		var err error
		if attempt.Files, err = r.Output.SaveLogs(job.LogFolder(), result.Logs); err != nil {
			return err
		}
	}
	mutant.Cases = append(mutant.Cases, attempt)
	line := fmt.Sprintf("%-7s %s by %s (%.1f s): %.160s", word, mutant.ID, job.Case, float64(c.DurationMS)/1000, c.Reason)
	fmt.Fprintln(r.Progress, reports.Printable(strings.TrimSuffix(line, ": ")))
	if c.Outcome == reports.Unavailable && slices.Equal(r.aim(job.Variant.Name), []string{job.Case}) {
		r.result.Unavailable = append(r.result.Unavailable, mutant.ID)
		r.result.Mutants = slices.Delete(r.result.Mutants, at, at+1)
	}
	return r.save()
}

func (r *Run) save() error { return r.Output.WriteJSON(File, r.result) }

// Verdict sums the run up, and lists what is wrong with the suite: each mutant that survived, and each case
// that was aimed at and caught nothing.
func (r *Run) Verdict() (summary string, faults []string) {
	proven := map[string]bool{}
	for _, mutant := range r.result.Mutants {
		for _, id := range mutant.CaughtBy {
			proven[id] = true
		}
		if len(mutant.CaughtBy) == 0 {
			faults = append(faults, fmt.Sprintf("mutant %s survived: %s", mutant.ID, mutant.Title))
		}
	}
	survivors := len(faults)
	for _, c := range r.Cases {
		aimed := slices.ContainsFunc(r.result.Mutants, func(m Mutant) bool {
			return slices.Contains(r.aim(m.ID), c.ID) &&
				slices.ContainsFunc(m.Cases, func(a Attempt) bool { return a.ID == c.ID && a.Outcome != reports.Unavailable })
		})
		if aimed && !proven[c.ID] {
			faults = append(faults, fmt.Sprintf("case %s caught no mutant", c.ID))
		}
	}
	summary = fmt.Sprintf("%s caught by %s, %d survived, %d unavailable on this host %v.",
		english.Plural(len(r.result.Mutants)-survivors, "mutant", ""), english.Plural(len(proven), "case", ""),
		survivors, len(r.result.Unavailable), r.result.Unavailable)
	return strings.Replace(summary, " []", "", 1), faults
}

// Tried counts the mutants that this host could run.
func (r *Run) Tried() int { return len(r.result.Mutants) }
