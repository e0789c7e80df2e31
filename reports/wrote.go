package reports

import (
	"encoding/json"
	"encoding/xml"
	"path/filepath"
	"strings"

	"github.com/clonecheck/clonecheck/internal/lazy"
	"github.com/clonecheck/clonecheck/reports/internal/files"
)

// These patterns must also fit what the last release wrote, so that a run can replace its results.
var (
	ourMarkdown = lazy.Regexp(`\A## clonecheck: (?s:.*)\n### What was tested\n\n\| Item \| Value \|\n(\|.*\|\n)+\z`)
	ourPage     = lazy.Regexp(`\A<!doctype html>\n<html lang="en">\n<head>\n<meta charset="utf-8">\n` +
		`<meta http-equiv="Content-Security-Policy" content="default-src 'none'; .*\n<meta name="viewport" .*\n+<title>clonecheck: `)
)

// Wrote reports whether path is one of Files, and its content shows that clonecheck wrote it. It is false for
// a symbolic link, and for anything else that is no regular file.
func Wrote(path string) bool {
	proves := map[string]func([]byte) bool{
		jsonFile: isOurJSON, junitFile: isOurJUnit, markdownFile: ourMarkdown().Match, htmlFile: ourPage().Match,
	}[filepath.Base(path)]
	return proves != nil && proves(files.Regular(path))
}

// isOurJSON asks less than Read does, so that a report which is too large or too new can still be replaced.
func isOurJSON(data []byte) bool {
	var r struct {
		Schema              int
		Complete            *bool
		Suite               *string
		Target              struct{ Name, Backend *string }
		Host                struct{ Environment *string }
		Requirements, Cases []struct{}
	}
	return json.Unmarshal(data, &r) == nil && r.Schema > 0 && r.Complete != nil && r.Suite != nil && r.Target.Name != nil &&
		r.Target.Backend != nil && r.Host.Environment != nil && r.Requirements != nil && r.Cases != nil
}

// isOurJUnit is false for a file into which the user has merged other suites.
func isOurJUnit(data []byte) bool {
	var document struct {
		Suites []struct {
			Name       string `xml:"name,attr"`
			Properties []struct {
				Name string `xml:"name,attr"`
			} `xml:"properties>property"`
		} `xml:"testsuite"`
	}
	if xml.Unmarshal(data, &document) != nil || len(document.Suites) != 1 {
		return false
	}
	suite := document.Suites[0]
	return strings.HasPrefix(suite.Name, "clonecheck: ") && len(suite.Properties) > 0 && suite.Properties[0].Name == "complete"
}
