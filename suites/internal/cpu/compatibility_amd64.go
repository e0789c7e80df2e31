package cpu

import (
	"regexp"
	"slices"
	"strings"

	"github.com/clonecheck/clonecheck/guestagent/probe"
	"github.com/clonecheck/clonecheck/harness"
	"github.com/clonecheck/clonecheck/harness/adapter"
	"github.com/clonecheck/clonecheck/reports"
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
		failure := template.Altered(altered...).CheckRefused(baseline, what, rig.Controlled(adapter.Controls{HostFixedTSC: true}), adapter.CauseCPU)
		var want []string
		for _, kind := range altered {
			want = append(want, string(kind))
		}
		t.FromAdapter().Check(what+": the mismatches listed", len(among(want, failure.Mismatches, false)) == 0, want, failure.Mismatches)
	}
	for _, kind := range kinds {
		check(string(kind), kind)
	}
	check("all at once", kinds...)
	template.CheckCopyRestores(rig.Controlled(adapter.Controls{HostFixedTSC: true}), adapter.CauseCPU)
}

// optionalFeatures returns those that the snapshot's guest has.
func optionalFeatures(t *harness.T, template *rig.Snapshot) []string {
	clone := template.Clone()
	features := among(optional, guestFlags(clone), true)
	clone.Destroy()
	if len(features) == 0 {
		t.Unsupportedf(reports.LacksFeature, "the target gives its guests none of %v", optional)
	}
	return features
}

func lesserHost(t *harness.T) {
	template := rig.Template(t, rig.Plain)
	features := optionalFeatures(t, template)
	baseline := template.Baseline()
	for _, feature := range features {
		what := "a host without " + feature
		failure := template.CheckRefused(baseline, what, rig.Controlled(adapter.Controls{HostWithout: []string{feature}}), adapter.CauseCPU)
		t.FromAdapter().Check(what+": the error names it", strings.Contains(strings.ToLower(failure.Message), feature), feature, failure.Message)
	}
}

// captureProfile boots a guest with a profile, checks its features, and returns its snapshot and its CPUID.
func captureProfile(t *harness.T, name string, promised []string, capture rig.Capture) (*rig.Snapshot, probe.Leaves) {
	source := rig.Boot(t, rig.Guest{VPs: 1, Profile: name})
	flags := guestFlags(source)
	beyond := among(optional, promised, false)
	harness.None(t, "features of the profile that the guest lacks", among(promised, flags, false))
	harness.None(t, "features beyond the profile that the guest has", among(beyond, flags, true))
	if !t.HasSecondHost() {
		t.Unprovenf("a restore on another CPU model: only a run in the lab has a second host, so the clone's features were only masked")
	}
	before := rig.Ask(source, probe.ReadCPUID, 0)
	return source.Snapshot(capture), before
}

func profile(t *harness.T, name string, promised []string) {
	snapshot, before := captureProfile(t, name, promised, rig.Capture{Last: true})
	beyond := among(optional, promised, false)
	clone := snapshot.CheckRestores("on a host with nothing beyond the profile", rig.Controlled(adapter.Controls{HostWithout: beyond}))
	harness.None(t, "changes in CPUID", changes(before, rig.Ask(clone, probe.ReadCPUID, 0), "leaf %s"))
	checkOnline(clone, 1)
	clone.Destroy()
	t.About("CPU-2")
	snapshot.CheckRefused(snapshot.Baseline(), "on a host below the profile", rig.Controlled(adapter.Controls{HostWithout: promised[:1]}), adapter.CauseCPU)
}
