package reports

import (
	"encoding/json"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

const fixture = "testdata/schema-2.json"

func example(t *testing.T) *Report { return mustRead(t, oldFixture) }

func mustRead(t *testing.T, path string) *Report {
	t.Helper()
	r, err := Read(path)
	require.NoError(t, err)
	return r
}

func contentOf(t testing.TB, path ...string) string {
	t.Helper()
	data, err := os.ReadFile(filepath.Join(path...))
	require.NoError(t, err)
	return string(data)
}

func TestABareReportIsWrittenReadably(t *testing.T) {
	r := withOutcomes("pass skipped")
	r.Target.Name, r.Host.Environment = "vmm", Emulated
	r.Cases[1].Requirements = nil
	r.Cases[0].Evidence.Clocks = []ClockSeries{{}}
	dir := t.TempDir()
	require.NoError(t, r.WriteAll(dir, Policy{}))
	read, err := Read(dir)
	require.NoError(t, err)
	assert.Equal(t, Pass, read.Requirements[0].Outcome)
}

func TestReadToleratesUnknownFieldsAndABOM(t *testing.T) {
	r, err := Read(saved(t, "\ufeff"+strings.ReplaceAll(contentOf(t, fixture), `"id":`, `"later": [{"a": 1}], "id":`)))
	require.NoError(t, err)
	assert.Equal(t, mustRead(t, fixture), r)
}

func TestReadNamesTheFileAndTheCause(t *testing.T) {
	good := contentOf(t, oldFixture)
	edit := func(from, to string) string { return strings.Replace(good, from, to, 1) }
	editNew := func(from, to string) string { return strings.ReplaceAll(contentOf(t, fixture), from, to) }
	for cause, content := range map[string]string{
		"the file is empty":                   "\n",
		"malformed JSON on line 3":            edit("true,", "yes,"),
		"unexpected end":                      good[:len(good)/2],
		"after top-level value":               good + good,
		"exceeded max depth":                  strings.Repeat("[", 1<<20),
		"too large":                           good + strings.Repeat(" ", maxReportSize),
		"not a clonecheck report":             `[1]`,
		"schema 4 is newer":                   `{"schema": 4}`,
		"/properties/schema":                  edit(`"schema": 1`, `"schema": 0`),
		`missing properties: ["host"]`:        edit(`"host"`, `"machine"`),
		"/properties/environment":             edit("emulated", `\u001b[2J`),
		"malformed report":                    edit("2026-01-02T", "yesterday "),
		`duplicate key "Outcome"`:             edit(`"outcome": "fail"`, `"outcome": "fail", "Outcome": "great"`),
		`duplicate case "gen/fresh-id`:        edit("clk/policy", "gen/fresh-id"),
		"duplicate requirement":               edit("CLK-1", "gen-1"),
		"which is not listed":                 edit(`["GEN-1"]`, `["GEN-9"]`),
		"its cases make it fail":              edit(`"outcome": "fail"`, `"outcome": "pass"`),
		"its cases say the harness":           edit(`"harness"`, `"target"`),
		"1 passes in 2 runs":                  edit(`"passes": 2`, `"passes": 1`),
		"did not hold":                        edit(`"notes"`, `"checks": [{"what": "", "expected": "", "observed": "", "held": false}], "notes"`),
		"has no blocked_by":                   editNew(`"blocked_by": "LIFE-5", `, ""),
		`"LIFE-9", which is not listed`:       editNew(`"requirement": "LIFE-5"`, `"requirement": "LIFE-9"`),
		`checks make it "reported"`:           editNew(`"basis": "reported"}`, `"basis": "observed"}`),
		`"rep/failed-step" has the basis`:     editNew(`"basis": "reported",`, `"basis": "observed",`),
		"make it unsupported (lacks feature)": editNew(`"lacks": "feature"}`, `"lacks": "control"}`),
		"was blocked by":                      editNew(`"unproven"`, `"blocked_by": "LIFE-5", "unproven"`),
		"there is no shard 3/2":               edit(`"suite"`, `"shard": "3/2", "suite"`),
	} {
		path := saved(t, content)
		_, err := Read(path)
		require.ErrorContains(t, err, cause)
		require.ErrorContains(t, err, path)
		assert.Equal(t, Printable(err.Error()), err.Error())
	}
	_, err := Read(t.TempDir())
	require.ErrorIs(t, err, os.ErrNotExist)
	require.ErrorContains(t, err, jsonFile)
}

func TestTheSchemaDescribesEveryField(t *testing.T) {
	var root map[string]any
	require.NoError(t, json.Unmarshal(schemaSource, &root))
	var walk func(reflect.Type, map[string]any)
	walk = func(model reflect.Type, schema map[string]any) {
		if ref, ok := schema["$ref"].(string); ok {
			schema = root["$defs"].(map[string]any)[filepath.Base(ref)].(map[string]any)
		}
		switch {
		case model.Kind() == reflect.Slice:
			walk(model.Elem(), schema["items"].(map[string]any))
		case model.Kind() == reflect.Struct && model.PkgPath() != "time":
			properties := schema["properties"].(map[string]any)
			assert.Len(t, properties, model.NumField(), model.Name())
			for field := range model.Fields() {
				name, _, _ := strings.Cut(field.Tag.Get("json"), ",")
				require.Contains(t, properties, name)
				walk(field.Type, properties[name].(map[string]any))
			}
		}
	}
	walk(reflect.TypeFor[Report](), root)
}

func TestAFailedWriteKeepsTheEarlierReportAndItsErrno(t *testing.T) {
	dir, r := t.TempDir(), example(t)
	require.NoError(t, r.WriteJSON(dir))
	before := contentOf(t, dir, jsonFile)

	// A file size limit cuts a write short as a full disk does, and needs no privilege. It also applies to the
	// log that 'go test' keeps of opened files, so it must be far above that.
	const limit = 4 << 20
	r.Cases[0].Reason = strings.Repeat("x", limit)
	var usual syscall.Rlimit
	require.NoError(t, syscall.Getrlimit(syscall.RLIMIT_FSIZE, &usual))
	require.NoError(t, syscall.Setrlimit(syscall.RLIMIT_FSIZE, &syscall.Rlimit{Cur: limit, Max: usual.Max}))
	err := r.WriteJSON(dir)
	require.NoError(t, syscall.Setrlimit(syscall.RLIMIT_FSIZE, &usual))

	require.ErrorIs(t, err, syscall.EFBIG)
	assert.Equal(t, before, contentOf(t, dir, jsonFile))
	left, err := os.ReadDir(dir)
	require.NoError(t, err)
	assert.Len(t, left, 1)
}

func FuzzWhatIsReadCanBeRendered(f *testing.F) {
	f.Add([]byte(contentOf(f, oldFixture)))
	f.Add([]byte(contentOf(f, fixture)))
	f.Fuzz(func(t *testing.T, data []byte) {
		r, err := parse(data)
		if err != nil {
			return
		}
		dir := t.TempDir()
		require.NoError(t, r.WriteAll(dir, Policy{}))
		_, err = Read(dir)
		require.NoError(t, err)
	})
}
