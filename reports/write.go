package reports

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"github.com/clonecheck/clonecheck/reports/internal/files"
)

const (
	jsonFile     = "report.json"
	junitFile    = "junit.xml"
	markdownFile = "summary.md"
	htmlFile     = "report.html"
)

// Files are the names that WriteAll writes.
var Files = []string{jsonFile, junitFile, markdownFile, htmlFile}

// WriteJSON replaces dir/report.json atomically. Like every renderer, it judges the requirements afresh and
// leaves r as it is.
func (r *Report) WriteJSON(dir string) error {
	data, err := json.MarshalIndent(r.judged(), "", " ")
	if err != nil {
		return fmt.Errorf("encode %s: %w", jsonFile, err)
	}
	if err := os.MkdirAll(dir, 0o777); err != nil {
		return fmt.Errorf("make the report's folder: %w", err)
	}
	return files.Write(filepath.Join(dir, jsonFile), append(data, '\n'))
}

// WriteAll writes every format to dir. The page links to those evidence files that are in dir by then.
// The policy decides only what JUnit counts as a failure.
func (r *Report) WriteAll(dir string, policy Policy) error {
	if err := r.WriteJSON(dir); err != nil {
		return err
	}
	r = r.judged()
	junit, err := r.junit(policy)
	if err == nil {
		err = files.Write(filepath.Join(dir, junitFile), junit)
	}
	return errors.Join(err, files.Write(filepath.Join(dir, markdownFile), r.markdown()), r.WritePage(dir, Setting{}))
}

// judged returns a copy whose requirements follow from its cases, and whose lists encode as arrays.
func (r *Report) judged() *Report {
	clone := *r
	clone.Schema = Schema
	clone.Bounds = append([]Bound{}, r.Bounds...)
	clone.Requirements = append([]Requirement{}, r.Requirements...)
	clone.Cases = append([]Case{}, r.Cases...)
	for i := range clone.Cases {
		c := &clone.Cases[i]
		if c.Requirements == nil {
			c.Requirements = []string{}
		}
		c.ProvidedBy = cmp.Or(c.ProvidedBy, ByTarget)
	}
	clone.Judge()
	return &clone
}
