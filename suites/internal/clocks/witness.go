package clocks

import (
	"fmt"
	"regexp"
	"slices"
	"time"

	"github.com/clonecheck/clonecheck/harness"
	"github.com/clonecheck/clonecheck/harness/adapter"
	"github.com/clonecheck/clonecheck/suites/rig"
)

var kernelComplaint = regexp.MustCompile(`(?i)\bstall|lockup|unstable|blocked for more than|skew is too large`)

// witnessGuest runs Linux's clock source watchdog, which timerGuest must do without. Linux would turn it off
// on a CPU that has both an invariant TSC and TSC_ADJUST.
var witnessGuest = rig.Guest{VPs: 4, Cmdline: "clearcpuid=tsc_adjust"}

// witness is a guest whose kernel must find nothing wrong with a boundary.
type witness struct {
	what string
	vm   *rig.VM
	// logged is the length of the kernel's log before the boundary.
	logged int
}

func logLength(vm *rig.VM) int { return vm.KernelLogEnd() }

func (w witness) check() {
	complaints := slices.DeleteFunc(w.vm.KernelLog(w.logged), func(line string) bool { return !kernelComplaint.MatchString(line) })
	harness.Equal(w.vm.T, w.what+": complaints in the kernel's log", "[]", fmt.Sprint(complaints))
}

// checkWitnesses takes a guest across a restore and a pause under each policy, and then into a clone of a clone.
func checkWitnesses(t *harness.T) {
	policies := t.Description.ClockPolicies
	name := func(boundary string, policy adapter.ClockPolicy) string {
		return boundary + " under " + policy.Name + ", with the clock source watchdog"
	}
	restore := func(what string, source *rig.VM, policies []adapter.ClockPolicy) (round []witness) {
		logged := logLength(source)
		snapshot := captureQuietly(source)
		for _, policy := range policies {
			round = append(round, witness{name(what, policy), snapshot.Restore(under(policy)), logged})
		}
		return round
	}
	checkAll := func(round []witness) {
		// The watchdog compares the clocks twice a second.
		rig.Sleep(t, 750*time.Millisecond+t.Patience(125*time.Millisecond))
		for _, w := range round {
			w.check()
		}
	}

	clones := restore("a restore", rig.Boot(t, witnessGuest), policies)
	checkAll(clones)

	var paused []witness
	for i, clone := range clones {
		paused = append(paused, witness{name("a pause", policies[i]), clone.vm, logLength(clone.vm)})
		clone.vm.Pause()
	}
	rig.Sleep(t, 250*time.Millisecond) // far more than the skew that the watchdog allows
	for _, w := range paused {
		w.vm.Resume()
	}
	checkAll(paused)

	children := restore("a clone of a clone", clones[0].vm, policies[:1])
	checkAll(children)

	for _, w := range slices.Concat(clones[1:], children) {
		w.vm.Destroy()
	}
}
