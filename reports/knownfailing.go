package reports

import (
	"crypto/sha256"
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/clonecheck/clonecheck/internal/textfile"
	"github.com/clonecheck/clonecheck/reports/internal/text"
)

const maxListSize = 1 << 20

// ReadKnownFailing returns the entries of a list, for Policy.KnownFailing. If the suite's case and requirement
// IDs are given, it refuses any other.
func ReadKnownFailing(path string, ids ...string) (entries []string, err error) {
	list, err := textfile.ReadFile(path, maxListSize)
	if err != nil {
		return nil, fmt.Errorf("known-failing list %s: %w", text.Line(path), err)
	}
	for i, line := range strings.Split(list, "\n") {
		parsed, err := parseEntries(line)
		for _, e := range parsed {
			entries = append(entries, e.String())
			for _, id := range e.ids {
				if len(ids) > 0 && !containsFold(ids, id) {
					err = fmt.Errorf("%s names no case or requirement: see 'clonecheck list'", text.Clip(id, 60))
				}
			}
		}
		if err != nil {
			return nil, fmt.Errorf("known-failing list %s, line %d: %w", text.Line(path), i+1, err)
		}
	}
	return entries, nil
}

// KnownFailingList renders a list with an entry for each fault that fails this run, and for what else keeps a required
// requirement from being met, as far as a list can. Of the policy's entries it keeps the intermittent ones, and
// those on which this run has no result, so that a filtered run does not shorten the list.
func (r *Report) KnownFailingList(policy Policy) []byte {
	r = r.judged()
	var listed entries
	for _, e := range policy.entries() {
		if r.knows(e) && (e.intermittent || r.untested(e)) {
			listed = append(listed, e)
		}
	}
	add := func(c Case, faults []fault) {
		for _, f := range faults {
			e := entry{strings.Fields(c.ID + " " + f.Requirement), f.Subject, slices.Contains(c.Intermittent, f.String())}
			if at := slices.IndexFunc(listed, e.same); at >= 0 {
				// A list that was read has lost the subject's punctuation.
				e.intermittent = e.intermittent || listed[at].intermittent
				listed[at] = e
			} else if !slices.ContainsFunc(listed, func(kept entry) bool { return kept.excuses(f) }) {
				listed = append(listed, e)
			}
		}
	}
	for _, c := range r.Cases {
		add(c, policy.counted(r.faults(c)))
	}
	for _, id := range policy.required() {
		q, _ := r.requirement(id)
		for _, c := range r.deciding(q.ID) {
			if !slices.Contains(policy.Unselected, c.ID) {
				add(c, r.shortfalls(c, q.ID))
			}
		}
	}
	slices.SortFunc(listed, func(a, b entry) int { return strings.Compare(a.name(), b.name()) })
	var body strings.Builder
	for _, e := range listed {
		fmt.Fprintln(&body, e)
	}
	return []byte(listHeader(body.String()) + body.String())
}

// untested reports whether a case that an entry is about gave no result which could replace the entry.
func (r *Report) untested(e entry) bool {
	return slices.ContainsFunc(r.casesAbout(e), func(c Case) bool {
		if e.subject != "" {
			return !e.settledBy(c)
		}
		return c.Outcome == Skipped || c.Outcome == Unavailable || c.broke() || c.Outcome == Blocked && !containsFold(e.ids, c.BlockedBy)
	})
}

// BroadEntries returns the known-failing entries that excused a failed check without naming it. Each would excuse a new one too.
func (r *Report) BroadEntries(policy Policy) (names []string) {
	for _, e := range policy.entries() {
		excused := func(c Case) bool {
			return len(c.Findings()) > 0 && slices.ContainsFunc(policy.counted(r.faults(c)), e.excuses)
		}
		if e.subject == "" && slices.ContainsFunc(r.Cases, excused) {
			names = append(names, e.name())
		}
	}
	return names
}

// NeedlessEntries returns the known-failing entries that would be stale but for notes, which this policy lets pass.
func (r *Report) NeedlessEntries(policy Policy) (names []string) {
	r = r.judged()
	for _, e := range policy.entries() {
		if policy.FailOn != Note && r.knows(e) && r.staleness(e) != "" && r.isNoted(e, policy) {
			names = append(names, e.name())
		}
	}
	return names
}

// listHeader holds a digest of the entries, which shows whether the user has edited them. Marking an entry as
// intermittent is no edit, since a new list keeps the marks.
func listHeader(body string) string {
	digest := sha256.Sum256([]byte(strings.ReplaceAll("\n"+body, "\n"+intermittentMark, "\n")[1:]))
	return fmt.Sprintf("# Known failures, as clonecheck wrote them (%x).\n", digest[:6])
}

// WroteKnownFailing reports whether path is a regular file that holds an unedited KnownFailingList.
func WroteKnownFailing(path string) bool {
	if info, err := os.Lstat(path); err != nil || !info.Mode().IsRegular() {
		return false
	}
	list, _ := textfile.ReadFile(path, maxListSize)
	header, body, _ := strings.Cut(list, "\n")
	return header+"\n" == listHeader(body)
}
