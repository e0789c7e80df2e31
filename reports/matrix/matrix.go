// Package matrix merges reports into the compatibility matrix: a static site and a Markdown table.
package matrix

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"github.com/clonecheck/clonecheck/reports"
	"github.com/clonecheck/clonecheck/reports/internal/files"
	"github.com/clonecheck/clonecheck/reports/internal/page"
	"github.com/clonecheck/clonecheck/reports/internal/text"
)

const (
	indexFile    = "index.html"
	markdownFile = "matrix.md"
	runsFolder   = "runs"
	// signature is how an index.html shows that it, and the entries beside it, may be replaced.
	signature = `<meta name="generator" content="clonecheck matrix">`
)

var entries = []string{runsFolder, markdownFile, indexFile}

// Write makes index.html, matrix.md and runs/ in dir from reports, each a file or a folder that holds
// report.json. It leaves the rest of dir alone, and on an error all of it. The warnings, which are printable,
// name the runs that lack results.
func Write(dir string, paths ...string) (warnings []string, err error) {
	if len(paths) == 0 {
		return nil, errors.New("no report given")
	}
	runs, err := load(paths)
	if err != nil {
		return nil, err
	}
	if err := checkReplaceable(dir, runs); err != nil {
		return nil, err
	}
	if err := os.MkdirAll(dir, 0o777); err != nil {
		return nil, fmt.Errorf("make the matrix's folder: %w", err)
	}
	staging, err := os.MkdirTemp(dir, ".matrix-")
	if err != nil {
		return nil, fmt.Errorf("write to %s: %w", dir, err)
	}
	if err := build(staging, runs); err != nil {
		return nil, errors.Join(err, os.RemoveAll(staging))
	}
	if err := install(staging, dir); err != nil {
		return nil, err
	}
	for _, r := range runs {
		if gaps := r.gaps(); gaps != "" {
			warnings = append(warnings, r.parts[0].name+": "+gaps)
		}
	}
	return warnings, nil
}

func checkReplaceable(dir string, runs []*run) error {
	if index, err := files.Read(filepath.Join(dir, indexFile), 64<<20); err != nil || !bytes.Contains(index, []byte(signature)) {
		for _, name := range entries {
			if _, err := os.Lstat(filepath.Join(dir, name)); err == nil {
				return fmt.Errorf("%s is not part of an earlier matrix: move it, or choose another folder", text.Line(filepath.Join(dir, name)))
			}
		}
	}
	replaced := resolved(filepath.Join(dir, runsFolder))
	for _, r := range runs {
		for _, p := range r.parts {
			if below, err := filepath.Rel(replaced, resolved(p.dir)); err == nil && filepath.IsLocal(below) {
				return fmt.Errorf("%s: it lies in %s, which the new matrix replaces: copy it elsewhere", p.name, text.Line(replaced))
			}
		}
	}
	return nil
}

// resolved is path without symbolic links and absolute, as far as it exists.
func resolved(path string) string {
	if absolute, err := filepath.Abs(path); err == nil {
		path = absolute
	}
	if target, err := filepath.EvalSymlinks(path); err == nil {
		path = target
	}
	return path
}

func build(dir string, runs []*run) error {
	for _, r := range runs {
		folder := filepath.Join(dir, r.folder)
		if err := r.copyEvidence(folder); err != nil {
			return err
		}
		if err := r.WriteAll(folder, reports.Policy{}); err != nil {
			return err
		}
	}
	t := newTable(runs)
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
		err := move(filepath.Join(dir, name), filepath.Join(staging, "earlier-"+name))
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
