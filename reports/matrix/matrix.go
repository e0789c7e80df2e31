// Package matrix merges reports into the compatibility matrix, a static site and a Markdown table, and compares
// two reports.
package matrix

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"github.com/gofrs/flock"

	"github.com/clonecheck/clonecheck/reports"
	"github.com/clonecheck/clonecheck/reports/internal/files"
	"github.com/clonecheck/clonecheck/reports/internal/page"
	"github.com/clonecheck/clonecheck/reports/internal/text"
)

const (
	indexFile    = "index.html"
	indexFromRun = "../../" + indexFile
	markdownFile = "matrix.md"
	runsFolder   = "runs"
	// The new entries are made in a staging folder, which also takes the earlier ones during the swap.
	stagingPrefix = ".matrix-"
	earlierPrefix = "earlier-"
)

var entries = []string{runsFolder, markdownFile, indexFile}

// Write makes index.html, matrix.md and runs/ in dir from reports, each a file or a folder that holds
// report.json. It replaces only what an earlier matrix wrote, and nothing on an error or if ctx ends first.
// The warnings, which are printable, name the runs that lack results or claim unknown capabilities.
func Write(ctx context.Context, dir string, paths ...string) (warnings []string, err error) {
	if len(paths) == 0 {
		return nil, errors.New("no report given")
	}
	runs, err := load(ctx, paths)
	if err != nil {
		return nil, err
	}
	if err := os.MkdirAll(dir, 0o777); err != nil {
		return nil, fmt.Errorf("make the matrix's folder: %w", err)
	}
	lock := flock.New(dir, flock.SetFlag(os.O_RDONLY))
	if locked, err := lock.TryLock(); err != nil {
		return nil, fmt.Errorf("lock %s: %w", text.Line(dir), err)
	} else if !locked {
		return nil, fmt.Errorf("another command is writing to %s: wait for it, or choose another folder", text.Line(dir))
	}
	defer lock.Close()
	if err := checkReplaceable(dir, runs); err != nil {
		return nil, err
	}
	if err := sweep(dir); err != nil {
		return nil, fmt.Errorf("remove what a killed command left in %s: %w", text.Line(dir), err)
	}
	staging, err := os.MkdirTemp(dir, stagingPrefix)
	if err != nil {
		return nil, fmt.Errorf("write to %s: %w", text.Line(dir), err)
	}
	if err := cmp.Or(build(ctx, staging, runs), ctx.Err()); err != nil {
		return nil, errors.Join(err, os.RemoveAll(staging))
	}
	if err := install(staging, dir); err != nil {
		return nil, err
	}
	for _, r := range runs {
		for _, warning := range r.warnings() {
			warnings = append(warnings, r.parts[0].name+": "+warning)
		}
	}
	return warnings, nil
}

func build(ctx context.Context, dir string, runs []*run) error {
	t := newTable(runs)
	for i, r := range runs {
		folder := filepath.Join(dir, r.folder)
		if err := r.copyEvidence(ctx, folder); err != nil {
			return err
		}
		if err := r.WriteAll(folder, reports.Policy{}); err != nil {
			return err
		}
		if err := r.WritePage(folder, reports.Setting{Matrix: indexFromRun, Row: indexFromRun + "#" + t.Columns[i].group + "/", Causes: r.causes}); err != nil {
			return err
		}
	}
	index, err := page.Render("matrix.html", t)
	if err != nil {
		return err
	}
	return errors.Join(files.Write(filepath.Join(dir, indexFile), index), files.Write(filepath.Join(dir, markdownFile), t.markdown()))
}

// install swaps the staged entries in, or puts the earlier ones back. It removes staging unless that still
// holds some of the earlier ones.
func install(staging, dir string) error {
	var done [][2]string
	move := func(from, to string) error {
		err := os.Rename(from, to)
		if err == nil {
			done = append(done, [2]string{from, to})
		}
		return err
	}
	for _, name := range entries {
		err := move(filepath.Join(dir, name), filepath.Join(staging, earlierPrefix+name))
		if err == nil || errors.Is(err, fs.ErrNotExist) {
			err = move(filepath.Join(staging, name), filepath.Join(dir, name))
		}
		if err == nil {
			continue
		}
		for _, moved := range slices.Backward(done) {
			if undoErr := os.Rename(moved[1], moved[0]); undoErr != nil {
				return fmt.Errorf("replace the matrix: %w; part of the earlier one is left in %s: %w", err, staging, undoErr)
			}
		}
		return errors.Join(fmt.Errorf("replace the matrix: %w", err), os.RemoveAll(staging))
	}
	return os.RemoveAll(staging)
}
