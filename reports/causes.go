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
	// Title says in a few words what goes wrong.
	Title string `json:"title"`
	// Severity is that of the worst finding that it explains.
	Severity Severity `json:"severity,omitempty"`
	// Mode, if any, is the only --mode that has the fault.
	Mode string `json:"mode,omitempty"`
	// Portable says that it is in code which all architectures share. Others explain only runs on their file's.
	Portable bool `json:"portable,omitempty"`
	// Failures are what it explains in any run of the VMM, as lines of a known-failing list with a subject each.
	Failures []string `json:"failures,omitempty"`
	// Cases are those that it explains as a whole, but only in the report beside it.
	Cases []string `json:"cases,omitempty"`
	// Requirements, if any, limit Cases, where a case fails several for different causes.
	Requirements []string `json:"requirements,omitempty"`
	// Seen is the evidence in plain words, and Why is the place in the VMM's source.
	Seen string `json:"seen"`
	Why  string `json:"why"`
	// Hits says whose guests suffer, and Avoid what they can do about it.
	Hits  string `json:"hits,omitempty"`
	Avoid string `json:"avoid,omitempty"`
	// Rate says how often an intermittent fault was seen.
	Rate string `json:"rate,omitempty"`
	// Upstream names a fix, or what the VMM's makers say of the fault.
	Upstream string `json:"upstream,omitempty"`
	// Documented says that the VMM's own docs state the fault. That does not lower its severity.
	Documented   bool `json:"documented,omitempty"`
	Intermittent bool `json:"intermittent,omitempty"`
	// TracedIn is the VMM and its version. In a CausesFile it defaults to the file's.
	TracedIn string `json:"traced_in,omitempty"`
}

// Tags are the words that every format puts beside the title.
func (cause Cause) Tags() (tags []string) {
	if cause.Mode != "" {
		tags = append(tags, "in mode "+cause.Mode)
	}
	if cause.Documented {
		tags = append(tags, "documented by the VMM")
	}
	if cause.Intermittent {
		tags = append(tags, "intermittent")
	}
	if cause.TracedIn != "" {
		tags = append(tags, "traced in "+cause.TracedIn)
	}
	return tags
}

// Name is the title with its tags.
func (cause Cause) Name() string {
	if tags := cause.Tags(); len(tags) > 0 {
		return cause.Title + " (" + strings.Join(tags, ", ") + ")"
	}
	return cause.Title
}

// Reason is Why and Upstream.
func (cause Cause) Reason() string { return strings.TrimSpace(cause.Why + " " + cause.Upstream) }

// causesFile is the content of CausesFile. A bare list of causes names no VMM, and so explains no other run.
type causesFile struct {
	VMM     string `json:"vmm"`
	Backend string `json:"backend"`
	Version string `json:"version"`
	// Architecture is a GOARCH, and by default amd64.
	Architecture string  `json:"architecture"`
	Causes       []Cause `json:"causes"`
}

