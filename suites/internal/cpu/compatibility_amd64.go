package cpu

import (
	"regexp"
	"slices"
	"strings"

	"github.com/clonecheck/clonecheck/guestagent/probe"
	"github.com/clonecheck/clonecheck/harness"
	"github.com/clonecheck/clonecheck/harness/adapter"
	"github.com/clonecheck/clonecheck/harness/observer"
	"github.com/clonecheck/clonecheck/suites/internal/inject"
	"github.com/clonecheck/clonecheck/suites/rig"
)

// The x86-64 psABI's levels, by their names in /proc/cpuinfo.
var (
	levelTwo   = []string{"cx16", "lahf_lm", "popcnt", "pni", "sse4_1", "sse4_2", "ssse3"}
	levelThree = append([]string{"avx", "avx2", "bmi1", "bmi2", "f16c", "fma", "abm", "movbe", "xsave"}, levelTwo...)
	// optional is features that some model of each vendor lacks, from each leaf that reports any.
	optional = []string{
		"movbe", "aes", "rdrand", "avx2", "adx", "clwb", "sha_ni", "avx512f", "umip", "pku", "rdpid", "serialize", "md_clear",
		"amx_tile", "avx_vnni", "xsaveopt", "xsaves", "sse4a", "pdpe1gb", "clzero", "wbnoinvd",
	}
)

var needlessRefusal = harness.Major("A snapshot cannot be restored on a host that has all that its guest needs.")

func checkCPUID(clone *rig.VM, what string, before probe.Leaves) {
	checkLosses(clone.T.Checker, what+": the leaves", len(before), changedLeaves(0, before, rig.Ask(clone, probe.ReadCPUID, 0)))
}

func guestFlags(vm *rig.VM) []string {
	line := regexp.MustCompile(`(?m)^flags\s*:(.*)`).FindStringSubmatch(rig.Ask(vm, probe.ReadFile, "/proc/cpuinfo"))
	if line == nil {
		vm.T.Brokenf("the guest's /proc/cpuinfo has no flags")
	}
	return strings.Fields(line[1])
}

// among returns those of names that are, or are not, in set.
func among(names, set []string, are bool) []string {
	return slices.DeleteFunc(slices.Clone(names), func(name string) bool { return slices.Contains(set, name) != are })
}

func eachMismatch(t *harness.T) {
	template := rig.Template(t, rig.Plain)
	baseline := template.Baseline()
	kinds := []adapter.Alteration{
		adapter.AlterVendor, adapter.AlterFeatures, adapter.AlterXSAVELayout, adapter.AlterAddressWidths, adapter.AlterMSRs, adapter.AlterTSCRate,
	}
	check := func(what string, altered ...adapter.Alteration) {
		failure := inject.Altered(template, altered...).CheckRefused(baseline, what, inject.Controlled(adapter.Controls{HostFixedTSC: true}), adapter.CauseCPU)
		var want []string
		for _, kind := range altered {
			want = append(want, string(kind))
		}
		t.FromAdapter().Risking(rig.Wording).Check(what+": the mismatches listed", len(among(want, failure.Mismatches, false)) == 0, want, failure.Mismatches)
	}
	t.Weigh(harness.Major("A clone runs on a CPU that differs from the one that its kernel and programs have set themselves up for."))
	for _, kind := range kinds {
		check(string(kind), kind)
	}
	check("all at once", kinds...)
	t.Weigh(needlessRefusal)
	inject.CheckCopyRestores(template, inject.Controlled(adapter.Controls{HostFixedTSC: true}), adapter.CauseCPU)
}

// cpuidWord names a mismatch as well as the feature's own name does. Some VMMs give only its leaf and bit.
const cpuidWord = "cpuid"

func without(features ...string) inject.Fault {
	return inject.Fault{Host: observer.Host{Without: features}}
}

// captureProfile boots a guest with a profile, checks its features, and returns its snapshot and its CPUID.
func captureProfile(t *harness.T, name string, promised []string, capture rig.Capture) (*rig.Snapshot, probe.Leaves) {
	source := rig.Boot(t, rig.Guest{VPs: 1, Profile: name})
	flags := guestFlags(source)
	beyond := among(optional, promised, false)
	harness.None(t.Risking(harness.Major("Programs that were built for the profile crash.")), "features of the profile that the guest lacks", among(promised, flags, false))
	harness.None(t.Risking(missingInstruction), "features beyond the profile that the guest has", among(beyond, flags, true))
	if !t.HasSecondHost() {
		t.Unprovenf("a restore on another CPU model: only a run in the lab has a second host, so the clone's features were only masked")
	}
	before := rig.Ask(source, probe.ReadCPUID, 0)
	return source.Snapshot(capture), before
}

func profile(name string, promised []string) func(*harness.T, inject.Start) {
	return func(t *harness.T, start inject.Start) {
		snapshot, before := captureProfile(t, name, promised, rig.Capture{Last: true})
		in := start(snapshot)
		t.Weigh(needlessRefusal)
		clone := in.Restore(without(among(optional, promised, false)...)).CheckRestored("on a host with nothing beyond the profile")
		checkCPUID(clone, clone.Name, before)
		checkOnline(clone, 1)
		clone.Destroy()
		t.About("CPU-2")
		t.Weigh(missingInstruction)
		reason := inject.Reason{Cause: adapter.CauseCPU, Words: []string{promised[0], cpuidWord}}
		in.Restore(without(promised[0])).CheckRefused("on a host below the profile", reason)
	}
}
