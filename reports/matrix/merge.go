package matrix

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"reflect"
	"slices"
	"strings"

	"github.com/clonecheck/clonecheck/reports"
	"github.com/clonecheck/clonecheck/reports/internal/text"
)

// run is the merged parts of one column.
type run struct {
	reports.Report
	parts []part
	// origin holds, for each case, the index of the part that it came from.
	origin []int
	folder string
	causes []reports.Cause
}

// load reads and merges reports. It names every bad one, not just the first.
func load(ctx context.Context, paths []string) ([]*run, error) {
	parts, err := read(ctx, paths)
	problems := []error{err}
	for i, p := range parts {
		parts[i].causes, err = p.AllCauses(p.dir)
		problems = append(problems, err)
	}
	// The same reports in another order make the same site.
	slices.SortStableFunc(parts, func(a, b part) int {
		return cmp.Or(cmp.Compare(rank(a.Report), rank(b.Report)), strings.Compare(identity(a.Report), identity(b.Report)),
			strings.Compare(a.Shard, b.Shard), a.Started.Compare(b.Started))
	})

	var runs []*run
	for _, p := range parts {
		if len(runs) == 0 || identity(runs[len(runs)-1].parts[0].Report) != identity(p.Report) {
			runs = append(runs, newRun(p, runs))
		} else if err := runs[len(runs)-1].merge(p); err != nil {
			problems = append(problems, err)
		}
	}
	return runs, errors.Join(problems...)
}

// The names of the reference VMM.
const reference, portsReference = "clonecheck", "clonecheck-ports"

// rank puts the reference VMM after those among which a reader chooses.
func rank(r *reports.Report) int {
	if r.Target.Name == reference || r.Target.Name == portsReference {
		return 1
	}
	return 0
}

func (r *run) isReference() bool { return rank(&r.Report) > 0 }

// vmm is the name that the run's VMM has in the first table.
func (r *run) vmm() string {
	if r.isReference() {
		return reference
	}
	return r.Target.Name
}

func (r *run) onTCG() bool { return strings.EqualFold(r.Target.Backend, "tcg") }

// identity is what reports must share to fill one column. Shards that ran on unlike hosts stay apart, since
// neither host passed the other's cases.
func identity(r *reports.Report) string {
	return fmt.Sprintf("%q", []string{
		r.Target.Name, r.Target.Backend, r.Target.Version, string(r.Host.Environment), r.Host.Arch(), r.Host.CPU, r.Host.Vendor,
		r.Host.Kernel, r.Guest.Kernel, r.Guest.Image, r.Guest.Agent, r.Suite, r.Target.Note + r.Target.Binary + r.Target.Settings,
		r.Target.Mode, r.Target.RestoreVersion, r.Target.RestoreBinary,
	})
}

// newRun names the run's folder after its source's, so that links to it outlast a new run.
func newRun(p part, others []*run) *run {
	r := &run{Report: *p.Report, parts: []part{p}, origin: make([]int, len(p.Cases)), causes: p.causes}
	r.Cases, r.Requirements = slices.Clone(p.Cases), slices.Clone(p.Requirements)
	name := runsFolder + "/" + cmp.Or(text.Slug(text.Clip(filepath.Base(resolved(p.dir)), 60)), "run")
	r.folder = name
	for n := 2; slices.ContainsFunc(others, func(other *run) bool { return other.folder == r.folder }); n++ {
		r.folder = fmt.Sprint(name, "-", n)
	}
	return r
}

func (r *run) merge(p part) error {
	for _, earlier := range r.parts {
		if reflect.DeepEqual(earlier.Report, p.Report) {
			return fmt.Errorf("%s: duplicate of %s: give each report once", p.name, earlier.name)
		}
	}
	sameCase := func(a, b reports.Case) bool {
		return a.ID == b.ID && a.Optional == b.Optional && slices.Equal(a.Requirements, b.Requirements)
	}
	sameRequirement := func(a, b reports.Requirement) bool { return a.ID == b.ID }
	if !slices.EqualFunc(r.Cases, p.Cases, sameCase) || !slices.EqualFunc(r.Requirements, p.Requirements, sameRequirement) ||
		!slices.Equal(r.Bounds, p.Bounds) || r.MigratedFrom != p.MigratedFrom {
		return fmt.Errorf("%s: cannot be merged with %s: target, host and suite version are the same, but the cases, requirements, bounds or schemas differ",
			p.name, r.parts[0].name)
	}
	for i, c := range p.Cases {
		if c.Outcome != reports.Skipped && r.Cases[i].Outcome != reports.Skipped {
			return fmt.Errorf("%s: duplicate of %s: both have a result for %s on the same target and host; keep one",
				p.name, r.parts[r.origin[i]].name, text.Line(c.ID))
		}
	}
	for i, c := range p.Cases {
		if c.Outcome != reports.Skipped {
			r.Cases[i], r.origin[i] = c, len(r.parts)
		}
	}
	r.parts, r.causes = append(r.parts, p), slices.Concat(r.causes, p.causes)
	r.KnownFaults = reports.WithCauses(r.KnownFaults, p.KnownFaults...)
	unknown := slices.Concat(r.Target.UnknownCapabilities, p.Target.UnknownCapabilities)
	slices.Sort(unknown)
	r.Target.UnknownCapabilities = slices.Compact(unknown)
	r.Shard = ""
	r.DurationMS += p.DurationMS
	if p.Started.Before(r.Started) {
		r.Started = p.Started
	}
	r.Complete = !r.has(reports.Skipped)
	r.Judge()
	return nil
}

func (r *run) has(outcomes ...reports.Outcome) bool {
	return slices.ContainsFunc(r.Cases, func(c reports.Case) bool { return slices.Contains(outcomes, c.Outcome) })
}

func (r *run) ran() bool { return r.has(reports.Pass, reports.Fail, reports.Blocked) }

// environment is Emulated for a software CPU, whatever the machine beneath it is.
func (r *run) environment() reports.Environment {
	if r.onTCG() {
		return reports.Emulated
	}
	return r.Host.Environment
}

// warnings are printable.
func (r *run) warnings() []string {
	return slices.DeleteFunc([]string{r.gaps(), r.Target.Warning()}, func(s string) bool { return s == "" })
}

// gaps says which results a run lacks, or is empty.
func (r *run) gaps() string {
	if !r.ran() {
		return "no case ran to a verdict"
	}
	if r.Complete && !r.has(reports.Skipped) {
		return ""
	}
	var shards []string
	for _, p := range r.parts {
		if p.Shard != "" {
			shards = append(shards, p.Shard)
		}
	}
	if len(shards) > 0 {
		return "incomplete, from shard " + strings.Join(shards, " and ")
	}
	return "incomplete"
}
