package cpu

import (
	"regexp"
	"slices"
	"strings"

	"github.com/clonecheck/clonecheck/guestagent/probe"
	"github.com/clonecheck/clonecheck/harness"
	"github.com/clonecheck/clonecheck/harness/adapter"
	"github.com/clonecheck/clonecheck/harness/observer"
	"github.com/clonecheck/clonecheck/reports"
	"github.com/clonecheck/clonecheck/suites/internal/inject"
	"github.com/clonecheck/clonecheck/suites/rig"
)

// optional has features of ID_AA64ISAR0_EL1 that some servers lack, as /proc/cpuinfo names them.
var optional = []string{"aes", "atomics", "asimddp"}

func lesserHost(t *harness.T, start inject.Start) {
	template := rig.Template(t, rig.Plain)
	control := template.Clone()
	flags := strings.Fields(regexp.MustCompile(`(?m)^Features\s*:.*`).FindString(rig.Ask(control, probe.ReadFile, "/proc/cpuinfo")))
	control.Destroy()
	features := slices.DeleteFunc(slices.Clone(optional), func(name string) bool { return !slices.Contains(flags, name) })
	if len(features) == 0 {
		t.Unsupportedf(reports.LacksFeature, "the target gives its guests none of %v", optional)
	}
	t.Weigh(missingInstruction)
	in := start(template)
	for _, feature := range features {
		// 0xc030 ends KVM's ID of the register.
		reason := inject.Reason{Cause: adapter.CauseCPU, Message: feature, Words: []string{feature, "isar0", "c030"}}
		in.Restore(inject.Fault{Host: observer.Host{Without: []string{feature}}}).CheckRefused("a host without "+feature, reason)
	}
}
