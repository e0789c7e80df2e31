package entropy

import (
	"bytes"
	"encoding/base64"
	"encoding/hex"
	"encoding/json"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/clonecheck/clonecheck/guestagent/probe"
	"github.com/clonecheck/clonecheck/guestagent/protocol"
	"github.com/clonecheck/clonecheck/harness"
	"github.com/clonecheck/clonecheck/suites/rig"
)

func seedSecret(t *harness.T) {
	template := rig.Template(t, rig.Proxied)
	places := map[string][]byte{}
	addJSON := func(name string, values ...any) {
		text, err := json.Marshal(values)
		t.Try(err)
		places[name] = text
	}

	clone := restoreTraced(template, rig.RestoreRequest{})
	addJSON("the restore's result and status", clone.Result, clone.Status())
	addJSON("the guest's kernel log", clone.KernelLog(0))
	second := clone.Snapshot(rig.Capture{Last: true})

	// A failure is where secrets are most often printed.
	failed, order := template.BeginTraced(rig.RestoreRequest{})
	rig.Ask(failed, probe.InjectFault, probe.Fault{Action: probe.AddEntropy})
	failed.Release(order)
	addJSON("a failed restore's error and status", failed.Restoring().Wait(), failed.Status())

	for _, dir := range []string{clone.Dir, failed.Dir, template.Path, second.Path, t.TargetTempDir} {
		if dir != "" {
			t.Try(readMetadata(dir, places))
		}
	}
	places["the adapter's standard error"] = t.TargetLog()
	addJSON("this case's evidence", t.Evidence())
	for _, seed := range [][]byte{clone.sent, order.Message().Seed} {
		t.Must(t.Check("a seed to look for", len(seed) >= protocol.MinSeedBytes, "one", rig.Digest(seed)))
		var found []string
		for _, name := range slices.Sorted(maps.Keys(places)) {
			if form := findSeed(places[name], seed); form != "" {
				found = append(found, fmt.Sprintf("%s (%s)", name, form))
			}
		}
		harness.Equal(t, fmt.Sprintf("the places, of %d, that hold the seed", len(places)), "[]", fmt.Sprint(found))
	}
}

// readMetadata reads every file that is too small to be guest memory, where a seed may rightly be.
func readMetadata(dir string, places map[string][]byte) error {
	const memorySized = 32 << 20
	return filepath.WalkDir(dir, func(path string, entry fs.DirEntry, err error) error {
		if err != nil || !entry.Type().IsRegular() {
			return err
		}
		info, err := entry.Info()
		if err == nil && info.Size() < memorySized {
			places[path], err = os.ReadFile(path)
		}
		return err
	})
}

// findSeed returns the form in which text holds any stretch of the seed, or "".
func findSeed(text, seed []byte) string {
	// Every start is tried, which also covers each alignment within a longer base64 text.
	const stretch = 12
	lower := bytes.ToLower(text)
	for start := 0; start+stretch <= len(seed); start++ {
		part := seed[start : start+stretch]
		decimal := strings.Trim(fmt.Sprintf("%d", part), "[]")
		for _, form := range []struct {
			name, needle string
			in           []byte
		}{
			{"raw", string(part), text},
			{"hex", hex.EncodeToString(part), lower},
			{"hex", fmt.Sprintf("% x", part), lower},
			{"base64", base64.StdEncoding.EncodeToString(part), text},
			{"base64", base64.URLEncoding.EncodeToString(part), text},
			{"decimal", decimal, text},
			{"decimal", strings.ReplaceAll(decimal, " ", ","), text},
			{"decimal", strings.ReplaceAll(decimal, " ", ", "), text},
		} {
			if bytes.Contains(form.in, []byte(form.needle)) {
				return form.name
			}
		}
	}
	return ""
}
