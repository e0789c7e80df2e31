package reports

import (
	"bytes"
	"crypto/sha256"
	"errors"
	"fmt"
	"slices"
	"strings"
	"unicode"

	encoding "golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/clonecheck/clonecheck/internal/lazy"
	"github.com/clonecheck/clonecheck/reports/internal/files"
	"github.com/clonecheck/clonecheck/reports/internal/text"
)

const maxListSize = 1 << 20

var (
	listComment = lazy.Regexp(`#.*|(^|\s)//.*`)
	listID      = lazy.Regexp(`^[[:alnum:]]+[/-][[:alnum:]][[:alnum:]/._=+-]*$`)
)

// ReadKnownFailing reads a list of case and requirement IDs, separated by lines, commas or spaces. It takes
// comments after # or //, bullets, quotes, any line ending, and UTF-8, or UTF-16 with a byte order mark.
func ReadKnownFailing(path string) ([]string, error) {
	data, err := files.Read(path, maxListSize)
	if err == nil {
		data, _, err = transform.Bytes(encoding.BOMOverride(encoding.UTF8.NewDecoder()), data)
	}
	if err == nil && bytes.ContainsRune(data, 0) {
		err = errors.New("it holds NUL bytes: save it as UTF-8, or as UTF-16 with a byte order mark")
	}
	if err != nil {
		return nil, fmt.Errorf("known-failing list %s: %w", text.Line(path), err)
	}
	var ids []string
	lines := strings.NewReplacer("\r\n", "\n", "\r", "\n").Replace(string(data))
	for i, line := range strings.Split(lines, "\n") {
		for _, word := range strings.Fields(listComment().ReplaceAllString(strings.Map(plainRune, line), "")) {
			if word == "-" || word == "*" {
				continue
			}
			if !listID().MatchString(word) {
				return nil, fmt.Errorf("known-failing list %s, line %d: %q is not a case or requirement ID; put a # before a comment",
					text.Line(path), i+1, text.Clip(word, 60))
			}
			ids = append(ids, word)
		}
	}
	return ids, nil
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

// KnownFailingList renders a list that excuses every fault of this run, each by its narrowest entry, and what
// else keeps a required requirement from being met, as far as a list can. It keeps those of the policy's entries on which
// this run has no result, so that a filtered run does not shorten the list.
func (r *Report) KnownFailingList(policy Policy) []byte {
	r = r.judged()
	var listed Policy
	var body strings.Builder
	add := func(why string, entries ...string) {
		if listed.excuse(entries...) == "" {
			listed.KnownFailing = append(listed.KnownFailing, entries[0])
			fmt.Fprintf(&body, "%-32s # %s\n", text.Line(entries[0]), text.Clip(text.Line(why), 160))
		}
	}
	for _, id := range policy.KnownFailing {
		if r.untested(id) {
			add("kept from the earlier list", id)
		}
	}
	// A fault that only one entry excuses comes first, since that entry may cover others.
	for _, choices := range []int{1, 2} {
		for _, c := range r.Cases {
			for _, f := range r.faults(c) {
				if len(f.entries) == choices {
					add(strings.TrimPrefix(c.ID+" ", f.entries[0]+" ")+f.what+": "+c.Reason, f.entries...)
				}
			}
		}
	}
	for _, id := range policy.required() {
		q, _ := r.requirement(id)
		for _, c := range r.deciding(q.ID) {
			if outcome := c.outcomeFor(q.ID); excusable(outcome) {
				add(fmt.Sprintf("%s is required, but %s: %s", q.ID, outcome, c.Reason), c.ID, q.ID)
			}
		}
	}
	return []byte(listHeader(body.String()) + body.String())
}

// untested reports whether a case, or one of a requirement's cases, gave no result that a list could name.
func (r *Report) untested(id string) bool {
	cases := slices.DeleteFunc(slices.Clone(r.Cases), func(c Case) bool { return !strings.EqualFold(c.ID, id) })
	if q, found := r.requirement(id); found {
		cases = r.deciding(q.ID)
	}
	return slices.ContainsFunc(cases, func(c Case) bool {
		return c.Outcome == Skipped || c.Outcome == Unavailable || c.Outcome == Blocked || c.broke()
	})
}

// listHeader holds a digest of the entries, which shows whether the user has edited them.
func listHeader(body string) string {
	digest := sha256.Sum256([]byte(body))
	return fmt.Sprintf("# Known failures, as clonecheck wrote them (%x).\n", digest[:6])
}

// WroteKnownFailing reports whether path is a regular file that holds an unedited KnownFailingList.
func WroteKnownFailing(path string) bool {
	header, body, _ := strings.Cut(string(files.Regular(path)), "\n")
	return header+"\n" == listHeader(body)
}
