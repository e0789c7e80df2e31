package reports

import (
	"encoding/json"
	"errors"
	"maps"
	"slices"
	"strings"

	"github.com/clonecheck/clonecheck/internal/lazy"
)

// migrate turns a document of schema 1 into one of schema 2, in place. Its checks then name no requirement and
// no source, so Judge gives each case's outcome to all of its requirements, as schema 1 did, and finds no basis.
//
// Schema 1 ignored fields that it did not know, so any that has a name of schema 2 is dropped.
func migrate(report map[string]any) ([]byte, error) {
	drop(report, "migrated_from")
	report["schema"], report["migrated_from"] = float64(Schema), float64(1)
	drop(report["target"], "unknown_capabilities", "binary", "settings")
	drop(report["host"], "architecture", "emulator", "lab", "slowdown", "bounds", "defects")
	for _, requirement := range list(report, "requirements") {
		drop(requirement, "basis", "lacks", "blocked_by")
	}
	for _, c := range list(report, "cases") {
		if field(c, "outcome") == string(Blocked) {
			return nil, errors.New("schema 1 has no outcome blocked")
		}
		drop(c, "basis", "lacks", "blocked_by", "on_trust", "unproven", "errors", "intermittent")
		for _, check := range list(field(c, "evidence"), "checks") {
			drop(check, "requirement", "source", "subjects")
		}
	}
	return json.Marshal(report)
}

// Migration says what a reader must know of a report that was first written in an older schema. The tag is short.
// Both are empty for any other report.
func (r *Report) Migration() (tag, caveat string) {
	if r.MigratedFrom == 0 {
		return "", ""
	}
	return "schema 1, no basis", "This run was recorded in report schema 1: a failed case fails every requirement that it lists, and no result has a basis."
}

var (
	// aNumber is decimal, so that it is no part of a register's name.
	aNumber = lazy.Regexp(`-?\b\d+(\.\d+)?([mµn]?s)?\b`)
	// aChange begins the description of a register that did not survive.
	aChange = lazy.Regexp(`^(.+?) (at byte \d+ )?is `)
)

// inferSubjects takes the subjects of a failed check that was stored without any from its text.
func inferSubjects(check Check) (subjects []string) {
	what := aNumber().ReplaceAllString(check.What, "N")
	if check.Expected != "none" || !strings.Contains(what, "changes ") {
		return []string{what}
	}
	for change := range strings.SplitSeq(check.Observed, "; ") {
		// The last one may have been cut off.
		if found := aChange().FindStringSubmatch(change); found != nil {
			subjects = append(subjects, found[1])
		}
	}
	if len(subjects) == 0 {
		return []string{what}
	}
	return subjects
}

// comparableSubjects drops the subjects of both results if one was stored without any, so that both are inferred alike.
func comparableSubjects(a, b Case) (Case, Case) {
	if !slices.ContainsFunc(slices.Concat(a.brokenChecks(), b.brokenChecks()), func(check Check) bool { return len(check.Subjects) == 0 }) {
		return a, b
	}
	for _, c := range []*Case{&a, &b} {
		c.Evidence.Checks = slices.Clone(c.Evidence.Checks)
		for i := range c.Evidence.Checks {
			c.Evidence.Checks[i].Subjects = nil
		}
	}
	return a, b
}

// field, list and drop pass over a value of the wrong type, which the JSON Schema then refuses.
func field(object any, name string) any {
	fields, _ := object.(map[string]any)
	return fields[name]
}

func list(object any, name string) []any {
	items, _ := field(object, name).([]any)
	return items
}

func drop(object any, names ...string) {
	fields, _ := object.(map[string]any)
	maps.DeleteFunc(fields, func(key string, _ any) bool {
		return slices.ContainsFunc(names, func(name string) bool { return strings.EqualFold(key, name) })
	})
}
