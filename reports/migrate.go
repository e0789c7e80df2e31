package reports

import (
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/clonecheck/clonecheck/internal/lazy"
)

// migrate turns a document of schema 1 or 2 into one of this schema, in place. Its checks have no severity, so each
// one that was missed still fails. Those schemas ignored fields that they did not know, so any that has a later name
// is dropped.
func migrate(report map[string]any) ([]byte, error) {
	if report["schema"] == float64(1) {
		if err := migrateFrom1(report); err != nil {
			return nil, err
		}
	}
	if report["migrated_from"] == nil {
		report["migrated_from"] = float64(2)
	}
	report["schema"] = float64(Schema)
	drop(report, "known_faults")
	for _, requirement := range list(report, "requirements") {
		drop(requirement, "severity", "harm")
	}
	for _, c := range list(report, "cases") {
		if outcome := field(c, "outcome"); outcome == string(NotShown) || outcome == string(NotApplicable) {
			return nil, fmt.Errorf("schema %v has no outcome %s", report["migrated_from"], outcome)
		}
		drop(c, "failed_runs", "concluded_runs", "seen_in")
		for _, check := range list(field(c, "evidence"), "checks") {
			drop(check, "severity", "harm")
		}
	}
	return json.Marshal(report)
}

// migrateFrom1 leaves checks that name no requirement and no source, so Judge gives each case's outcome to all of its
// requirements, as schema 1 did, and finds no basis.
func migrateFrom1(report map[string]any) error {
	drop(report, "migrated_from")
	report["migrated_from"] = float64(1)
	drop(report["target"], "unknown_capabilities", "binary", "settings")
	drop(report["host"], "architecture", "emulator", "lab", "slowdown", "bounds", "defects")
	for _, requirement := range list(report, "requirements") {
		drop(requirement, "basis", "lacks", "blocked_by")
	}
	for _, c := range list(report, "cases") {
		if field(c, "outcome") == string(Blocked) {
			return errors.New("schema 1 has no outcome blocked")
		}
		drop(c, "basis", "lacks", "blocked_by", "on_trust", "unproven", "errors", "intermittent")
		for _, check := range list(field(c, "evidence"), "checks") {
			drop(check, "requirement", "source", "subjects")
		}
	}
	return nil
}

// Migration says what a reader must know of a report that was first written in an older schema. The tag is short, and
// is only for a schema whose verdicts mean something else. Both are empty for any other report.
func (r *Report) Migration() (tag, caveat string) {
	switch r.MigratedFrom {
	case 1:
		return "schema 1, no basis", "This run was recorded in report schema 1: a failed case fails every requirement that it lists, and no result has a basis or a severity."
	case 2:
		return "", "This run was recorded in report schema 2, which has no severities: each missed check is a failure, however harmless."
	}
	return "", ""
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
