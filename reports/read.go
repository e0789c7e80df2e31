package reports

import (
	"bytes"
	_ "embed" // The schema is compiled in.
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync"

	"github.com/google/jsonschema-go/jsonschema"

	"github.com/clonecheck/clonecheck/reports/internal/files"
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

// Read loads a report from a file, or from report.json in a folder, and migrates one of schema 1. It refuses one
// that is too large, breaks the JSON Schema or contradicts itself, and ignores fields that it does not know.
func Read(path string) (*Report, error) {
	if info, err := os.Stat(path); err == nil && info.IsDir() {
		path = filepath.Join(path, jsonFile)
	}
	data, err := files.Read(path, maxReportSize)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", text.Line(path), err)
	}
	report, err := parse(bytes.TrimPrefix(data, []byte("\ufeff")))
	if err != nil {
		// The cause quotes the file, so it is untrusted too.
		return nil, fmt.Errorf("%s: %s", text.Line(path), text.Clip(text.Line(err.Error()), 500))
	}
	return report, nil
}

func parse(data []byte) (*Report, error) {
	if len(bytes.TrimSpace(data)) == 0 {
		return nil, errors.New("the file is empty")
	}
	var document any
	if err := json.Unmarshal(data, &document); err != nil {
		var syntax *json.SyntaxError
		if errors.As(err, &syntax) {
			line := 1 + bytes.Count(data[:max(syntax.Offset-1, 0)], []byte("\n"))
			return nil, fmt.Errorf("malformed JSON on line %d: %w", line, err)
		}
		return nil, fmt.Errorf("malformed JSON: %w", err)
	}
	fields, _ := document.(map[string]any)
	if version, ok := fields["schema"].(float64); !ok {
		return nil, errors.New(`not a clonecheck report: it has no "schema" number`)
	} else if version > Schema {
		return nil, fmt.Errorf("schema %v is newer than schema %d, which this clonecheck reads: upgrade clonecheck", version, Schema)
	}
	if err := checkKeys(json.NewDecoder(bytes.NewReader(data))); err != nil {
		return nil, fmt.Errorf("malformed JSON: %w", err)
	}
	if fields["schema"] == float64(1) {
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

// checkKeys refuses a repeated key. The decoder ignores letter case and keeps the last value, so a second
// "Outcome" would replace the "outcome" that the schema has seen.
func checkKeys(decoder *json.Decoder) error {
	token, err := decoder.Token()
	if err != nil {
		return err
	}
	opening, nested := token.(json.Delim)
	if !nested {
		return nil
	}
	seen := map[string]bool{}
	for decoder.More() {
		if opening == '{' {
			key, err := decoder.Token()
			if err != nil {
				return err
			}
			folded := strings.ToLower(strings.ToUpper(fmt.Sprint(key)))
			if seen[folded] {
				return fmt.Errorf("duplicate key %q", key)
			}
			seen[folded] = true
		}
		if err := checkKeys(decoder); err != nil {
			return err
		}
	}
	_, err = decoder.Token()
	return err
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
