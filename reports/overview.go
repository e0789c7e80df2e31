package reports

import (
	"fmt"
	"slices"
	"strings"

	"github.com/clonecheck/clonecheck/reports/internal/text"
)

// harm is the findings of a run that have one requirement, one effect and one cause. Its text is raw.
type harm struct {
	Severity            Severity
	Requirement, Effect string
	// Cause is nil unless a traced fault explains each of the subjects.
	Cause    *Cause
	Subjects []string
	Cases    []sighting
}

// sighting is a case that showed a harm. Of its runs, Seen is the most that showed any one subject.
type sighting struct {
	ID         string
	Seen, Runs int
}

// Count is empty for a case that ran once.
func (s sighting) Count() string {
	if s.Runs < 2 || s.Seen == 0 {
		return ""
	}
	return fmt.Sprintf(" (%d of %d runs)", s.Seen, s.Runs)
}

// What names the first few subjects.
func (h harm) What() string { return firstFew(h.Subjects) }

func firstFew(subjects []string) string {
	const few = 4
	if len(subjects) > few+1 {
		subjects = append(slices.Clip(subjects[:few]), fmt.Sprintf("and %d more", len(subjects)-few))
	}
	return text.Clip(strings.Join(subjects, "; "), lineReasonLimit)
}

func (h harm) where() string {
	var cases []string
	for _, s := range h.Cases {
		cases = append(cases, s.ID+s.Count())
	}
	return firstFew(cases)
}

// harmList is a section of every format.
type harmList struct {
	Heading string
	Harms   []harm
}

// overview returns the faults, worst first, and the notes, but neither if it is empty. A report without severities
// has none.
func (r *Report) overview(causes []Cause) []harmList {
	var harms []harm
	for _, c := range r.Cases {
		explained := explanations(c, causes)
		for _, f := range c.Findings() {
			if f.Severity == "" {
				continue
			}
			at := slices.IndexFunc(harms, func(h harm) bool {
				return h.Severity == f.Severity && h.Requirement == f.Requirement && h.Effect == f.Harm && h.Cause == explained[f.Failure]
			})
			if at < 0 {
				at, harms = len(harms), append(harms, harm{Severity: f.Severity, Requirement: f.Requirement, Effect: f.Harm, Cause: explained[f.Failure]})
			}
			h := &harms[at]
			h.Subjects = union(h.Subjects, f.Subject)
			if len(h.Cases) == 0 || h.Cases[len(h.Cases)-1].ID != c.ID {
				h.Cases = append(h.Cases, sighting{ID: c.ID, Runs: c.Runs})
			}
			last := &h.Cases[len(h.Cases)-1]
			last.Seen = max(last.Seen, c.SeenIn[f.String()])
		}
	}
	slices.SortStableFunc(harms, func(a, b harm) int { return a.Severity.Compare(b.Severity) })
	notes := slices.IndexFunc(harms, func(h harm) bool { return h.Severity == Note })
	if notes < 0 {
		notes = len(harms)
	}
	lists := []harmList{{"Faults, worst first", harms[:notes]}, {"Notes, which fail nothing", harms[notes:]}}
	return slices.DeleteFunc(lists, func(list harmList) bool { return len(list.Harms) == 0 })
}
