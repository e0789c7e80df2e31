package runner

import (
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"github.com/clonecheck/clonecheck/harness/internal/scratch"
)

const (
	evidenceDir = "cases"
	// marker shows that an evidence folder is ours to empty.
	marker = ".clonecheck"
)

// Output is a run's output folder, which it holds against other runs.
type Output struct {
	Dir  string
	lock *os.File
}

// OpenOutput takes the folder, and removes the named results and the logs of an earlier run, so that they
// cannot pass for this run's.
func OpenOutput(dir string, results ...string) (*Output, error) {
	out := &Output{Dir: dir}
	err := os.MkdirAll(dir, 0o755)
	if err == nil {
		out.lock, err = scratch.Lock(dir)
	}
	if err == nil {
		if err = out.clear(results); err != nil {
			out.Close()
		}
	}
	if err != nil {
		return nil, out.Explain(err)
	}
	return out, nil
}

func (o *Output) clear(results []string) error {
	for _, name := range results {
		if err := os.Remove(filepath.Join(o.Dir, name)); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
	}
	evidence := filepath.Join(o.Dir, evidenceDir)
	if entries, _ := os.ReadDir(evidence); len(entries) > 0 {
		if _, err := os.Stat(filepath.Join(evidence, marker)); err != nil {
			return fmt.Errorf("it has a folder %q that clonecheck did not make", evidenceDir)
		}
		if err := os.RemoveAll(evidence); err != nil {
			return err
		}
	}
	if err := os.MkdirAll(evidence, 0o755); err != nil {
		return err
	}
	return os.WriteFile(filepath.Join(evidence, marker), nil, 0o644)
}

// Explain adds the fix to a failure to write to the folder.
func (o *Output) Explain(err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("cannot write to the output folder %s: %w. Give --out a writable folder with free space that no other run is using", o.Dir, err)
}

// SaveLogs writes a job's logs and returns their paths from the folder.
func (o *Output) SaveLogs(job Job, logs map[string][]byte) ([]string, error) {
	folder := strings.ReplaceAll(strings.TrimPrefix(job.Variant.Name+"/"+job.Case, "/"), "/", "-")
	if job.Round > 0 {
		folder += fmt.Sprintf("-run%d", job.Round+1)
	}
	var saved []string
	for _, name := range slices.Sorted(maps.Keys(logs)) {
		if !filepath.IsLocal(name) {
			continue
		}
		relative := path.Join(evidenceDir, folder, name)
		file := filepath.Join(o.Dir, relative)
		if err := os.MkdirAll(filepath.Dir(file), 0o755); err != nil {
			return saved, o.Explain(err)
		}
		if err := os.WriteFile(file, logs[name], 0o644); err != nil {
			return saved, o.Explain(err)
		}
		saved = append(saved, relative)
	}
	return saved, nil
}

// Close releases the folder.
func (o *Output) Close() error { return o.lock.Close() }
