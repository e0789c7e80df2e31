package reports

import (
	"cmp"
	"encoding/json"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

const oldFixture = "testdata/schema-1.json"

func TestMigrationChangesOnlyTheSchema(t *testing.T) {
	paths := []string{oldFixture, fixture, currentFixture, "testdata/schema-1-from-matrix.json", filepath.Join(released, jsonFile)}
	published, err := os.ReadDir("published")
	require.NoError(t, err)
	for _, entry := range published {
		paths = append(paths, filepath.Join("published", entry.Name(), jsonFile))
	}
	for _, path := range paths {
		var want map[string]any
		require.NoError(t, json.Unmarshal([]byte(contentOf(t, path)), &want))
		if want["schema"] != float64(Schema) {
			want["schema"], want["migrated_from"] = float64(Schema), cmp.Or(want["migrated_from"], want["schema"])
		}
		r, err := Read(path)
		require.NoError(t, err)
		dir := t.TempDir()
		require.NoError(t, r.WriteJSON(dir))
		var got map[string]any
		require.NoError(t, json.Unmarshal([]byte(contentOf(t, dir, jsonFile)), &got))
		assert.Equal(t, want, got, path)
		again, err := Read(dir)
		require.NoError(t, err)
		assert.Equal(t, r, again, path)
	}
}

func TestAFailedCaseOfSchemaOneStillFailsAllItsRequirements(t *testing.T) {
	r, err := Read(saved(t, strings.NewReplacer(
		`["GEN-1"]`, `["GEN-1", "CPU-4"]`, `"outcome": "unavailable", "provided_by"`, `"outcome": "fail", "provided_by"`,
	).Replace(contentOf(t, oldFixture))))
	require.NoError(t, err)
	assert.Equal(t, "G fail; C pass (harness-provided); C fail", verdicts(r))
	assert.Contains(t, r.Summary(), "recorded in report schema 1")
}

func TestSchemaOneCannotUseTheFieldsOfSchemaTwo(t *testing.T) {
	old := contentOf(t, oldFixture)
	r, err := Read(saved(t, strings.NewReplacer(
		`"id":`, `"Basis": "observed", "lacks": 7, "blocked_by": "X", "id":`, `"what":`, `"requirement": "CLK-1", "source": "guest", "what":`,
	).Replace(old)))
	require.NoError(t, err)
	assert.Equal(t, example(t), r)
	_, err = Read(saved(t, strings.ReplaceAll(old, `"fail"`, `"blocked"`)))
	require.ErrorContains(t, err, "schema 1 has no outcome blocked")
}
