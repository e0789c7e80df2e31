package matrix

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"regexp"
	"strings"

	"github.com/clonecheck/clonecheck/internal/lazy"
	"github.com/clonecheck/clonecheck/reports"
	"github.com/clonecheck/clonecheck/reports/internal/files"
	"github.com/clonecheck/clonecheck/reports/internal/text"
)

// This file decides what Write may remove. Its patterns also fit what the last release wrote.

const runFolder = `[a-z0-9-]+`

var (
	ourIndex    = lazy.Regexp(`\A<!doctype html>\n<html lang="en">\n<head>\n(<meta .*\n+)+<meta name="generator" content="clonecheck matrix">\n`)
	ourMarkdown = lazy.Regexp("\\A# Compatibility matrix\n\nMade by `clonecheck matrix`\\.(?s:.*)\n## Runs\n\n(\\|.*\\|\n)+\\z")

	stagingName = lazy.Regexp(`^` + regexp.QuoteMeta(stagingPrefix) + `\d+$`)
	// A killed Write leaves logs that no report lists yet and half-written files, which only their paths prove.
	stagedFolder = lazy.Regexp(`^(\.|(` + earlierPrefix + `)?runs(/` + runFolder + `(/logs-\d+(/.+)?)?)?)$`)
	stagedFile   = lazy.Regexp(`^((` + earlierPrefix + `)?runs/` + runFolder + `/(logs-\d+/.+\.txt|` +
		`\.(report\.json|report\.html|junit\.xml|summary\.md)\.?\w+)|\.(index\.html|matrix\.md)\.?\w+)$`)
)

// checkReplaceable refuses dir if replacing its entries would lose a file that no matrix wrote, or an input.
func checkReplaceable(dir string, runs []*run) error {
	for _, name := range entries {
		foreign, err := firstForeign(dir, name)
		if err != nil {
			return fmt.Errorf("look at the earlier matrix: %w", err)
		}
		if foreign != "" {
			return fmt.Errorf("%s is not part of an earlier matrix: move it, or choose another folder", text.Line(foreign))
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

// firstForeign returns the first path at or below one of the entries that no matrix wrote, or "".
func firstForeign(dir, entry string) (foreign string, err error) {
	root := filepath.Join(dir, entry)
	if _, err := os.Lstat(root); errors.Is(err, fs.ErrNotExist) {
		return "", nil
	}
	// listed holds the logs that the runs' reports list, and the folders above them.
	listed := map[string]bool{}
	err = filepath.WalkDir(root, func(name string, found fs.DirEntry, err error) error {
		switch {
		case err != nil:
			return err
		case found.IsDir() && entry == runsFolder && name == root:
		case found.IsDir() && filepath.Dir(name) == root && isRunFolder(name):
			listLogs(name, listed)
		case listed[name] && (found.IsDir() || found.Type().IsRegular()):
		case name == root && isOurPage(name, entry):
		case filepath.Dir(filepath.Dir(name)) == root && reports.Wrote(name):
		default:
			foreign = name
			return fs.SkipAll
		}
		return nil
	})
	return foreign, err
}

// isRunFolder tells a matrix's copy of a report from a user's by its page's link to the index.
func isRunFolder(dir string) bool {
	return bytes.Contains(files.Regular(filepath.Join(dir, "report.html")), []byte(`href="`+indexFromRun+`"`))
}

func isOurPage(file, entry string) bool {
	return entry == indexFile && ourIndex().Match(files.Regular(file)) || entry == markdownFile && ourMarkdown().Match(files.Regular(file))
}

func listLogs(folder string, listed map[string]bool) {
	var report struct {
		Cases []struct{ Evidence struct{ Files []string } }
	}
	// A report that cannot be read lists no log, so that its logs count as foreign.
	_ = json.Unmarshal(files.Regular(filepath.Join(folder, "report.json")), &report)
	for _, c := range report.Cases {
		for _, name := range c.Evidence.Files {
			if files.Inside(name) && strings.HasPrefix(name, "logs-") {
				for ; name != "."; name = path.Dir(name) {
					listed[filepath.Join(folder, name)] = true
				}
			}
		}
	}
}

// sweep removes the staging folders that killed commands left in dir. The caller holds dir's lock.
func sweep(dir string) error {
	found, err := os.ReadDir(dir)
	if err != nil {
		return err
	}
	for _, entry := range found {
		if folder := filepath.Join(dir, entry.Name()); entry.IsDir() && stagingName().MatchString(entry.Name()) && isStaging(folder) {
			err = errors.Join(err, os.RemoveAll(folder))
		}
	}
	return err
}

func isStaging(folder string) bool {
	return fs.WalkDir(os.DirFS(folder), ".", func(name string, entry fs.DirEntry, err error) error {
		file := filepath.Join(folder, name)
		switch {
		case err != nil:
			return err
		case entry.IsDir() && stagedFolder().MatchString(name), entry.Type().IsRegular() && stagedFile().MatchString(name):
		case isOurPage(file, strings.TrimPrefix(name, earlierPrefix)):
		case strings.Count(name, "/") == 2 && reports.Wrote(file):
		default:
			return fs.ErrInvalid
		}
		return nil
	}) == nil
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
