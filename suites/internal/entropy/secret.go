package entropy

import (
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"maps"
	"os"
	"slices"

	"github.com/clonecheck/clonecheck/guestagent/probe"
	"github.com/clonecheck/clonecheck/guestagent/protocol"
	"github.com/clonecheck/clonecheck/harness"
	"github.com/clonecheck/clonecheck/suites/internal/guestlog"
	"github.com/clonecheck/clonecheck/suites/internal/proxy"
	"github.com/clonecheck/clonecheck/suites/internal/resources"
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
	addJSON("the guest's kernel log", guestlog.Kernel(clone.VM, 0))
	second := template
	if rig.CapturesClones(t) {
		second = clone.Snapshot(rig.Capture{Last: true})
	}

	// A failure is where secrets are most often printed.
	failed, order := proxy.Begin(template, rig.RestoreRequest{})
	rig.Ask(failed, probe.InjectFault, probe.Fault{Action: probe.AddEntropy})
	proxy.Release(failed, order)
	addJSON("a failed restore's error and status", failed.Restoring.Wait(), failed.Status())

	// A file of this size may be guest memory, where a seed may rightly be.
	const memorySized = 32 << 20
	for _, dir := range []string{clone.Dir, failed.Dir, template.Path, second.Path, t.TargetTempDir} {
		if dir == "" {
			continue
		}
		resources.WalkFiles(t, dir, func(path string, size int64) {
			if size < memorySized {
				text, err := os.ReadFile(path)
				t.Try(err)
				places[path] = text
			}
		})
	}
	places["the adapter's standard error"] = t.TargetLog()
	addJSON("this case's evidence", t.Evidence())
	for _, seed := range [][]byte{clone.sent, order.Message().Seed} {
		// A run of zeros in a seed would be found in any file.
		usable := len(seed) >= protocol.MinSeedBytes && !repeatsItself(seed)
		t.Must(t.For("ENT-1").Risking(weakSeed).Check("a seed to look for", usable, "enough bytes, which do not repeat", digest(seed)))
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

// digest names a seed in a report, which must not hold the seed itself.
func digest(seed []byte) string {
	return fmt.Sprintf("%d bytes, SHA-256 %.6x", len(seed), sha256.Sum256(seed))
}
