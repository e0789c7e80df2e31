package textfile

import (
	"encoding/json"
	"io/fs"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestEveryWayToSaveAFileGivesOneText(t *testing.T) {
	for name, saved := range map[string]string{
		"UTF-8":           "a\né\n",
		"byte order mark": "\ufeffa\r\né\r\n",
		"CR":              "a\ré\r",
		"UTF-16LE":        "\xff\xfea\x00\r\x00\n\x00\xe9\x00\n\x00",
		"UTF-16BE":        "\xfe\xff\x00a\x00\n\x00\xe9\x00\n",
	} {
		text, err := Read(strings.NewReader(saved), 64)
		require.NoError(t, err, name)
		assert.Equal(t, "a\né\n", text, name)
	}
}

func TestUnreadableFilesAreRefused(t *testing.T) {
	_, err := Read(strings.NewReader("a\x00b\x00"), 64)
	require.ErrorContains(t, err, "byte order mark")
	_, err = Read(strings.NewReader(strings.Repeat("a", 1025)), 1024)
	require.EqualError(t, err, "too large: the limit is 1.0 KiB")
	_, err = ReadFile(filepath.Join(t.TempDir(), "missing"), 64)
	require.ErrorIs(t, err, fs.ErrNotExist)
}

type settings struct {
	Args []string `json:"args"`
	More any      `json:"more"`
}

func TestJSONErrorsNameTheirLine(t *testing.T) {
	for text, want := range map[string]string{
		" \n":                               "the file is empty",
		"{\n\"args\": [\"a\",]\n}":          "malformed JSON on line 2",
		"{\n\"args\": [\n\"a\"":             "malformed JSON on line 3: unexpected end",
		"{}\n\n{}":                          "malformed JSON on line 3",
		"{\"args\": [],\n\"ARGS\": []}":     `line 2: duplicate key "ARGS"`,
		"{\"more\": {\"a\": 1,\n\"a\": 2}}": `line 2: duplicate key "a"`,
		"{\n\"args\": [\"caf\xe9\"]}":       "line 2 is not UTF-8",
		"\n{\n\"args\": \"a\"}":             `line 3: "args" cannot take a JSON string`,
		"[]":                                "line 1: a JSON array is out of place",
	} {
		require.ErrorContains(t, JSON(text, new(settings)), want, "%q", text)
		require.ErrorContains(t, StrictJSON(text, new(settings)), want, "%q", text)
	}
}

func TestOnlyStrictJSONRefusesUnknownFields(t *testing.T) {
	require.NoError(t, JSON(`{"arg": []}`, new(settings)))
	require.ErrorContains(t, StrictJSON(`{"arg": []}`, new(settings)), `unknown field "arg"`)

	var read settings
	require.NoError(t, StrictJSON(`{"more": 18446744073709551615}`, &read))
	assert.Equal(t, json.Number("18446744073709551615"), read.More)
}

func FuzzJSON(f *testing.F) {
	f.Add([]byte("\ufeff{\"args\": [\"a\"],\r\n\"more\": {\"a\": 1}}"))
	f.Add([]byte("\xff\xfe[\x00]\x00"))
	f.Fuzz(func(t *testing.T, data []byte) {
		text, err := Read(strings.NewReader(string(data)), 1<<16)
		if err == nil && StrictJSON(text, new(settings)) == nil {
			assert.True(t, json.Valid([]byte(text)))
		}
	})
}
