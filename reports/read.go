package reports

import (
	_ "embed" // The schema is compiled in.
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"sync"

	"github.com/google/jsonschema-go/jsonschema"

	"github.com/clonecheck/clonecheck/internal/textfile"
	"github.com/clonecheck/clonecheck/reports/internal/text"
)

const maxReportSize = 16 << 20

//go:embed report.schema.json
var schemaSource []byte

// The validator must do no work when its package is initialised: every process of a guest links it.
var compiledSchema = sync.OnceValues(func() (*jsonschema.Resolved, error) {
	var schema jsonschema.Schema
	if err := json.Unmarshal(schemaSource, &schema); err != nil {
		return nil, err
	}
	return schema.Resolve(nil)
})

// Read loads a report from a file, or from report.json in a folder, and migrates one of an older schema. It refuses one
// that is too large, breaks the JSON Schema or contradicts itself, and ignores fields that it does not know.
func Read(path string) (*Report, error) {
	if info, err := os.Stat(path); err == nil && info.IsDir() {
		path = filepath.Join(path, jsonFile)
	}
	content, err := textfile.ReadFile(path, maxReportSize)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", text.Line(path), err)
	}
	report, err := parse([]byte(content))
	if err != nil {
		// The cause quotes the file, so it is untrusted too.
		return nil, fmt.Errorf("%s: %s", text.Line(path), text.Clip(text.Line(err.Error()), 500))
	}
	return report, nil
}

func parse(data []byte) (*Report, error) {
	var document any
	if err := textfile.JSON(string(data), &document); err != nil {
		return nil, err
	}
	fields, _ := document.(map[string]any)
	if version, ok := fields["schema"].(float64); !ok {
		return nil, errors.New(`not a clonecheck report: it has no "schema" number`)
	} else if version > Schema {
		return nil, fmt.Errorf("schema %v is newer than schema %d, which this clonecheck reads: upgrade clonecheck", version, Schema)
	}
	if fields["schema"] == float64(1) || fields["schema"] == float64(2) {
		var err error
		if data, err = migrate(fields); err != nil {
			return nil, err
		}
	}
	if err := checkSchema(document); err != nil {
		return nil, err
	}
	var report Report
	if err := json.Unmarshal(data, &report); err != nil {
		return nil, fmt.Errorf("malformed report: %w", err)
	}
	if err := report.checkConsistency(); err != nil {
		return nil, fmt.Errorf("inconsistent report: %w", err)
	}
	return &report, nil
}

func checkSchema(document any) error {
	schema, err := compiledSchema()
	if err != nil {
		return fmt.Errorf("compile the report schema: %w", err)
	}
	if err := schema.Validate(document); err != nil {
		return fmt.Errorf("does not match the report schema: %w", err)
	}
	return nil
}
