package reports

import (
	"cmp"
	"embed"
	"fmt"
	"io/fs"
	"slices"
	"sync"

	"github.com/clonecheck/clonecheck/internal/arch"
)

//go:embed published/*/causes.json
var publishedCauses embed.FS

var published = sync.OnceValues(func() (all []causesFile, err error) {
	paths, err := fs.Glob(publishedCauses, "published/*/"+CausesFile)
	if err != nil {
		return nil, err
	}
	for _, path := range paths {
		content, err := publishedCauses.ReadFile(path)
		if err != nil {
			return nil, err
		}
		file, err := parseCauses(string(content))
		if err != nil {
			return nil, fmt.Errorf("the built-in %s: %w", path, err)
		}
		all = append(all, file)
	}
	return all, nil
})

// FindKnownFaults sets KnownFaults to the published faults of the report's VMM and backend that name one of its findings.
func (r *Report) FindKnownFaults() error {
	all, err := published()
	r.findKnownFaults(all)
	return err
}

// AllCauses returns the causes in a report's folder, and then the published faults that the report met. Those may
// have been traced after the run.
func (r *Report) AllCauses(dir string) ([]Cause, error) {
	causes, err := r.ReadCauses(dir)
	// An older schema has no severities, so it may count as a failure what a cause calls a note.
	if err != nil || r.MigratedFrom != 0 {
		return causes, err
	}
	today := *r
	err = today.FindKnownFaults()
	return WithCauses(causes, today.KnownFaults...), err
}

func (r *Report) findKnownFaults(files []causesFile) {
	r.KnownFaults = nil
	for _, file := range files {
		if file.VMM != r.Target.Name || file.Backend != r.Target.Backend {
			continue
		}
		sameArchitecture := cmp.Or(file.Architecture, arch.AMD64) == r.Host.Arch()
		for _, cause := range file.Causes {
			// In another run, the same case may fail for another reason.
			cause.Cases, cause.Requirements, cause.TracedIn = nil, nil, cmp.Or(cause.TracedIn, file.VMM+" "+file.Version)
			if (sameArchitecture || cause.Portable) && (cause.Mode == "" || cause.Mode == r.Target.Mode) && slices.ContainsFunc(r.Cases, cause.Explains) {
				r.KnownFaults = WithCauses(r.KnownFaults, cause)
			}
		}
	}
}

// WithCauses adds to causes those of more whose titles are new.
func WithCauses(causes []Cause, more ...Cause) []Cause {
	for _, cause := range more {
		if !slices.ContainsFunc(causes, func(other Cause) bool { return other.Title == cause.Title }) {
			causes = append(slices.Clip(causes), cause)
		}
	}
	return causes
}
