package cpu

import (
	"fmt"
	"strings"
	"time"

	"github.com/clonecheck/clonecheck/guestagent/probe"
	"github.com/clonecheck/clonecheck/harness"
	"github.com/clonecheck/clonecheck/harness/adapter"
	"github.com/clonecheck/clonecheck/harness/observer"
	"github.com/clonecheck/clonecheck/reports"
	"github.com/clonecheck/clonecheck/suites/internal/inject"
	"github.com/clonecheck/clonecheck/suites/rig"
)

// lesserHarm has the optional features whose absence does less than missingInstruction.
var lesserHarm = map[string]harness.Harm{
	"xsaveopt": harness.Minor("The guest's kernel could crash, but only on a host that lacks XSAVEOPT and none of the features that came after it."),
	"clzero":   harness.Minor("A rare program that uses CLZERO crashes. Linux does not use it."),
	"wbnoinvd": harness.Note("Without WBNOINVD, the same instruction runs as WBINVD."),
}

func harmWithout(feature string) harness.Harm {
	if harm, lesser := lesserHarm[feature]; lesser {
		return harm
	}
	return missingInstruction
}

// msrTSCAux is IA32_TSC_AUX, in which Linux keeps each vCPU's number. Some CPUs lack it.
const msrTSCAux = 0xc0000103

// kernelMSRs has registers that Linux sets once, from both sides of TSC_AUX in KVM's list.
var kernelMSRs = probe.MSRRead{Ranges: []span{one(0x277), {0x4b564d01, 0x4b564d06}, {0xc0000081, 0xc0000084}}}

func lesserHost(t *harness.T, start inject.Start) {
	template := rig.Template(t, rig.Plain)
	control := template.Clone()
	features, registers := among(optional, guestFlags(control), true), rig.Ask(control, probe.ReadMSRs, kernelMSRs)
	control.Destroy()
	if len(features) == 0 {
		t.Unsupportedf(reports.LacksFeature, "the target gives its guests none of %v", optional)
	}
	in := start(template)
	var accepted []string
	for _, feature := range features {
		t.Weigh(harmWithout(feature))
		if trial := in.Restore(without(feature)); trial.Failure == nil {
			accepted = append(accepted, feature)
			trial.VM.Destroy()
		} else {
			trial.CheckRefused("a host without "+feature, inject.Reason{Cause: adapter.CauseCPU, Message: feature, Words: []string{feature, cpuidWord}})
		}
	}
	reportAccepted(t, in, accepted, features)
	if in.CanHide(msrTSCAux) {
		withoutMSR(t, in, registers)
	}
}

// reportAccepted fails one check for each harm, with a subject for each feature.
func reportAccepted(t *harness.T, in inject.Injector, accepted, tried []string) {
	// These are the subjects that each injector's own check of a refusal has.
	checker, subject := t.FromAdapter(), "a host without %s: the error"
	if in.Traces() {
		checker, subject = t.FromHost(), "a host without %s: the VMM refuses"
	}
	refused := "none"
	if names := among(tried, accepted, false); len(names) > 0 {
		refused = strings.Join(names, ", ")
	}
	for _, group := range groupBy(accepted, harmWithout) {
		var subjects []string
		for _, feature := range group {
			subjects = append(subjects, fmt.Sprintf(subject, feature))
		}
		checker.Risking(harmWithout(group[0])).Concerning(subjects...).Check("restores on a host that reports one feature fewer", false, "a refusal of each",
			fmt.Sprintf("success without %s; of the %d features that were masked, it refused for %s", strings.Join(group, ", "), len(tried), refused))
	}
}

// withoutMSR has KVM refuse one MSR. KVM_SET_MSRS then stops there, so a VMM that takes no notice loses the rest of its list too.
func withoutMSR(t *harness.T, in inject.Injector, before map[uint32]uint64) {
	const what = "a host without the MSR TSC_AUX"
	// A real host without TSC_AUX also lacks RDTSCP, so a VMM that compares CPUID never gets this far.
	t.Weigh(harness.Minor("On a host that lacks an MSR but no CPU feature, the clone runs without a register that its kernel has set."))
	trial := in.Restore(inject.Fault{Host: observer.Host{WithoutMSR: msrTSCAux}})
	if trial.Failure == nil {
		var after map[uint32]uint64
		var err error
		// A clone that has only just started may end its first connection.
		for range 2 {
			if after, err = rig.TryAskFor(trial.VM, t.Patience(2*time.Second), probe.ReadMSRs, kernelMSRs); err == nil {
				break
			}
		}
		if t.Risking(rig.Death).Check(what+": the clone that the VMM let run", err == nil, "an answer", describeAnswer(err)) {
			losses := changedMSRs(t.Description.Backend, kernelMSRs.VP, before, after)
			checkLosses(t.Checker, what+": the other MSRs", len(before), losses)
		}
	}
	trial.CheckRefused(what, inject.Reason{Cause: adapter.CauseCPU, Words: []string{"msr", "tsc_aux", fmt.Sprintf("%x", msrTSCAux)}})
}

func describeAnswer(err error) string {
	if err != nil {
		return err.Error()
	}
	return "an answer"
}
