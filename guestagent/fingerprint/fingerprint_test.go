package fingerprint_test

import (
	"bytes"
	"encoding/json"
	"os"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/clonecheck/clonecheck/guestagent/fingerprint"
	"github.com/clonecheck/clonecheck/internal/scan"
)

// stored is a fingerprint of schema 1, of the guest and the plan in TestSchema1KeepsItsDigests.
func stored(t testing.TB) string {
	text, err := os.ReadFile("testdata/schema1.json")
	require.NoError(t, err)
	return string(text)
}

// If a digest changed within a schema, two releases of the agent would show clones as different.
func TestSchema1KeepsItsDigests(t *testing.T) {
	fake := clone(t, "one", files{
		"/etc/machine-id": token("machine"), "/srv/site.key": privateKey("site"), "/app/config": "token=" + token("config"),
	})
	fake.Network = [][2]string{{scan.MAC, "\x52\x54\x00\x00\x00\x01"}}
	text := printed(t, fake, fingerprint.Plan{Files: []string{"/app/config"}, Checks: []string{"echo instance 4821-9930-1174", "false"}})
	now, err := fingerprint.Read(strings.NewReader(text))
	require.NoError(t, err)
	then, err := fingerprint.Read(strings.NewReader(stored(t)))
	require.NoError(t, err)
	assert.Equal(t, then.Key, now.Key)
	assert.Equal(t, then.Items, now.Items)
}

func TestAFingerprintSurvivesItsWayOut(t *testing.T) {
	text := stored(t)
	want, err := fingerprint.Read(strings.NewReader(text))
	require.NoError(t, err)
	var object map[string]any
	require.NoError(t, json.Unmarshal([]byte(text), &object))
	sorted, err := json.MarshalIndent(object, "", "\t")
	require.NoError(t, err)
	for way, changed := range map[string]string{
		"PowerShell":     utf16(strings.ReplaceAll(text, "\n", "\r\n")),
		"Notepad":        "\ufeff" + text,
		"a console":      "{\xff\x1b[0m# clonecheck-agent fingerprint\r\nKey: \r\n" + text + "# {\r\n",
		"a log":          "[   12.5] init: " + text,
		"a narrow shell": regexp.MustCompile(".{17}").ReplaceAllString(text, "$0\r\n"),
		"another order":  "{" + text[strings.Index(text, ",")+1:len(text)-2] + `,"clonecheck_fingerprint":1}`,
		"jq -S":          string(sorted),
	} {
		got, err := fingerprint.Read(strings.NewReader(changed))
		require.NoError(t, err, way)
		assert.Equal(t, want, got, way)
	}
}

func TestADamagedFingerprintIsRefused(t *testing.T) {
	text := stored(t)
	written := func(items ...fingerprint.Item) string {
		var text bytes.Buffer
		require.NoError(t, fingerprint.Fingerprint{Schema: 1, Items: items}.Write(&text))
		return text.String()
	}
	for changed, cause := range map[string]string{
		"":                          "holds no fingerprint",
		"sh: not found":             "holds no fingerprint",
		text[:len(text)/2]:          "cut short",
		text + text:                 "holds 2 fingerprints",
		written():                   "lacks the kernel's draws",
		strings.Repeat(" ", 33<<20): "too large",
		written(fingerprint.Item{Kind: "\x1b", Name: "a"}):                 "item 1 is not valid",
		written(make([]fingerprint.Item, 5000)...):                         "too many items",
		strings.Replace(text, ":1,", ":2,", 1):                             "has schema 2",
		strings.Replace(text, "MAC", "[ 3.1] random: crng init done\n", 1): "its sum is wrong",
	} {
		_, err := fingerprint.Read(strings.NewReader(changed))
		assert.ErrorContains(t, err, cause)
	}
}

func TestNoChangedCharacterChangesAFingerprint(t *testing.T) {
	text := stored(t)
	want, err := fingerprint.Read(strings.NewReader(text))
	require.NoError(t, err)
	for at := range len(text) {
		for _, middle := range []string{"", string(text[at] ^ 1)} {
			if got, err := fingerprint.Read(strings.NewReader(text[:at] + middle + text[at+1:])); err == nil {
				require.Equal(t, want, got, at)
			}
		}
	}
}

func FuzzRead(f *testing.F) {
	f.Add(stored(f))
	f.Fuzz(func(t *testing.T, text string) {
		if read, err := fingerprint.Read(strings.NewReader(text)); err == nil {
			assert.NotEmpty(t, read.Items)
		}
	})
}
