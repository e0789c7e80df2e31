package audit

import (
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"golang.org/x/sys/unix"

	"github.com/clonecheck/clonecheck/guestagent/probe/auditprobe"
	"github.com/clonecheck/clonecheck/internal/scan"
	"github.com/clonecheck/clonecheck/reports/auditreport"
)

func TestAProcessThatARepairLosesIsAFinding(t *testing.T) {
	for what, c := range map[string]struct {
		process auditprobe.Live
		// count is how many of it each reading has.
		count   [6]int
		allowed Names
		want    verdict
	}{
		"it lives":                         {count: [6]int{1, 1, 1, 1, 1, 1}},
		"a hook kills it":                  {count: [6]int{1, 1, 1, 1}, want: auditreport.Missing},
		"in one clone":                     {count: [6]int{1, 1, 1, 1, 1}, want: auditreport.Missing},
		"one of two":                       {count: [6]int{2, 2, 2, 2, 1, 1}, want: auditreport.Missing},
		"it ends without repair too":       {count: [6]int{1, 1, 0, 1}},
		"only one boot had it":             {count: [6]int{3: 1}},
		"it may repeat, but not end":       {count: [6]int{1, 1, 1, 1}, allowed: Names{"app"}, want: auditreport.Missing},
		"it may end":                       {count: [6]int{1, 1, 1, 1}, allowed: Names{"app:ended"}, want: auditreport.Allowed},
		"some workers":                     {process: auditprobe.Live{Worker: true}, count: [6]int{3, 3, 3, 3, 2, 2}, want: auditreport.Note},
		"all workers":                      {process: auditprobe.Live{Worker: true}, count: [6]int{3, 3, 3, 3}, want: auditreport.Missing},
		"a request's worker":               {process: auditprobe.Live{Worker: true, Warm: true}, count: [6]int{1, 1, 1, 1}},
		"the helper of a restarted server": {process: auditprobe.Live{Warm: true, Parent: 9}, count: [6]int{1, 1, 1, 1}},
		"a service that a warm-up started": {process: auditprobe.Live{Warm: true, Parent: 1}, count: [6]int{1, 1, 1, 1}, want: auditreport.Missing},
	} {
		c.process.Name, c.process.Program = "app", "/bin/app"
		assert.Equal(t, c.want, rowOf(t, Plan{Allowed: c.allowed}, "app:ended", func(i int) auditprobe.Report {
			return auditprobe.Report{Alive: append(slices.Repeat([]auditprobe.Live{c.process}, c.count[i]), auditprobe.Live{PID: 1, Name: "init"})}
		}).Repaired, what)
	}
}

func TestWarmUpsAndChecksThatFail(t *testing.T) {
	for want, failing := range map[verdict][]int{"": nil, auditreport.Fails: {5}, auditreport.Note: {1, 2, 4, 5}} {
		assert.Equal(t, want, rowOf(t, Plan{WarmUps: Names{"get"}}, "get", func(i int) auditprobe.Report {
			return auditprobe.Report{WarmUps: []auditprobe.Attempt{{Error: map[bool]string{true: "exit status 7"}[slices.Contains(failing, i)]}}}
		}).Repaired)
	}
	for want, needsRepair := range map[verdict]bool{auditreport.Unproven: false, auditreport.Differs: true} {
		assert.Equal(t, want, rowOf(t, Plan{Commands: Names{"get"}}, "get", func(i int) auditprobe.Report {
			output := scan.Output{Runs: []scan.Digest{scan.Digest(i)}, Fields: fields(scan.Digest(i))}
			if needsRepair && i < 3 {
				output = scan.Output{Error: "exit status 1"}
			}
			return auditprobe.Report{Cold: []string{"get"}, Outputs: []scan.Output{output}}
		}).Repaired)
	}
	assert.Equal(t, auditreport.Fails, rowOf(t, Plan{}, "agent:left running", func(int) auditprobe.Report {
		return auditprobe.Report{Processes: []auditprobe.Process{{Name: "agent", Commanded: true}}}
	}).Repaired)
}

