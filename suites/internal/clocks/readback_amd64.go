package clocks

import (
	"fmt"
	"slices"

	"github.com/clonecheck/clonecheck/guestagent/probe"
	"github.com/clonecheck/clonecheck/harness"
	"github.com/clonecheck/clonecheck/harness/adapter"
	"github.com/clonecheck/clonecheck/harness/observer"
	"github.com/clonecheck/clonecheck/suites/internal/inject"
	"github.com/clonecheck/clonecheck/suites/rig"
)

var unverified = harness.Note("None while the hypervisor takes each TSC as it is given. Reading it back is a precaution.")

func readBack(t *harness.T, start inject.Start) {
	t.Weigh(unsetClock)
	template := rig.Template(t, rig.Plain)
	in := start(template)
	reason := inject.Reason{Cause: adapter.CauseClock, Words: []string{"tsc", "clock"}}
	var accepted []int
	// From the last, because a VMM may take vCPU 0's TSC as the one that the others must have.
	for _, vp := range slices.Backward(in.VPs()) {
		what := fmt.Sprint("a wrong TSC on VP ", vp)
		switch trial := in.Restore(inject.Fault{SkewVP: &vp}); {
		case !trial.Hit:
			trial.CheckRestored(what + " that was never written").Destroy()
			t.Unprovenf("that VP %d's TSC is verified: the observer saw it set neither as an MSR nor as an offset", vp)
		case trial.Failure == nil && trial.ReadBack && evenedOut(trial.VM, vp):
			trial.VM.Destroy()
		case trial.Failure == nil:
			accepted = slices.Insert(accepted, 0, vp)
			trial.VM.Destroy()
		default:
			trial.CheckRefused(what, reason)
		}
	}
	if len(accepted) > 0 {
		seen := t.FromAdapter()
		if in.Traces() {
			seen = t.FromHost()
		}
		seen.Risking(unverified).Check("a TSC that the hypervisor takes wrongly, without an error", false,
			"the VMM reads it back, and refuses the restore", fmt.Sprintf("the restore succeeds, for each of VPs %v", accepted))
	}

	trial := in.Resume(in.Clone(), inject.Fault{SkewVP: new(1)})
	if trial.Failure == nil {
		t.Notef("A resume with a wrong TSC succeeds. A VMM may leave the TSCs alone in a resume, so that is no fault.")
	} else if trial.Hit {
		trial.CheckRefused("a wrong TSC in a resume", reason)
	}
	trial.VM.Destroy()

	// Only reading back lets CLK-4 pass without clk/synchronized, which is optional.
	if len(accepted) > 0 && !t.CanObserve() {
		t.Unprovenf("that the VPs' TSCs are equal: the VMM does not read them back, and the observer cannot")
	} else if len(accepted) > 0 {
		_, watcher := watchOffsets(t)
		checkOffsets(t, watcher.Control)
	}
}

// evenedOut says whether a VMM that has read a wrong TSC back has corrected the skew, as far as the guest can tell.
func evenedOut(clone *rig.VM, skewed int) bool {
	if skewed >= rig.Plain.Online {
		clone.T.Unprovenf("that VP %d's TSC is verified: the VMM reads it back and carries on, and the guest cannot read it", skewed)
		return true
	}
	handoffs, err := rig.TryAsk(clone, probe.PassClocks, 1)
	behind := func(h probe.Handoff) bool { return h.TSC <= -observer.SkewTicks/2 }
	even := err == nil && len(handoffs) > 0 && !slices.ContainsFunc(handoffs, behind)
	if even {
		clone.T.Check(fmt.Sprint("a wrong TSC on VP ", skewed, ": the VPs agree all the same"), true, "no skew", "no skew")
	}
	return even
}
