package clocks

import (
	"fmt"
	"slices"

	"github.com/clonecheck/clonecheck/guestagent/probe"
	"github.com/clonecheck/clonecheck/harness"
	"github.com/clonecheck/clonecheck/harness/adapter"
	"github.com/clonecheck/clonecheck/harness/observer"
	"github.com/clonecheck/clonecheck/suites/rig"
)

func readBack(t *harness.T) {
	template := rig.Template(t, rig.Plain)
	baseline := template.Baseline()
	for vp := range rig.Plain.VPs {
		template.CheckRefused(baseline, fmt.Sprint("a wrong TSC on VP ", vp), rig.Controlled(adapter.Controls{SkewVP: &vp}), adapter.CauseClock)
	}
	clone := template.Clone()
	clone.StartHeartbeat()
	written := clone.PauseQuietly()
	const what = "a wrong TSC in a resume"
	failure := rig.Failure(t, t.Target.Resume(t.Context(), clone.With(adapter.Controls{SkewVP: new(1)})))
	if failure == nil {
		t.Notef("A resume with a wrong TSC succeeds. A VMM may leave the TSCs alone in a resume, so that is no fault.")
		return
	}
	clone.CheckFailed(what, failure, adapter.CauseClock)
	clone.CheckNotResumed(what, written)
	clone.Resume()
	clone.CheckWorking("a second resume")
}

var clockWords = []string{"tsc", "clock"}

func readBackOutside(t *harness.T) {
	template := rig.Template(t, rig.Plain)
	w := template.Observe()
	// From the last, because a VMM may take VP 0's TSC as the one that the others must have.
	for _, vp := range slices.Backward(slices.Sorted(slices.Values(w.Control.Entered))) {
		what := fmt.Sprint("a wrong TSC on VP ", vp)
		switch o := w.Restore(template, observer.Faults{SkewVP: &vp}); {
		case !o.Skewed:
			o.CheckRestored(what + " that was never written").Destroy()
			t.Unprovenf("that VP %d's TSC is verified: the observer saw it set neither as an MSR nor as an offset", vp)
		case o.Failure == nil && o.ReadBack && evenedOut(o.VM, vp):
			o.VM.Destroy()
		default:
			o.CheckRefused(what, clockWords...)
			o.VM.Destroy()
		}
	}

	clone := w.Clone(template)
	clone.Pause()
	if o := w.Resume(clone, observer.Faults{SkewVP: new(1)}); o.Skewed && o.Failure != nil {
		o.CheckRefused("a wrong TSC in a resume", clockWords...)
	}
}

// evenedOut says whether a VMM that has read a wrong TSC back has corrected the skew, as far as the guest can tell.
func evenedOut(clone *rig.VM, skewed int) bool {
	if skewed >= rig.Plain.Online {
		clone.T.Unprovenf("that VP %d's TSC is verified: the VMM reads it back and carries on, and the guest cannot read it", skewed)
		return true
	}
	handoffs, err := rig.TryAsk(clone, probe.PassClocks, 1)
	worst := int64(0)
	for _, h := range handoffs {
		worst = min(worst, h.TSC)
	}
	even := err == nil && len(handoffs) > 0 && worst > -observer.SkewTicks/2
	if even {
		clone.T.Check(fmt.Sprint("a wrong TSC on VP ", skewed, ": the VPs agree all the same"), true, "no skew", "no skew")
	}
	return even
}
