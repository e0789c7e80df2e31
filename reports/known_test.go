package reports

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestAPublishedCauseExplainsOnlyItsOwnSubjects(t *testing.T) {
	file, err := parseCauses(`{"vmm": "vmm", "backend": "kvm", "version": "1.0", "causes": [
		{"title": "X is lost", "failures": ["c/0 A-1: xA"], "cases": ["c/0", "c/1"], "seen": "s", "why": "Nothing saves it.", "documented": true},
		{"title": "Only its case is named", "cases": ["c/0"], "seen": "s", "why": "w"}]}`)
	require.NoError(t, err)
	find := func(name, backend, cases string) *Report {
		r := sketch(cases)
		r.Target.Name, r.Target.Backend = name, backend
		r.findKnownFaults([]causesFile{file})
		return r
	}
	for _, other := range [][3]string{
		{"vmm", "kvm", "fail A -yA=major"}, {"vmm", "kvm", "fail AB -xB=major"}, {"vmm", "kvm", "pass A +A; fail A -xA=major"},
		{"vmm", "tcg", "fail A -xA=major"}, {"another", "kvm", "fail A -xA=major"},
	} {
		assert.Empty(t, find(other[0], other[1], other[2]).KnownFaults, other)
	}

	r, dir := find("vmm", "kvm", "fail A -xA=major -yA=major"), t.TempDir()
	assert.Contains(t, r.Summary(), `
  major    A-1: It is major.
           what:  xA
           in:    c/0
           known: X is lost (documented by the VMM, traced in vmm 1.0)
           cause: Nothing saves it.
  major    A-1: It is major.
           what:  yA
           in:    c/0

`)
	require.NoError(t, r.WriteAll(dir, Policy{}))
	for _, name := range Files {
		assert.Contains(t, contentOf(t, dir, name), "Nothing saves it", name)
	}
	assert.Equal(t, r.KnownFaults, mustRead(t, dir).KnownFaults)
	assert.Contains(t, contentOf(t, dir, htmlFile), "<b>Explains:</b> xA</p>")
}

func TestACauseWithAModeExplainsOnlyRunsInThatMode(t *testing.T) {
	file, err := parseCauses(`{"vmm": "vmm", "version": "2.0", "causes": [
		{"title": "X", "severity": "major", "mode": "diff", "traced_in": "vmm 1.0", "failures": ["A-1: xA"], "seen": "s", "why": "w"}]}`)
	require.NoError(t, err)
	r := sketch("fail A -xA=major")
	r.Target.Name, r.Target.Backend = "vmm", ""
	r.findKnownFaults([]causesFile{file})
	assert.Empty(t, r.KnownFaults)

	r.Target.Mode = "diff"
	r.findKnownFaults([]causesFile{file})
	require.Len(t, r.KnownFaults, 1)
	assert.Equal(t, "X (in mode diff, traced in vmm 1.0)", r.KnownFaults[0].Name())
}

func TestACauseExplainsAnotherArchitectureOnlyIfItIsPortable(t *testing.T) {
	r := mustRead(t, "published/openvmm-intel-lab")
	r.Host.Architecture = "arm64"
	cause := Cause{Title: "X", Failures: []string{"cpu/system-state CPU-1: MSR 0x48"}}
	for _, c := range []struct {
		architecture string
		portable     bool
		want         int
	}{{"", false, 0}, {"", true, 1}, {"arm64", false, 1}} {
		cause.Portable = c.portable
		r.findKnownFaults([]causesFile{{VMM: "openvmm", Backend: "kvm", Architecture: c.architecture, Causes: []Cause{cause}}})
		assert.Len(t, r.KnownFaults, c.want, c)
	}
}

func TestAReportGetsThePublishedCausesThatItsRunDidNotKnow(t *testing.T) {
	const dir = "published/openvmm-intel-lab"
	r := mustRead(t, dir)
	r.KnownFaults = nil
	causes, err := r.AllCauses(dir)
	require.NoError(t, err)
	var titles []string
	for _, cause := range causes {
		titles = append(titles, cause.Title)
	}
	assert.Contains(t, titles, "The speculation controls are lost")
	assert.NotContains(t, titles, "A clone writes into its snapshot", "its case did not run")
	assert.Empty(t, r.KnownFaults, "the report stays as it is")
}

func TestACausesSeverityMustBeOne(t *testing.T) {
	_, err := parseCauses(`[{"title": "t", "severity": "high", "seen": "s", "why": "w", "cases": ["c/0"]}]`)
	require.EqualError(t, err, `the severity of cause 1 is "high"; use critical, major, minor or note`)
}

func TestACausesFailureMustNameASubject(t *testing.T) {
	for _, line := range []string{"c/0", "A-1", "", "just words: x"} {
		_, err := parseCauses(`[{"title": "t", "seen": "s", "why": "w", "failures": ["` + line + `"]}]`)
		require.ErrorContains(t, err, "CASE REQUIREMENT: SUBJECT", line)
	}
}

func TestEachBuiltInListOfCausesNamesTheVMMOfItsReport(t *testing.T) {
	files, err := published()
	require.NoError(t, err)
	require.NotEmpty(t, files)
	for _, file := range files {
		target := mustRead(t, "published/"+file.VMM+"-lab").Target
		assert.Equal(t, []string{target.Name, target.Backend}, []string{file.VMM, file.Backend})
		assert.NotEmpty(t, file.Version, file.VMM)
	}
}

func FuzzCauses(f *testing.F) {
	f.Add(`{"vmm": "vmm", "causes": [{"title": "t", "seen": "s", "why": "w", "failures": ["A-1: A"]}]}`)
	f.Add(`[{"title": "t", "seen": "s", "why": "w", "cases": ["c/0"]}]`)
	f.Fuzz(func(t *testing.T, content string) {
		if file, err := parseCauses(content); err == nil {
			r := sketch("pass A +A")
			r.findKnownFaults([]causesFile{file})
			assert.Empty(t, r.KnownFaults, "a clean run meets no fault")
		}
	})
}
