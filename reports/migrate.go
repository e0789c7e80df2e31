package reports

import (
	"encoding/json"
	"errors"
	"maps"
	"slices"
	"strings"
)

// migrate turns a document of schema 1 into one of schema 2, in place. Its checks then name no requirement and
// no source, so Judge gives each case's outcome to all of its requirements, as schema 1 did, and finds no basis.
//
// Schema 1 ignored fields that it did not know, so any that has a name of schema 2 is dropped.
func migrate(report map[string]any) ([]byte, error) {
	drop(report, "migrated_from")
	report["schema"], report["migrated_from"] = float64(Schema), float64(1)
	drop(report["target"], "unknown_capabilities")
	for _, requirement := range list(report, "requirements") {
		drop(requirement, "basis", "lacks", "blocked_by")
	}
	for _, c := range list(report, "cases") {
		if field(c, "outcome") == string(Blocked) {
			return nil, errors.New("schema 1 has no outcome blocked")
		}
		drop(c, "basis", "lacks", "blocked_by", "on_trust", "unproven", "errors")
		for _, check := range list(field(c, "evidence"), "checks") {
			drop(check, "requirement", "source")
		}
	}
	return json.Marshal(report)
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
