package matrix

import (
	"cmp"
	"slices"
	"strings"

	"github.com/clonecheck/clonecheck/internal/arch"
	"github.com/clonecheck/clonecheck/reports/internal/text"
)

// group is the table of one kind of host.
type group struct {
	Key, Heading, Architecture string
	Columns                    []column
	Rows                       []row
}

// hostOf names a run's kind of host, such as "AMD x86-64, emulated".
func hostOf(r *run) string {
	vendor := map[string]string{"AuthenticAMD": "AMD ", "GenuineIntel": "Intel "}[r.Host.Vendor]
	return text.Clip(vendor+arch.Title(r.Host.Arch()), headingLimit) + ", " + environmentTags[r.environment()]
}

// groupsOf keeps one run of the reference VMM beside the other VMMs. Its further runs on that host get a table of their own.
func groupsOf(columns []column, rows []row) (groups []group) {
	hasReference := map[string]bool{}
	for i, c := range columns {
		heading := hostOf(c.run)
		if c.run.isReference() {
			if hasReference[heading] && slices.ContainsFunc(columns, func(c column) bool { return !c.run.isReference() }) {
				heading += ": more runs of the reference VMM"
			}
			hasReference[heading] = true
		}
		at := slices.IndexFunc(groups, func(g group) bool { return g.Heading == heading })
		if at < 0 {
			at, groups = len(groups), append(groups, group{Key: text.Slug(heading), Heading: heading, Architecture: c.Architecture})
			for _, r := range rows {
				groups[at].Rows = append(groups[at].Rows, row{Requirement: r.Requirement})
			}
		}
		g := &groups[at]
		g.Columns, columns[i].group = append(g.Columns, c), g.Key
		for j, r := range rows {
			g.Rows[j].Cells = append(g.Rows[j].Cells, r.Cells[i])
		}
	}
	// The page starts with the table that has the most VMMs.
	slices.SortStableFunc(groups, func(a, b group) int { return cmp.Compare(b.others(), a.others()) })
	return groups
}

func (g group) others() (count int) {
	for _, c := range g.Columns {
		if !c.run.isReference() && c.Mode == "" {
			count++
		}
	}
	return count
}

// choice is a menu of the page. Its first option is the default.
type choice struct {
	Name, Label string
	Options     []option
}

type option struct{ Value, Label string }

func choicesOf(groups []group) []choice {
	all := option{"all", "all"}
	var hosts, modes []option
	architectures, runs := []option{all}, []option{{"", "none"}}
	add := func(options *[]option, o option) {
		if !slices.Contains(*options, o) {
			*options = append(*options, o)
		}
	}
	for _, g := range groups {
		add(&hosts, option{g.Key, g.Heading})
		add(&architectures, option{g.Architecture, arch.Title(g.Architecture)})
		for _, c := range g.Columns {
			add(&modes, option{c.ModeKey(), cmp.Or(c.Mode, "default")})
			host, _, _ := strings.Cut(g.Heading, ":")
			add(&runs, option{c.Key, c.Label() + " (" + host + ")"})
		}
	}
	slices.SortFunc(modes, func(a, b option) int { return strings.Compare(a.Value, b.Value) })
	return []choice{
		{"host", "Host", append(hosts, all)}, {"arch", "Architecture", architectures}, {"mode", "Mode", append(modes, all)},
		{"a", "Compare", runs}, {"b", "with", runs},
	}
}
