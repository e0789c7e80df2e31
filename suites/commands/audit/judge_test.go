package audit

import (
	"encoding/json"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/clonecheck/clonecheck/guestagent/probe/inspect"
	"github.com/clonecheck/clonecheck/reports/auditreport"
)

func fields(digests ...inspect.Digest) (list []inspect.Field) {
	for _, digest := range digests {
		list = append(list, inspect.Field{Digest: digest, Line: 1, Column: 1})
	}
	return list
}

// boots makes the source and the two clones without repair, and then those with it.
func boots(each func(i int) inspect.Report) (raw, repaired *boot) {
	return &boot{each(0), [2]inspect.Report{each(1), each(2)}}, &boot{each(3), [2]inspect.Report{each(4), each(5)}}
}

func rowOf(t *testing.T, plan Plan, name string, each func(i int) inspect.Report) row {
	raw, repaired := boots(each)
	result := plan.judge(raw, repaired, false)
	at := slices.IndexFunc(result.Rows, func(r row) bool { return r.Name == name })
	if at < 0 {
		require.Equal(t, auditreport.Pass, result.Outcome)
		return row{}
	}
	found := result.Rows[at]
	assert.Equal(t, found.Repaired.IsFinding(), result.Outcome == auditreport.Findings)
	assert.Equal(t, found.Repaired == auditreport.Unproven || found.Repaired == auditreport.Fails, result.Outcome == auditreport.Incomplete)
	return found
}

func TestFiles(t *testing.T) {
	type six = [6][]inspect.Digest
	for what, c := range map[string]struct {
		fields, keys six
		log          bool
		want         verdict
	}{
		"a secret beside a value that changes": {fields: six{{1, 10}, {1, 11}, {1, 12}, {2, 13}, {2, 14}, {2, 15}}, want: auditreport.Repeats},
		"the same in a log":                    {fields: six{{1}, {1}, {1}, {2}, {2}, {2}}, log: true, want: auditreport.Note},
		"a constant":                           {fields: six{{1}, {1}, {1}, {1}, {1}, {1}}},
		"a secret that a hook renews":          {fields: six{{1}, {1}, {1}, {2}, {3}, {4}}, want: auditreport.Differs},
		"a secret that a hook deletes":         {fields: six{{1}, {1}, {1}, {2}}},
		"a copied generator's later draw":      {fields: six{nil, {1}, {1}, nil, {2}, {2}}, want: auditreport.Repeats},
		"a constant that only a hook writes":   {fields: six{4: {7}, 5: {7}}},
		"a key":                                {keys: six{{1}, {1}, {1}, {1}, {1, 2}, {3, 1}}, want: auditreport.Repeats},
		"a key that a hook renews":             {keys: six{{1}, {1}, {1}, {1}, {2}, {3}}, fields: six{4: {7}, 5: {7}}, want: auditreport.Differs},
		"a key that a hook deletes":            {keys: six{{1}, {1}, {1}, {1}}, want: auditreport.Missing},
		"a key that one clone lacks":           {keys: six{{1}, {1}, {1}, {1}, {2}}, want: auditreport.Missing},
	} {
		each := func(i int) inspect.Report {
			if c.fields[i] == nil && c.keys[i] == nil {
				return inspect.Report{}
			}
			return inspect.Report{Files: []inspect.File{{Name: "/caf\xe9", Fields: fields(c.fields[i]...), Keys: c.keys[i], Log: c.log}}}
		}
		assert.Equal(t, c.want, rowOf(t, Plan{}, `/caf\xe9`, each).Repaired, what)
		if c.want.IsFinding() {
			for _, pattern := range []string{"/caf*", "/caf\xe9", `/caf\xe9`} {
				assert.Equal(t, auditreport.Allowed, rowOf(t, Plan{Allowed: Names{pattern}}, `/caf\xe9`, each).Repaired, what)
			}
		}
	}
}

func TestCommands(t *testing.T) {
	const token = 99
	type four = [4][]inspect.Digest
	for what, c := range map[string]struct {
		fields four
		// same has the clones whose whole output is the same: 1 without repair, and 2 with it.
		same int
		want verdict
	}{
		"the same output":                       {same: 2, want: auditreport.Repeats},
		"a token beside a host name":            {fields: four{{1, 10}, {1, 10}, {2, 11}, {2, 12}}, same: 1, want: auditreport.Repeats},
		"a generator that draws between runs":   {fields: four{{1, 2}, {2, 3}, {4, 5, 6}, {6, 7, 8}}, want: auditreport.Repeats},
		"a built-in token beside a host name":   {fields: four{{token, 10}, {token, 10}, {token, 11}, {token, 12}}, same: 1, want: auditreport.Suspect},
		"a mended token beside a constant word": {fields: four{{9, 1}, {9, 1}, {9, 2}, {9, 3}}, same: 1, want: auditreport.Differs},
		"only a time stamp":                     {fields: four{{9}, {9}, {9}, {9}}, want: auditreport.Unproven},
	} {
		each := func(i int) inspect.Report {
			if i%3 == 0 {
				return inspect.Report{}
			}
			output := inspect.Output{Runs: []inspect.Digest{inspect.Digest(i)}, Fields: fields(c.fields[i-1-i/3]...)}
			if c.same == 1+i/3 {
				output.Runs[0] = 50
			}
			for at := range output.Fields {
				output.Fields[at].Random = output.Fields[at].Digest == token
			}
			return inspect.Report{Outputs: []inspect.Output{output}}
		}
		assert.Equal(t, c.want, rowOf(t, Plan{Commands: Names{"check"}}, "check", each).Repaired, what)
	}
	silent := func(i int) inspect.Report {
		return inspect.Report{Outputs: []inspect.Output{{Runs: []inspect.Digest{inspect.Digest(i)}, Error: map[int]string{5: "it wrote nothing"}[i]}}}
	}
	assert.Equal(t, auditreport.Fails, rowOf(t, Plan{Commands: Names{"check"}}, "check", silent).Repaired)
}

