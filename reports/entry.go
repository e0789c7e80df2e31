package reports

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"unicode"

	"github.com/clonecheck/clonecheck/internal/lazy"
	"github.com/clonecheck/clonecheck/reports/internal/text"
)

// entry is one item of a known-failing list. Without a subject it has one ID, and stands for all of that ID's failures.
type entry struct {
	// ids are a case's, a requirement's, or with a subject both.
	ids          []string
	subject      string
	intermittent bool
}

var (
	listComment = lazy.Regexp(`#.*|(^|\s)//.*`)
	listID      = lazy.Regexp(`^[[:alnum:]]+[/-][[:alnum:]][[:alnum:]/._=+-]*$`)
	// listMark finds the word at either end of an entry.
	listMark = lazy.Regexp(`(?i)^[\s*-]*[(\[]?intermittent[)\]]?:?\s|\s[(\[]?intermittent[)\]]?\s*$`)
)

// parseEntries reads one line of a list: IDs, or at most a case and a requirement with a colon and a subject.
func parseEntries(line string) (entries []entry, err error) {
	line = listComment().ReplaceAllString(strings.Map(plainRune, line), "")
	intermittent := listMark().MatchString(line)
	head, subject, hasSubject := strings.Cut(listMark().ReplaceAllString(line, ""), ":")
	ids := slices.DeleteFunc(strings.Fields(head), func(word string) bool { return word == "-" || word == "*" })
	for _, id := range ids {
		if !listID().MatchString(id) {
			return nil, fmt.Errorf("%q is not a case or requirement ID; put a # before a comment", text.Clip(id, 60))
		}
		entries = append(entries, entry{ids: []string{id}, intermittent: intermittent})
	}
	subject = strings.Join(strings.Fields(subject), " ")
	switch {
	case hasSubject && (subject == "" || len(ids) == 0 || len(ids) > 2):
		return nil, errors.New("a line with a colon must read CASE REQUIREMENT: SUBJECT, as --write-known-failing writes it")
	case hasSubject:
		return []entry{{ids, subject, intermittent}}, nil
	case intermittent && len(ids) == 0:
		return nil, errors.New("intermittent must stand on the line of its entry")
	}
	return entries, nil
}

// plainRune undoes what editors and pasting do to a list.
func plainRune(r rune) rune {
	switch {
	case unicode.Is(unicode.Cf, r), r == '\x1a':
		return -1
	case unicode.Is(unicode.Dash, r):
		return '-'
	case unicode.IsSpace(r), unicode.Is(unicode.Quotation_Mark, r), strings.ContainsRune(",;`•", r):
		return ' '
	}
	return r
}

// name is the entry without its mark.
func (e entry) name() string {
	return strings.TrimSuffix(strings.Join(e.ids, " ")+": "+e.subject, ": ")
}

const intermittentMark = "intermittent "

func (e entry) String() string {
	if e.intermittent {
		return intermittentMark + e.name()
	}
	return e.name()
}

// same ignores the mark, and what a list does not keep of a subject.
func (e entry) same(other entry) bool {
	return slices.EqualFunc(e.ids, other.ids, strings.EqualFold) && sameSubject(e.subject, other.subject)
}

func sameSubject(a, b string) bool {
	plain := func(subject string) string { return strings.Join(strings.Fields(strings.Map(plainRune, subject)), " ") }
	return strings.EqualFold(plain(a), plain(b))
}

func (e entry) excuses(f fault) bool {
	if e.subject == "" {
		// Listing a blocked case does not make the cause known.
		return containsFold(e.ids, f.Requirement) || f.own && containsFold(e.ids, f.caseID)
	}
	return e.isAbout(f) && sameSubject(e.subject, f.Subject)
}

// isAbout reports whether each ID of the entry is the fault's case or its requirement.
func (e entry) isAbout(f fault) bool {
	return !slices.ContainsFunc(e.ids, func(id string) bool { return !containsFold([]string{f.caseID, f.Requirement}, id) })
}
