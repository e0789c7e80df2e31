package entropy

import (
	"encoding/json"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"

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
	second := template
	if rig.CapturesClones(t) {
		second = clone.Snapshot(rig.Capture{Last: true})
	}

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
		// A run of zeros in a seed would be found in any file.
		usable := len(seed) >= protocol.MinSeedBytes && !repeatsItself(seed)
		t.Must(t.For("ENT-1").Check("a seed to look for", usable, "enough bytes, which do not repeat", rig.Digest(seed)))
		var found []string
		for _, name := range slices.Sorted(maps.Keys(places)) {
			if form := findSeed(places[name], seed); form != "" {
				found = append(found, fmt.Sprintf("%s (%s)", name, form))
			}
		}
		t.Notef("The search covers %d places.", len(places))
		harness.None(t.FromHost(), "the places that hold the seed", found)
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
