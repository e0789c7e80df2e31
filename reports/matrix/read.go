package matrix

import (
	"context"
	"errors"
	"os"
	"path/filepath"

	"github.com/clonecheck/clonecheck/reports"
	"github.com/clonecheck/clonecheck/reports/internal/text"
)

// part is one report that was given.
type part struct {
	*reports.Report
	// name is the argument, printable, and dir is where the evidence lies.
	name, dir string
	causes    []reports.Cause
}

// read returns the good reports, and an error that names every bad one. It returns as soon as ctx ends. Nothing
// can interrupt the opening of a FIFO, so that read is then left to finish alone.
func read(ctx context.Context, paths []string) ([]part, error) {
	var parts []part
	var problems []error
	done := make(chan struct{})
	go func() {
		defer close(done)
		for _, path := range paths {
			if ctx.Err() != nil {
				return
			}
			report, err := reports.Read(path)
			if err != nil {
				problems = append(problems, err)
				continue
			}
			dir := path
			if info, err := os.Stat(path); err != nil || !info.IsDir() {
				dir = filepath.Dir(path)
			}
			parts = append(parts, part{Report: report, name: text.Line(path), dir: dir})
		}
	}()
	select {
	case <-done:
	case <-ctx.Done():
	}
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	return parts, errors.Join(problems...)
}