func TestProcesses(t *testing.T) {
	draw := func(library string, size, flags int) inspect.Use {
		return inspect.Use{Source: inspect.Getrandom, Library: library, Size: size, Flags: flags}
	}
	twister, key := draw("python3.11", 2496, unix.GRND_NONBLOCK), draw("python3.11", 32, 0)
	malloc := draw("app", 8, unix.GRND_NONBLOCK)
	malloc.First = true
	for what, c := range map[string]struct {
		program, row string
		use          inspect.Use
		// again has the readings in which the process reads again.
		again      []int
		held, ends bool
		want       verdict
	}{
		"Python's random":               {row: "app:random", use: twister, want: auditreport.Suspect},
		"reseeded":                      {row: "app:random", use: twister, again: []int{4, 5}, want: auditreport.Renewed},
		"reseeded in one clone":         {row: "app:random", use: twister, again: []int{4}, want: auditreport.Suspect},
		"it makes other generators":     {row: "app:random", use: twister, again: []int{1, 2, 4, 5}, want: auditreport.Suspect},
		"a key in memory":               {row: "app:32 bytes", use: key, held: true, want: auditreport.Repeats},
		"a key beside routine draws":    {row: "app:32 bytes", use: key, held: true, again: []int{1, 2, 4, 5}, want: auditreport.Repeats},
		"only routine draws":            {row: "app:32 bytes", use: key, again: []int{1, 2, 4, 5}, want: auditreport.Renewed},
		"restarted":                     {row: "app:32 bytes", use: key, ends: true, want: auditreport.Renewed},
		"malloc's key":                  {row: "hardening", use: malloc, want: auditreport.Note},
		"a seed of malloc's size":       {row: "app:8 bytes", use: draw("app", 8, unix.GRND_NONBLOCK), want: auditreport.Suspect},
		"Node.js reseeds only OpenSSL":  {program: "/bin/node", row: "app:Node.js", use: draw("libcrypto.so.3", 48, 0), again: []int{4, 5}, want: auditreport.Suspect},
		"nginx was reloaded":            {program: "/sbin/nginx", row: "app:OpenSSL", use: draw("libcrypto.so.3", 48, 0), again: []int{4, 5}, want: auditreport.Suspect},
		"the kernel's version":          {row: "app:host name", use: inspect.Use{Source: inspect.Uname}},
		"the host name in memory":       {row: "app:host name", use: inspect.Use{Source: inspect.Uname}, held: true, want: auditreport.Repeats},
		"bash's own variable":           {program: "/bin/bash", row: "app:prompt", use: inspect.Use{Source: inspect.Uname}, held: true, want: auditreport.Note},
		"the machine ID is read afresh": {row: "app:machine ID", use: inspect.Use{Source: inspect.MachineID}, held: true, again: []int{4, 5}, want: auditreport.Renewed},
	} {
		each := func(i int) inspect.Report {
			if c.ends && i > 3 {
				return inspect.Report{}
			}
			reading := inspect.Reading{Use: c.use, Before: 1, Held: c.held}
			if slices.Contains(c.again, i) {
				reading.After = 1
			}
			return inspect.Report{Processes: []inspect.Process{{PID: 7, Name: "app", Program: c.program, Readings: []inspect.Reading{reading}}}}
		}
		assert.Equal(t, c.want, rowOf(t, Plan{}, c.row, each).Repaired, what)
		if c.want.IsFinding() {
			assert.NotEmpty(t, rowOf(t, Plan{}, c.row, each).Recipe, what)
			assert.Equal(t, auditreport.Allowed, rowOf(t, Plan{Allowed: Names{"app"}}, c.row, each).Repaired, what)
		}
	}
}

func FuzzNames(f *testing.F) {
	f.Add("/caf\xe9", `"a" b`)
	f.Fuzz(func(t *testing.T, first, second string) {
		text, err := json.Marshal(Plan{Files: Names{first, second}})
		require.NoError(t, err)
		var plan Plan
		require.NoError(t, json.Unmarshal(text, &plan))
		assert.Equal(t, Names{first, second}, plan.Files)
	})
}
