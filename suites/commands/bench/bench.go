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

	"github.com/prometheus/procfs"

	"github.com/clonecheck/clonecheck/harness"
	"github.com/clonecheck/clonecheck/harness/adapter"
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
var Parts = []string{"restore", "large", "density", "capture"}

// Run measures one part.
func Run(ctx context.Context, session *harness.Session, params Params, _ func(string)) ([]Figure, error) {
	needs := []adapter.Capability{adapter.Repair}
	var measure func(*harness.T) []Figure
	switch params.Part {
	case "restore":
		measure = params.restore
	case "large":
		measure = params.restoreLarge
	case "density":
		measure = params.density
	case "capture":
		measure, needs = capture, append(needs, adapter.SourceSurvives)
	default:
		return nil, fmt.Errorf("there is no part %q", params.Part)
	}
	return harness.Perform(ctx, session, needs, measure)
}

var (
	small = rig.Guest{VPs: 2}
	large = rig.Guest{VPs: 2, MemoryMiB: 4096}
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
	clone := snapshot.CheckRestores("the first clone", rig.RestoreRequest{})
	defer clone.Destroy()
	return timer{t, snapshot, len(rig.Family(t)) == 1}
}

// run adds the time of one restore under name, and all else about it to details.
func (r timer) run(figures *sheet, name string, details *sheet) {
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

	var counts sheet
	counts.addExits(others)
	counts.add("host page faults", "", pageFaults(t)-faults)
	counts.addRoundTrips(clone)
	figures.addTime(name, startup+clone.Restoring().Took())
	if r.inAdapter {
		details.addTime(name+": process start", startup)
	}
	phases := clone.Status().Phases
	for _, phase := range phases[:min(len(phases), 32)] {
		details.addTime(fmt.Sprintf("%s: %.40s", name, phase.Name), time.Duration(phase.DurationUS)*time.Microsecond)
	}
	for _, count := range counts.figures {
		details.add(count.Name, count.Unit, counts.samples[count.Name][0])
	}
	t.Must(clone.CheckWorking(clone.Name))
}

func (p Plan) restore(t *harness.T) []Figure {
	var figures sheet
	timer := newTimer(t, smallTemplate(t))
	for range p.Restores {
		timer.run(&figures, "restore to ready", &figures)
	}
	return figures.sumUp()
}

// restoreLarge takes the two sizes in turn, so that a change in the host's speed hits both alike.
func (p Plan) restoreLarge(t *harness.T) []Figure {
	rig.NeedRoom(t, 1, large.MemoryMiB)
	smallTimer := newTimer(t, smallTemplate(t))
	largeTimer := newTimer(t, rig.Boot(t, large).Snapshot(rig.Capture{Last: true}))
	const name = "restore of 4 GiB"
	var figures, baseline, ignored sheet
	for range (p.Restores + 1) / 2 {
		smallTimer.run(&baseline, name, &ignored)
		largeTimer.run(&figures, name, &ignored)
	}
	figures.add(fmt.Sprintf("%s: against %d MiB", name, t.Guest.MemoryMiB), "×", percentile(figures.samples[name], 50)/percentile(baseline.samples[name], 50))
	return figures.sumUp()
}

func (p Plan) density(t *harness.T) []Figure {
	template := smallTemplate(t)
	newTimer(t, template)
	var clones []*rig.VM
	var times []float64
	for wanted := p.Clones; len(clones) < wanted && (len(clones) == 0 || hostHasRoom(t)); {
		clone := template.Clone()
		clones, times = append(clones, clone), append(times, clone.Restoring().Took().Seconds())
	}
	var figures sheet
	figures.add("live clones", "", float64(len(clones)))
	figures.addBytes("live clones: private memory of each", privateBytes(t)/float64(len(clones)))
	// One restore against one would measure mostly noise.
	ends := (len(times) + 7) / 8
	figures.add("live clones: last restores against first", "×", percentile(times[len(times)-ends:], 50)/percentile(times[:ends], 50))
	for _, clone := range clones {
		t.Must(clone.CheckWorking(clone.Name))
	}
	return figures.sumUp()
}

// hostHasRoom says whether two more clones would fit, even if each copied all of its memory.
func hostHasRoom(t *harness.T) bool {
	proc, err := procfs.NewDefaultFS()
	t.Try(err)
	memory, err := proc.Meminfo()
	t.Try(err)
	return memory.MemAvailableBytes != nil && *memory.MemAvailableBytes>>20 > uint64(2*t.Guest.MemoryMiB)
}

func capture(t *harness.T) []Figure {
	const captures = 5
	var figures sheet
	source := rig.Boot(t, small)
	for range captures {
		capturing := source.BeginCapture(source.Request(0))
		if failure := capturing.Wait(); failure != nil {
			t.Failf("capturing failed: %v", failure)
		}
		figures.addTime("capture", capturing.Took())
		var used float64
		rig.WalkPages(t, capturing.Path, func(_ string, _ int64, page []byte) { used += float64(len(page)) })
		onDisk := allocatedBytes(t, capturing.Path)
		figures.addBytes("snapshot on disk", onDisk)
		figures.add("snapshot on disk: against its non-zero pages", "×", onDisk/max(used, 1))
		t.Try(os.RemoveAll(capturing.Path))
		t.Must(source.CheckWorking("the source"))
	}
	return figures.sumUp()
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
