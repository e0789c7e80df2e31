package bench

import (
	"time"

	"github.com/clonecheck/clonecheck/harness"
	"github.com/clonecheck/clonecheck/harness/adapter"
	"github.com/clonecheck/clonecheck/suites/internal/resources"
	"github.com/clonecheck/clonecheck/suites/rig"
)

func (p Plan) density(t *harness.T) Sheet {
	template := smallTemplate(t)
	newTimer(t, template)
	var clones []*rig.VM
	var times []float64
	for wanted := p.Clones; len(clones) < wanted && (len(clones) == 0 || spareBytes(t) > 0); {
		clone := template.Clone()
		clones, times = append(clones, clone), append(times, clone.Restoring.Took.Seconds())
	}
	var figures Sheet
	figures.add("live clones", "", float64(len(clones)))
	private, _ := memoryOf(t)
	figures.addBytes("live clones: private memory of each", private/float64(len(clones)))
	// One restore against one would measure mostly noise.
	ends := (len(times) + 7) / 8
	figures.add("live clones: last restores against first", "×", percentile(times[len(times)-ends:], 50)/percentile(times[:ends], 50))
	for _, clone := range clones {
		t.Must(clone.CheckWorking(t.For(rig.Liveness), clone.Name))
	}
	return figures
}

// burst asks for all its clones before it waits for any.
func (p Plan) burst(t *harness.T) (figures Sheet) {
	template := smallTemplate(t)
	newTimer(t, template)
	_, without := memoryOf(t)
	sample := template.Clone()
	_, with := memoryOf(t)
	// The host's kernel needs memory for each VM too.
	each := 2*max(with-without, 0) + 4<<20
	sample.Destroy()

	clones := make([]*rig.VM, max(1, min(p.Clones, int(spareBytes(t)/each))))
	timeout := t.Patience(15*time.Second + time.Duration(len(clones))*time.Second/2)
	started := time.Now()
	for i := range clones {
		clones[i] = template.Begin(rig.RestoreRequest{Request: adapter.Request{TimeoutMS: timeout.Milliseconds()}})
	}
	var took time.Duration
	for _, clone := range clones {
		clone.AwaitReady()
		took = max(took, clone.Restoring.Ended.Sub(started))
	}
	figures.add("restores at once", "", float64(len(clones)))
	figures.addTime("restores at once: until all are ready", took)
	machines := map[string]bool{}
	for _, clone := range clones {
		t.Must(clone.CheckWorking(t.For(rig.Liveness), clone.Name))
		machines[clone.Before().Workload.Identity.MachineID] = true
	}
	t.Must(harness.Equal(t, "different machine IDs", len(clones), len(machines)))
	return figures
}

// spareBytes is the host's free memory beyond what two clones would take if each copied all of its own.
func spareBytes(t *harness.T) float64 {
	return float64(resources.AvailableMemory(t) - 2*t.Guest.MemoryMiB<<20)
}
