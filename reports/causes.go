package reports

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/clonecheck/clonecheck/internal/textfile"
	"github.com/clonecheck/clonecheck/reports/internal/text"
)

// CausesFile lies beside a report.json, which stays as the run wrote it.
const CausesFile = "causes.json"

const maxCausesBytes = 1 << 20

// Cause is a fault of the VMM's that someone has traced.
type Cause struct {
	// Title says in a few words what goes wrong, and Cases lists those that show it.
	Title string   `json:"title"`
	Cases []string `json:"cases"`
	// Requirements, if any, are the only ones that it explains, where a case fails several for different causes.
	Requirements []string `json:"requirements,omitempty"`
	// Seen is the evidence in plain words, and Why is the place in the VMM's source.
	Seen string `json:"seen"`
	Why  string `json:"why"`
	// Upstream names a fix, or what the VMM's makers say of the fault.
	Upstream     string `json:"upstream,omitempty"`
	Intermittent bool   `json:"intermittent,omitempty"`
}

// ReadCauses reads the causes in a report's folder. A folder without the file has none.
func (r *Report) ReadCauses(dir string) ([]Cause, error) {
	path := filepath.Join(dir, CausesFile)
	info, err := os.Stat(path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	var causes []Cause
	if err == nil && !info.Mode().IsRegular() {
		err = errors.New("it must be a regular file")
	}
	if err == nil {
		causes, err = r.decodeCauses(path)
	}
	if err != nil {
		return nil, errors.New(text.Line(path + ": " + err.Error()))
	}
	return causes, nil
}

func (r *Report) decodeCauses(path string) (causes []Cause, err error) {
	content, err := textfile.ReadFile(path, maxCausesBytes)
	if err != nil {
		return nil, err
	}
	if err := textfile.StrictJSON(content, &causes); err != nil {
		return nil, fmt.Errorf("it must be a JSON list of causes: %w", err)
	}
	for i, cause := range causes {
		if cause.Title == "" || cause.Seen == "" || cause.Why == "" || len(cause.Cases) == 0 {
			return nil, fmt.Errorf(`cause %d needs "title", "cases", "seen" and "why"`, i+1)
		}
		for _, id := range cause.Cases {
			if !slices.ContainsFunc(r.Cases, func(c Case) bool { return c.ID == id }) {
				return nil, fmt.Errorf("cause %d names the case %q, which the report lacks", i+1, id)
			}
		}
		for _, id := range cause.Requirements {
			if !slices.ContainsFunc(r.Requirements, func(q Requirement) bool { return q.ID == id }) {
				return nil, fmt.Errorf("cause %d names the requirement %q, which the report lacks", i+1, id)
			}
		}
	}
	return causes, nil
}

// Explains reports whether the cause lists a case that went wrong.
func (cause Cause) Explains(c Case) bool { return c.Troubled() && slices.Contains(cause.Cases, c.ID) }

// CausesOf returns those of causes that explain a case which failed the requirement.
func (r *Report) CausesOf(requirement string, causes []Cause) []Cause {
	return slices.DeleteFunc(slices.Clone(causes), func(cause Cause) bool {
		if len(cause.Requirements) > 0 && !slices.Contains(cause.Requirements, requirement) {
			return true
		}
		return !slices.ContainsFunc(r.Cases, func(c Case) bool { return cause.Explains(c) && c.blames(requirement) })
	})
}

// bugReport is plain text for the VMM's maintainers, who need not know clonecheck.
func (r *Report) bugReport(c Case, causes []Cause) string {
	var b strings.Builder
	say := func(format string, args ...any) { fmt.Fprintf(&b, format+"\n", args...) }
	say("%s: the snapshot test %s fails\n", r.title(), c.ID)
	say("The test checks this: %s.", c.Title)
	for _, check := range c.brokenChecks()[:min(len(c.brokenChecks()), 3)] {
		say("\n%s\n  expected: %s\n  observed: %s", check.What, Plain(check.Expected), Plain(check.Observed))
	}
	for _, cause := range causes {
		say("\n%s. %s\nCause: %s", cause.Title, cause.Seen, strings.TrimSpace(cause.Why+" "+cause.Upstream))
	}
	if c.Evidence.Rerun != "" {
		say("\nTo reproduce it with clonecheck %s:\n\n    %s\n", r.Suite, c.Evidence.Rerun)
		say("%s", r.rerunAdvice(c, causes))
	}
	say("\nHost: %s, %s, Linux %s. Guest: Linux %s.", r.Host.CPU, r.Host.Environment, r.Host.Kernel, r.Guest.Kernel)
	return b.String()
}

// rerunAdvice says what a case's command needs, and how often it showed the fault.
func (r *Report) rerunAdvice(c Case, causes []Cause) string {
	advice := fmt.Sprintf("The command needs %s, on PATH unless it names the program.", strings.TrimSpace(r.Target.Name+" "+r.Target.Version))
	// A report that names no emulator is from before Host.Lab.
	if r.Host.Lab || r.Host.Emulator == "" && r.Host.Environment == Emulated && r.Target.Backend != "tcg" {
		advice += " This run was in the lab, an emulated KVM host: add --lab always to use it where there is KVM. The lab needs QEMU 10 or later."
	}
	switch {
	case c.Runs > 1 && c.Passes > 0:
		return advice + fmt.Sprintf(" The fault is intermittent: %d of %d runs passed, so add --repeat 10.", c.Passes, c.Runs)
	case c.Runs > 1:
		return advice + fmt.Sprintf(" None of %d runs passed.", c.Runs)
	case len(causes) > 0 && !slices.ContainsFunc(causes, func(cause Cause) bool { return !cause.Intermittent }):
		return advice + " The fault is intermittent, so add --repeat 10."
	}
	return advice + " The case ran once."
}
