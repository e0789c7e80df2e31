// Package bench is `clonecheck bench`. It judges no speed, and checks only that what it measured was a working clone.
package bench

import (
	"context"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"syscall"
	"time"

	"github.com/clonecheck/clonecheck/harness"
	"github.com/clonecheck/clonecheck/harness/adapter"
	"github.com/clonecheck/clonecheck/suites/internal/resources"
	"github.com/clonecheck/clonecheck/suites/rig"
)

// Plan sets the sizes of a benchmark.
type Plan struct {
	// Restores is the number of timed restores of each guest, and Clones the number that live at once.
	Restores, Clones int
}

// Validate names the flag that is wrong.
func (p Plan) Validate() error {
	if p.Restores < 1 || p.Restores > 1000 || p.Clones < 1 || p.Clones > 1000 {
		return fmt.Errorf("--restores is %d and --clones %d; use 1 to 1000", p.Restores, p.Clones)
	}
	return nil
}

// Params asks for one of Parts.
type Params struct {
	Plan
	Part string
}

// Parts names what can be measured, in the order of the table.
var Parts = []string{"restore", "large", "density", "burst", "capture"}

// Rounds says how often Run is to be called for a part. Each call of "restore" times one restore, so that targets can take turns.
func (p Plan) Rounds(part string) int {
	if part == "restore" {
		return p.Restores
	}
	return 1
}

// Run measures one round of a part.
func Run(ctx context.Context, session *harness.Session, params Params, _ func(string)) (Sheet, error) {
	needs := []adapter.Capability{adapter.Repair}
	var measure func(*harness.T) Sheet
	switch params.Part {
	case "restore":
		measure = restore
	case "large":
		measure = params.restoreLarge
	case "density":
		measure = params.density
	case "burst":
		measure = params.burst
	case "capture":
		measure, needs = capture, append(needs, adapter.SourceSurvives)
	default:
		return nil, fmt.Errorf("there is no part %q", params.Part)
	}
	return harness.Perform(ctx, session, needs, measure)
}

// quiet turns off Linux's two watchdogs. They would wake each idle clone several times a second.
const quiet = "tsc=nowatchdog nowatchdog"

var (
	small = rig.Guest{VPs: 2, Cmdline: quiet}
	large = rig.Guest{VPs: 2, Cmdline: quiet, MemoryMiB: 4096}
)

// smallTemplate is idle at its boundary. The suite's templates write to their consoles, which would be timed too.
func smallTemplate(t *harness.T) *rig.Snapshot {
	template, _ := rig.TemplateWith(t, "idle", small, func(*rig.VM) (rig.Capture, struct{}) { return rig.Capture{}, struct{}{} })
	return template
}

// timer times the restores of one snapshot.
type timer struct {
	t        *harness.T
	snapshot *rig.Snapshot
	// inAdapter says that a clone has no process of its own, so that the adapter's start stands for the VMM's.
	inAdapter bool
}

// newTimer makes one clone that is not timed, which brings the snapshot and the programs into memory.
func newTimer(t *harness.T, snapshot *rig.Snapshot) timer {
	return timer{t, snapshot, harness.Shared(t, "warm "+snapshot.Path, func(string) bool {
		clone := snapshot.Begin(rig.RestoreRequest{}).CheckRestored("the first clone")
		defer clone.Destroy()
		return len(resources.Family(t)) == 1
	})}
}

// run adds the time of one restore under name, and all else about it to details.
func (r timer) run(figures *Sheet, name string, details *Sheet) {
	t := r.t
	var startup time.Duration
	var faults float64
	if r.inAdapter {
		t.RestartTarget()
		startup = t.TargetStartup
	} else {
		faults = pageFaults(t)
	}
	others := kvmCounters()
	clone := r.snapshot.Begin(rig.RestoreRequest{})
	defer clone.Destroy()
	clone.AwaitReady()

	var counts Sheet
	counts.addExits(others)
	counts.add("host page faults", "", pageFaults(t)-faults)
	counts.addRoundTrips(clone)
	figures.addTime(name, startup+clone.Restoring.Took)
	if r.inAdapter {
		details.addTime(name+": process start", startup)
	}
	phases := clone.Status().Phases
	for _, phase := range phases[:min(len(phases), 32)] {
		details.addTime(fmt.Sprintf("%s: %.40s", name, phase.Name), time.Duration(phase.DurationUS)*time.Microsecond)
	}
	*details = append(*details, counts...)
	t.Must(clone.CheckWorking(t.For(rig.Liveness), clone.Name))
}

const restoreTime = "restore to ready"

func restore(t *harness.T) (figures Sheet) {
	newTimer(t, smallTemplate(t)).run(&figures, restoreTime, &figures)
	return figures
}

// restoreLarge takes the two sizes in turn, so that a change in the host's speed hits both alike.
func (p Plan) restoreLarge(t *harness.T) Sheet {
	resources.NeedRoom(t, 1, large.MemoryMiB)
	smallTimer := newTimer(t, smallTemplate(t))
	largeTimer := newTimer(t, rig.Boot(t, large).Snapshot(rig.Capture{Last: true}))
	const name = "restore of 4 GiB"
	var figures, baseline, ignored Sheet
	for range (p.Restores + 1) / 2 {
		smallTimer.run(&baseline, name, &ignored)
		largeTimer.run(&figures, name, &ignored)
	}
	figures.add(fmt.Sprintf("%s: against %d MiB", name, t.Guest.MemoryMiB), "×", percentile(figures.values(name), 50)/percentile(baseline.values(name), 50))
	return figures
}

func capture(t *harness.T) Sheet {
	const captures = 5
	var figures Sheet
	source := rig.Boot(t, small)
	for range captures {
		capturing := source.BeginCapture(source.Request(0), "")
		if failure := capturing.Wait(); failure != nil {
			t.Failf("capturing failed: %v", failure)
		}
		figures.addTime("capture", capturing.Took)
		var used float64
		resources.WalkPages(t, capturing.Path, func(_ string, _ int64, page []byte) { used += float64(len(page)) })
		onDisk := allocatedBytes(t, capturing.Path)
		figures.addBytes("snapshot on disk", onDisk)
		figures.add("snapshot on disk: against its non-zero pages", "×", onDisk/max(used, 1))
		t.Try(os.RemoveAll(capturing.Path))
		t.Must(source.CheckWorking(t.For(rig.Liveness), "the source"))
	}
	return figures
}

func allocatedBytes(t *harness.T, root string) (total float64) {
	t.Try(filepath.Walk(root, func(_ string, info fs.FileInfo, err error) error {
		if err == nil {
			total += 512 * float64(info.Sys().(*syscall.Stat_t).Blocks)
		}
		return err
	}))
	return total
}
