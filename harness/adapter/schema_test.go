package adapter

import (
	"encoding"
	"encoding/json"
	"maps"
	"os"
	"reflect"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/google/jsonschema-go/jsonschema"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

const (
	schemaFile = "protocol.schema.json"
	manualFile = "../../docs/adapter-protocol.md"
)

type definition struct {
	Properties map[string]any
	Enum       []string
}

func fileText(t *testing.T, path string) string {
	text, err := os.ReadFile(path)
	require.NoError(t, err)
	return string(text)
}

func definitions(t *testing.T) map[string]definition {
	var schema struct {
		Defs map[string]definition `json:"$defs"`
	}
	require.NoError(t, json.Unmarshal([]byte(fileText(t, schemaFile)), &schema))
	return schema.Defs
}

func TestTheSchemaAndTheManualHaveEveryField(t *testing.T) {
	defs, manual := definitions(t), fileText(t, manualFile)
	var check func(reflect.Type)
	check = func(message reflect.Type) {
		if kind := message.Kind(); kind == reflect.Pointer || kind == reflect.Slice {
			check(message.Elem())
		}
		if message.Kind() != reflect.Struct || message.Implements(reflect.TypeFor[encoding.TextMarshaler]()) {
			return
		}
		var names []string
		for _, field := range reflect.VisibleFields(message) {
			if name, _, _ := strings.Cut(field.Tag.Get("json"), ","); name != "" {
				names = append(names, name)
				assert.Contains(t, manual, "`"+name+"`")
				check(field.Type)
			}
		}
		assert.ElementsMatch(t, names, slices.Collect(maps.Keys(defs[message.Name()].Properties)), message.Name())
	}
	for _, message := range []any{Description{}, Request{}, BootRequest{}, SnapshotRequest{}, RestoreRequest{}, RestoreResult{}, Status{}, AlterRequest{}, BalloonRequest{}, BalloonStats{}} {
		check(reflect.TypeOf(message))
	}
}

func TestTheSchemaAndTheManualHaveEveryConstant(t *testing.T) {
	defs, manual := definitions(t), fileText(t, manualFile)
	for source, name := range map[string]string{"target.go": "Capability", "request.go": "Alteration", "error.go": "Cause", "../../vmm/errors.go": "Cause"} {
		var values []string
		for _, found := range regexp.MustCompile(` `+name+` += "(.+?)"`).FindAllStringSubmatch(fileText(t, source), -1) {
			values = append(values, found[1])
			assert.Contains(t, manual, "`"+found[1]+"`")
		}
		require.NotEmpty(t, values)
		if strings.Contains(source, "vmm") {
			values = append(values, string(CauseUnavailable)) // The in-tree VMM needs nothing of the host for a device.
		}
		assert.ElementsMatch(t, values, defs[name].Enum, name)
	}
}

func TestTheSchemaTakesTheManualsExampleAndNoWrongLine(t *testing.T) {
	var source jsonschema.Schema
	require.NoError(t, json.Unmarshal([]byte(fileText(t, schemaFile)), &source))
	schema, err := source.Resolve(nil)
	require.NoError(t, err)
	validate := func(line string) error {
		var message any
		require.NoError(t, json.Unmarshal([]byte(line), &message), line)
		return schema.Validate(message)
	}
	example := regexp.MustCompile(`(?m)^[→←] (.*)$`).FindAllStringSubmatch(fileText(t, manualFile), -1)
	require.NotEmpty(t, example)
	for _, line := range example {
		require.NoError(t, validate(line[1]))
	}
	for _, wrong := range []string{
		`"method":"reboot","params":{"vm":"a"}`,
		`"method":"pause"`,
		`"method":"restore","params":{"vm":"a","dir":"d"}`,
		`"error":{"code":1,"message":"no data"}`,
		`"error":{"code":1,"message":"m","data":{"cause":"bad luck"}}`,
		`"result":null,"error":{"code":2,"message":"both"}`,
	} {
		assert.Error(t, validate(`{"jsonrpc":"2.0","id":1,`+wrong+`}`), wrong)
	}
}
