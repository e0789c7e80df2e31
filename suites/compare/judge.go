package compare

import (
	"cmp"
	"fmt"
	"path"
	"slices"
	"strings"
	"time"

	"github.com/cespare/xxhash/v2"

	"github.com/clonecheck/clonecheck/guestagent/fingerprint"
	"github.com/clonecheck/clonecheck/guestagent/workload"
	"github.com/clonecheck/clonecheck/internal/scan"
	"github.com/clonecheck/clonecheck/reports/auditreport"
)

// evidence is a list of an item's digests, and what it means if clones share one.
type evidence struct {
	digests func(reading) []fingerprint.Digest
	verdict auditreport.Verdict
	says    string
}

var evidences = []evidence{
	{func(r reading) []fingerprint.Digest { return r.Keys }, auditreport.Repeats, "A private key in it is the same in %s."},
	{func(r reading) []fingerprint.Digest { return r.Values }, auditreport.Repeats, "It is the same in %s."},
	{func(r reading) []fingerprint.Digest { return r.Draws }, auditreport.Repeats, "A token that changes from run to run comes in %s."},
	{func(r reading) []fingerprint.Digest { return r.Tokens }, auditreport.Suspect, "What looks like a token, and may be a constant, is the same in %s."},
}

// judge also returns why some clones could not be compared.
func (c *Comparison) judge(s *subject) (row auditreport.Row, trouble string) {
	name := cmp.Or(s.opened, s.name)
	row = auditreport.Row{Kind: s.kind, Name: masked(name), Raw: auditreport.NotCompared, Repaired: auditreport.Differs, Recipe: recipe(s.kind, name)}
	var sentences []string
	told := map[string]bool{}
	for _, e := range evidences {
		groups := c.groups(s, e, told)
		if len(groups) == 0 {
			continue
		}
		if len(sentences) == 0 {
			row.Repaired = e.verdict
		}
		sentences, row.SharedBy = append(sentences, fmt.Sprintf(e.says, c.describe(groups))), append(row.SharedBy, groups...)
	}
	row.Detail, trouble = strings.Join(sentences, " "), c.trouble(s)
	switch {
	case row.Repaired.IsFinding() && s.sample:
		row.Repaired, row.Detail = auditreport.Note, "It has a private key, but a package installed it among its tests or manuals."
	case row.Repaired.IsFinding():
	case trouble != "":
		row.Repaired, row.Detail = auditreport.Fails, trouble
	case s.kind == fingerprint.CommandKind && slices.ContainsFunc(s.readings, c.provesNothing):
		row.Repaired, row.Detail = auditreport.Unproven, "it proves nothing, since only times, counters, short words and the clone's identity differ in it; have it print a token"
	case len(s.readings) == 1 && !s.sample:
		row.Detail = fmt.Sprintf("Only %s has it under this name.", c.clones[s.readings[0].clone])
	}
	return row, trouble
}

// groups returns each set of clones that share one of the subject's digests, unless told has that set.
func (c *Comparison) groups(s *subject, e evidence, told map[string]bool) (groups [][]string) {
	seen := map[fingerprint.Digest]bool{}
	for _, r := range s.readings {
		for _, digest := range e.digests(r) {
			holders := c.holders[digest]
			if len(holders) < 2 || seen[digest] {
				continue
			}
			seen[digest] = true
			if set := fmt.Sprint(holders); !told[set] {
				told[set], groups = true, append(groups, c.names(holders))
			}
		}
	}
	return groups
}

func (c *Comparison) provesNothing(r reading) bool {
	return !slices.ContainsFunc(slices.Concat(r.Draws, r.Tokens, r.Words), func(digest fingerprint.Digest) bool { return len(c.holders[digest]) == 1 })
}

// trouble gives the first problem of a subject, with all clones that have that one.
func (c *Comparison) trouble(s *subject) string {
	at := slices.IndexFunc(s.readings, func(r reading) bool { return r.Problem != "" })
	if at < 0 {
		if s.kind == fingerprint.CommandKind && len(s.readings) != len(c.clones) {
			return "not every fingerprint has it"
		}
		return ""
	}
	first := s.readings[at]
	var clones []int
	for _, r := range s.readings {
		if r.Problem == first.Problem {
			clones = append(clones, r.clone)
		}
	}
	text := fmt.Sprintf("in %s, %s", c.describe([][]string{c.names(slices.Compact(clones))}), first.Problem.Explain())
	if cause, err := c.open(first.Cause); err == nil && cause != "" {
		text += " (" + masked(cause) + ")"
	}
	return text
}

func (c *Comparison) names(clones []int) (names []string) {
	for _, clone := range clones {
		names = append(names, c.clones[clone])
	}
	return names
}

// describe names the first few clones of the first few groups.
func (c *Comparison) describe(groups [][]string) string {
	const mostGroups, mostNames = 3, 4
	var parts []string
	for _, names := range groups[:min(len(groups), mostGroups)] {
		switch last := len(names) - 1; {
		case len(names) == 2 && len(c.clones) == 2:
			parts = append(parts, "both clones")
		case len(names) == len(c.clones):
			parts = append(parts, fmt.Sprintf("all %d clones", len(names)))
		case len(names) == 1:
			parts = append(parts, names[0])
		case len(names) > mostNames:
			parts = append(parts, fmt.Sprintf("%s and %d others", strings.Join(names[:mostNames-1], ", "), len(names)-mostNames+1))
		default:
			parts = append(parts, strings.Join(names[:last], ", ")+" and "+names[last])
		}
	}
	if len(groups) > mostGroups {
		parts = append(parts, fmt.Sprintf("further sets of clones (%d), which --out lists", len(groups)-mostGroups))
	}
	return strings.Join(parts, "; in ")
}

// masked puts "*" for each token in a name or a command, since a result is passed around.
func masked(name string) string {
	// The scanner tells tokens apart by their digests, which go no further.
	scanner := scan.Scanner{Hash: xxhash.Sum64, Times: []time.Time{time.Now()}}
	lines, shown := strings.Split(name, "\n"), name
	for _, field := range scanner.TextFields([]byte(name), scan.ForFile) {
		if field.Class == scan.Token && !field.Plain {
			shown = strings.ReplaceAll(shown, lines[field.Line-1][field.Column-1:][:field.Length], "*")
		}
	}
	return shown
}

func recipe(kind, name string) string {
	switch {
	case kind == fingerprint.CommandKind:
		return scan.CommandRecipe
	case kind == fingerprint.NetworkKind:
		return "Give each clone its own with `clonecheck guest repair`. If the clones never share a link, as behind a NAT each, give --allow."
	case slices.Contains(repaired, name):
		return "Run the agent in the image, and `clonecheck guest repair` for each clone. If all clones may share it, give --allow."
	}
	// A sealed file's label is no path, and such a name has the recipe for what a process holds.
	return scan.FileRecipe(path.Join("/", name), kind)
}

// repaired has what the agent renews by itself.
var repaired = []string{
	"/proc/sys/kernel/hostname", "/proc/sys/kernel/random/boot_id", "/etc/hostname", "/etc/machine-id", "/var/lib/dbus/machine-id",
	fingerprint.KernelDraws, workload.SeedFile,
}
