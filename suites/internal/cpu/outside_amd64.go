package cpu

import (
	"fmt"
	"slices"

	"github.com/clonecheck/clonecheck/guestagent/probe"
	"github.com/clonecheck/clonecheck/harness"
	"github.com/clonecheck/clonecheck/harness/observer"
	"github.com/clonecheck/clonecheck/suites/rig"
)

// msrTSCAux holds each VP's number in Linux, and some CPUs lack it.
const msrTSCAux = 0xc0000103

// cpuidWord names a mismatch as well as the feature's own name does. Some VMMs give only its leaf and bit.
const cpuidWord = "cpuid"

func lesserHostOutside(t *harness.T) {
	template := rig.Template(t, rig.Plain)
	features := optionalFeatures(t, template)
	w := template.Observe()
	refused := func(host observer.Host, what string, words ...string) {
		w.On(host)
		o := w.Restore(template, observer.Faults{})
		o.CheckRefused("a host without "+what, words...)
		o.VM.Destroy()
	}
	for _, feature := range features {
		refused(observer.Host{Without: []string{feature}}, feature, feature, cpuidWord)
	}
	if slices.Contains(w.Control.MSRs, msrTSCAux) {
		refused(observer.Host{WithoutMSR: msrTSCAux}, "the MSR TSC_AUX", "msr", "tsc_aux", fmt.Sprintf("%x", msrTSCAux))
	}
}

func profileOutside(t *harness.T, name string, promised []string) {
	snapshot, before := captureProfile(t, name, promised, rig.Capture{Last: true})
	w := snapshot.Observe()
	w.On(observer.Host{Without: among(optional, promised, false)})
	clone := w.Restore(snapshot, observer.Faults{}).CheckRestored("on a host with nothing beyond the profile")
	harness.None(t, "changes in CPUID", changes(before, rig.Ask(clone, probe.ReadCPUID, 0), "leaf %s"))
	clone.Destroy()
	t.About("CPU-2")
	w.On(observer.Host{Without: promised[:1]})
	w.Restore(snapshot, observer.Faults{}).CheckRefused("on a host below the profile", promised[0], cpuidWord)
}