func TestADrawForEachRequestIsNoState(t *testing.T) {
	use := auditprobe.Use{Source: auditprobe.Getrandom, Library: "python3.11", Size: 32}
	for before, want := range map[int]verdict{1: auditreport.Renewed, 2: auditreport.Suspect} {
		assert.Equal(t, want, rowOf(t, Plan{}, "app:32 bytes", func(i int) auditprobe.Report {
			readings := []auditprobe.Reading{{Use: use, Before: before}, {Use: use, Again: min(1, i%3)}}
			return auditprobe.Report{Processes: []auditprobe.Process{{Old: true, Name: "app", Readings: readings, Memory: auditprobe.Memory{Read: true}}}}
		}).Repaired, before)
	}
}

func TestAFindingNamesItsModuleAndKeepsItsFormerName(t *testing.T) {
	use := auditprobe.Use{Source: auditprobe.Getrandom, Library: "python3.11", Size: 2496, Flags: unix.GRND_NONBLOCK, Module: "tempfile", From: "/a.py"}
	each := func(int) auditprobe.Report {
		return auditprobe.Report{Processes: []auditprobe.Process{{Old: true, Name: "app", Command: "app /a.py", Readings: []auditprobe.Reading{{Use: use, Before: 1}}}}}
	}
	found := rowOf(t, Plan{}, "app:tempfile", each)
	assert.Equal(t, []string{"app /a.py"}, found.CommandLines)
	assert.Equal(t, []string{"tempfile, called from /a.py"}, found.Modules)
	assert.Equal(t, auditreport.Allowed, rowOf(t, Plan{Allowed: Names{"app:random"}}, "app:tempfile", each).Repaired)
}

func TestCredentials(t *testing.T) {
	for what, c := range map[string]struct {
		name         string
		values       [6]scan.Digest
		held, opened bool
		want         verdict
	}{
		"built in":              {name: "/a", values: [6]scan.Digest{1, 1, 1, 1, 1, 1}, want: auditreport.Suspect},
		"replaced":              {name: "/a", values: [6]scan.Digest{1, 1, 1, 1, 2, 3}, want: auditreport.Differs},
		"replaced by one value": {name: "/a", values: [6]scan.Digest{1, 1, 1, 1, 2, 2}, want: auditreport.Suspect},
		"deleted":               {name: "/a", values: [6]scan.Digest{1, 1, 1, 1}, want: auditreport.Absent},
		"but still in memory":   {name: "/a", values: [6]scan.Digest{1, 1, 1, 1, 2, 3}, held: true, want: auditreport.Suspect},
		"a sample":              {name: "/tests/a", values: [6]scan.Digest{1, 1, 1, 1, 1, 1}},
		"a sample that is read": {name: "/tests/a", values: [6]scan.Digest{1, 1, 1, 1, 1, 1}, opened: true, want: auditreport.Suspect},
	} {
		plan := Plan{BuiltIn: BuiltIn{Credentials: Names{c.name}}}
		assert.Equal(t, c.want, rowOf(t, plan, c.name, func(i int) (report auditprobe.Report) {
			if digest := c.values[i]; digest != 0 {
				report.Files = []auditprobe.File{{
					Name: c.name, Patterns: []int{len(plan.subjects()) - 1}, Digest: digest, Opened: c.opened, Credentials: []auditprobe.Credential{{Digest: digest}},
				}}
			}
			if c.held {
				report.Processes = []auditprobe.Process{{Name: "app", Credentials: []scan.Digest{1}}}
			}
			return report
		}).Repaired, what)
	}
	none := func(int) auditprobe.Report { return auditprobe.Report{} }
	assert.Equal(t, auditreport.Suspect, rowOf(t, Plan{Env: Names{"API_TOKEN=q7Zx2VbN9kLp4RtY8wHs3JdF"}}, "$API_TOKEN", none).Repaired)
	assert.Equal(t, auditreport.Suspect, rowOf(t, Plan{BuiltIn: BuiltIn{UnreadCredentials: Names{"/a"}}}, "/a", none).Repaired)
}