func parseCauses(content string) (file causesFile, err error) {
	var into any = &file.Causes
	if strings.HasPrefix(strings.TrimSpace(content), "{") {
		into = &file
	}
	if err := textfile.StrictJSON(content, into); err != nil {
		return file, fmt.Errorf(`it must be a JSON list of causes, or an object with one as "causes": %w`, err)
	}
	if file.Causes == nil && into == &file {
		return file, errors.New(`it must be a JSON list of causes, or an object with one as "causes"`)
	}
	for i, cause := range file.Causes {
		if cause.Title == "" || cause.Seen == "" || cause.Why == "" || len(cause.Cases)+len(cause.Failures) == 0 {
			return file, fmt.Errorf(`cause %d needs "title", "cases", "seen" and "why", or "failures" in place of "cases"`, i+1)
		}
		if err := cause.Severity.Validate(); cause.Severity != "" && err != nil {
			return file, fmt.Errorf("the severity of cause %d %w", i+1, err)
		}
		for _, line := range cause.Failures {
			if parsed, err := parseEntries(line); err != nil || len(parsed) != 1 || parsed[0].subject == "" {
				return file, fmt.Errorf("cause %d has the failure %q, which does not read CASE REQUIREMENT: SUBJECT", i+1, text.Clip(line, 100))
			}
		}
	}
	return file, nil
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

func (r *Report) decodeCauses(path string) ([]Cause, error) {
	content, err := textfile.ReadFile(path, maxCausesBytes)
	if err != nil {
		return nil, err
	}
	file, err := parseCauses(content)
	if err != nil {
		return nil, err
	}
	for i, cause := range file.Causes {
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
	return file.Causes, nil
}

// Explains reports whether the cause explains anything that went wrong in a case.
func (cause Cause) Explains(c Case) bool {
	return cause.lists(c) || len(cause.findingsIn(c)) > 0
}

// Names says whether the cause is about a case, whatever that showed.
func (cause Cause) Names(caseID string) bool {
	return slices.Contains(cause.Cases, caseID) || slices.ContainsFunc(cause.Failures, func(line string) bool { return strings.HasPrefix(line, caseID+" ") })
}

// Unseen returns the intermittent causes about a case of the requirement that this run did not meet. A pass does not rule them out.
func (r *Report) Unseen(requirement string, causes []Cause) []Cause {
	return slices.DeleteFunc(slices.Clone(causes), func(cause Cause) bool {
		inScope := len(cause.Requirements) == 0 || slices.Contains(cause.Requirements, requirement)
		return !cause.Intermittent || !inScope || !slices.ContainsFunc(r.Cases, func(c Case) bool {
			return c.lists(requirement) && c.Concluded() && cause.Names(c.ID) && !cause.Explains(c)
		})
	})
}

func (cause Cause) lists(c Case) bool {
	return slices.Contains(cause.Cases, c.ID) && (c.Troubled() || len(c.Missed()) > 0)
}

// findingsIn returns those of a case's findings that are among the cause's Failures.
func (cause Cause) findingsIn(c Case) []Finding {
	if len(cause.Failures) == 0 || len(c.Missed()) == 0 {
		return nil
	}
	listed := Policy{KnownFailing: cause.Failures}.entries()
	return slices.DeleteFunc(c.Findings(), func(f Finding) bool {
		return !slices.ContainsFunc(listed, func(e entry) bool { return e.subject != "" && e.excuses(c.fault(f.Requirement, f.Subject, "")) })
	})
}

// explanations returns, for each of a case's findings that has any, the first of causes that names it.
func explanations(c Case, causes []Cause) map[Failure]*Cause {
	explained := map[Failure]*Cause{}
	for i := range slices.Backward(causes) {
		for _, f := range causes[i].findingsIn(c) {
			explained[f.Failure] = &causes[i]
		}
	}
	return explained
}

// CausesOf returns those of causes that explain a failure of the requirement, or a note on it.
func (r *Report) CausesOf(requirement string, causes []Cause) []Cause {
	return slices.DeleteFunc(slices.Clone(causes), func(cause Cause) bool {
		inScope := len(cause.Requirements) == 0 || slices.Contains(cause.Requirements, requirement)
		return !slices.ContainsFunc(r.Cases, func(c Case) bool {
			return inScope && cause.lists(c) && c.blames(requirement) ||
				slices.ContainsFunc(cause.findingsIn(c), func(f Finding) bool { return f.Requirement == requirement })
		})
	})
}

// causeView is a cause with the subjects that it explains, so that nobody takes it for the cause of another.
type causeView struct {
	Cause
	Subjects string
}

// viewCauses returns those of causes that explain any of the cases.
func viewCauses(causes []Cause, cases ...Case) (views []causeView) {
	for _, cause := range causes {
		var subjects []string
		for _, c := range cases {
			for _, f := range cause.findingsIn(c) {
				subjects = union(subjects, f.Subject)
			}
		}
		switch {
		case slices.ContainsFunc(cases, cause.lists):
			views = append(views, causeView{Cause: cause})
		case len(subjects) > 0:
			views = append(views, causeView{cause, firstFew(subjects)})
		}
	}
	return views
}

// rerunAdvice says what a case's command needs, and how often it showed the fault.
func (r *Report) rerunAdvice(c Case, causes []causeView) string {
	advice := fmt.Sprintf("The command needs %s, on PATH unless it names the program.", strings.TrimSpace(r.Target.Name+" "+r.Target.Version))
	if r.Host.Lab && r.Host.Emulator == "bochs" {
		advice += " This run was in the Intel lab, an emulated KVM host. Its first use builds Bochs, with g++, make and patch."
	} else if r.Host.Lab || r.Host.Emulator == "" && r.Host.Environment == Emulated && r.Target.Backend != "tcg" {
		// A report that names no emulator is from before Host.Lab.
		advice += " This run was in the lab, an emulated KVM host: add --lab always to use it where there is KVM. The lab needs QEMU 10 or later."
	}
	switch {
	case c.Runs > 1 && c.Passes > 0:
		return advice + fmt.Sprintf(" The fault is intermittent: %d of %d runs passed, so add --repeat 10.", c.Passes, c.Runs)
	case c.Runs > 1 && c.FailedRuns > 0:
		return advice + fmt.Sprintf(" It failed in %d of %d runs.", c.FailedRuns, c.Runs)
	case c.Runs > 1:
		return advice + fmt.Sprintf(" None of %d runs passed.", c.Runs)
	case len(causes) > 0 && !slices.ContainsFunc(causes, func(cause causeView) bool { return !cause.Intermittent }):
		return advice + " The fault is intermittent, so add --repeat 10."
	}
	return advice + " The case ran once."
}
