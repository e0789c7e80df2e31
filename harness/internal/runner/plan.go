package runner

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/google/renameio/v2"
	"golang.org/x/sys/unix"

	"github.com/clonecheck/clonecheck/harness"
	"github.com/clonecheck/clonecheck/harness/internal/output"
	"github.com/clonecheck/clonecheck/harness/internal/setup"
	"github.com/clonecheck/clonecheck/reports"
)

var reportLayout = output.Layout{Results: reports.Files, Wrote: reports.Wrote, Logs: "cases"}

// Plan is a run as its user asks for it.
type Plan struct {
	Suite harness.Suite
	Setup setup.Options
	Selection
	// Require is as for Required.
	Require string
	Repeat  int
	// Reuse lets a run of one case start from the lab of the same run before. One that repeats it, or is a gate, never does.
	Reuse bool
	// Commit is recorded as the VMM's.
	Commit string
	// FailOn is that of reports.Policy.
	FailOn reports.Severity
	// KnownFailing names the files of that list.
	KnownFailing []string
	// WriteKnownFailing, if set, is a file for the list that would excuse this run.
	WriteKnownFailing string
	Out               string
	// Progress and Rerun are as for Run.
	Progress io.Writer
	Rerun    func(caseID string) string
}

// Execute checks the plan, and only then clears the output folder and runs the cases. The report is nil if the
// run did not begin. With an error it has the cases that finished.
func (p Plan) Execute(ctx context.Context) (*reports.Report, reports.Policy, error) {
	run := &Run{Suite: p.Suite, Repeat: p.Repeat, Shard: p.Shard, Progress: p.Progress, Rerun: p.Rerun}
	s, err := p.check(ctx, run)
	if err != nil {
		return nil, run.Policy, err
	}
	if run.Output, err = output.Open(p.Out, reportLayout); err != nil {
		return nil, run.Policy, err
	}
	defer run.Output.Close()
	if err := s.Prepare(ctx); err != nil {
		return nil, run.Policy, err
	}
	defer s.Close()
	target, err := s.Target.Identified()
	if err != nil {
		return nil, run.Policy, err
	}

	target.Commit = p.Commit
	report := run.Begin(target, s.GuestInfo)
	run.On(s.Architecture())
	if s.Target.Unavailable != "" {
		return report, run.Policy, run.Unavailable(s.Target.Unavailable)
	}
	fmt.Fprintf(p.Progress, "Running %d of %d cases on %s with Linux %s.\n", len(run.Selected), len(p.Suite.Cases), p.Setup.Target.Name, s.GuestInfo.Kernel)
	if p.Reuse && len(run.Selected) == 1 && p.Repeat == 1 && p.Require == "" && p.WriteKnownFailing == "" {
		s.Reuse(ctx, run.Selected[0].ID)
	}
	if err := run.Execute(ctx, s); err != nil {
		return report, run.Policy, err
	}
	if p.WriteKnownFailing != "" {
		return report, run.Policy, p.writeList(report, run.Policy)
	}
	if broad := report.BroadEntries(run.Policy); len(broad) > 0 {
		fmt.Fprintf(p.Progress, "warning: the known-failing entries %s would also excuse new failures; --write-known-failing narrows them\n",
			reports.Printable(strings.Join(broad, ", ")))
	}
	if needless := report.NeedlessEntries(run.Policy); len(needless) > 0 {
		fmt.Fprintf(p.Progress, "warning: only notes are left of the known-failing entries %s, and notes need none; remove them\n",
			reports.Printable(strings.Join(needless, ", ")))
	}
	return report, run.Policy, nil
}

// writeList replaces the file of WriteKnownFailing, whose entries count as known, whether or not KnownFailing names it.
func (p Plan) writeList(report *reports.Report, policy reports.Policy) error {
	if !report.HasVerdict() {
		fmt.Fprintf(p.Progress, "No case has a result, so %s was not written.\n", p.WriteKnownFailing)
		return nil
	}
	if err := p.checkListIsOurs(); err != nil {
		return err
	}
	earlier, err := reports.ReadKnownFailing(p.WriteKnownFailing)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	policy.KnownFailing = slices.Concat(policy.KnownFailing, earlier)
	return renameio.WriteFile(p.WriteKnownFailing, report.KnownFailingList(policy), 0o644)
}

// checkListIsOurs refuses a WriteKnownFailing that would replace the user's own work, or that has no folder.
func (p Plan) checkListIsOurs() error {
	if p.WriteKnownFailing == "" {
		return nil
	}
	if _, err := os.Lstat(p.WriteKnownFailing); err == nil && !reports.WroteKnownFailing(p.WriteKnownFailing) {
		return fmt.Errorf("--write-known-failing: clonecheck did not make %s, or it was edited since; name a new file", p.WriteKnownFailing)
	}
	// The output folder may be yet to be made.
	if dir := filepath.Dir(p.WriteKnownFailing); dir != filepath.Clean(p.Out) {
		if err := unix.Access(dir+"/.", unix.W_OK); err != nil {
			return fmt.Errorf("--write-known-failing: cannot write to %s: %w", dir, err)
		}
	}
	return nil
}

// check fills in the run's selection and policy.
func (p Plan) check(ctx context.Context, run *Run) (_ *setup.Setup, err error) {
	if p.Repeat < 1 || p.Repeat > 10000 {
		return nil, fmt.Errorf("--repeat is %d; use 1 to 10000", p.Repeat)
	}
	if run.Selected, err = p.Of(p.Suite.Cases); err != nil {
		return nil, err
	}
	unsharded, err := Selection{Run: p.Run, Skip: p.Skip, Quick: p.Quick}.Of(p.Suite.Cases)
	if err != nil {
		return nil, err
	}
	if run.Policy, err = Required(p.Suite.Requirements, unsharded, p.Require); err != nil {
		return nil, err
	}
	run.Policy.FailOn = cmp.Or(p.FailOn, reports.Minor)
	if err := run.Policy.FailOn.Validate(); err != nil {
		return nil, fmt.Errorf("--fail-on %w", err)
	}
	var ids []string
	for _, c := range p.Suite.Cases {
		ids = append(ids, c.ID)
		if !slices.ContainsFunc(run.Selected, func(ours harness.Case) bool { return ours.ID == c.ID }) {
			run.Policy.Unselected = append(run.Policy.Unselected, c.ID)
		}
	}
	for _, requirement := range p.Suite.Requirements {
		ids = append(ids, requirement.ID)
	}
	for _, file := range p.KnownFailing {
		entries, err := reports.ReadKnownFailing(file, ids...)
		if err != nil {
			return nil, err
		}
		run.Policy.KnownFailing = append(run.Policy.KnownFailing, entries...)
	}
	if err := p.checkListIsOurs(); err != nil {
		return nil, err
	}
	return setup.Resolve(ctx, p.Setup)
}
