package audit

import (
	"encoding/json"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/clonecheck/clonecheck/guestagent/probe/auditprobe"
	"github.com/clonecheck/clonecheck/internal/scan"
	"github.com/clonecheck/clonecheck/reports/auditreport"
)

func fields(digests ...scan.Digest) (list []scan.Field) {
	for _, digest := range digests {
		list = append(list, scan.Field{Digest: digest, Line: 1, Column: 1})
	}
	return list
}

// boots makes the source and the two clones without repair, and then those with it.
func boots(each func(i int) auditprobe.Report) (raw, repaired *boot) {
	return &boot{each(0), [2]auditprobe.Report{each(1), each(2)}}, &boot{each(3), [2]auditprobe.Report{each(4), each(5)}}
}

func rowOf(t *testing.T, plan Plan, name string, each func(i int) auditprobe.Report) row {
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
	type six = [6][]scan.Digest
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
		each := func(i int) auditprobe.Report {
			if c.fields[i] == nil && c.keys[i] == nil {
				return auditprobe.Report{}
			}
			return auditprobe.Report{Files: []auditprobe.File{{Name: "/caf\xe9", Fields: fields(c.fields[i]...), Keys: c.keys[i], Log: c.log}}}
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
	type four = [4][]scan.Digest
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
		each := func(i int) auditprobe.Report {
			if i%3 == 0 {
				return auditprobe.Report{}
			}
			output := scan.Output{Runs: []scan.Digest{scan.Digest(i)}, Fields: fields(c.fields[i-1-i/3]...)}
			if c.same == 1+i/3 {
				output.Runs[0] = 50
			}
			for at := range output.Fields {
				output.Fields[at].Random = output.Fields[at].Digest == token
			}
			return auditprobe.Report{Outputs: []scan.Output{output}}
		}
		assert.Equal(t, c.want, rowOf(t, Plan{Commands: Names{"check"}}, "check", each).Repaired, what)
	}
	silent := func(i int) auditprobe.Report {
		return auditprobe.Report{Outputs: []scan.Output{{Runs: []scan.Digest{scan.Digest(i)}, Error: map[int]string{5: "it wrote nothing"}[i]}}}
	}
	assert.Equal(t, auditreport.Fails, rowOf(t, Plan{Commands: Names{"check"}}, "check", silent).Repaired)
}

func TestProcesses(t *testing.T) {
	draw := func(library string, size, flags int) auditprobe.Use {
		return auditprobe.Use{Source: auditprobe.Getrandom, Library: library, Size: size, Flags: flags}
	}
	twister, key := draw("python3.11", 2496, unix.GRND_NONBLOCK), draw("python3.11", 32, 0)
	malloc := draw("app", 8, unix.GRND_NONBLOCK)
	malloc.Ordinal = 1
	salt, id := draw("libruby-3.1.so", 16, 0), draw("libsystemd.so.0", 16, unix.GRND_INSECURE)
	salt.Ordinal = 2
	kept := func(i int) uint32 { return uint32(10 + i/3*10) }
	replaced := func(i int) uint32 { return [...]uint32{10, 10, 10, 20, 30, 40}[i] }
	advanced := func(i int) uint32 { return [...]uint32{10, 10, 10, 20, 30, 30}[i] }
	running := func(i int) uint32 { return uint32(10 + 10*i) }
	constant := func(int) uint32 { return 10 }
	both := []int{4, 5}
	for what, c := range map[string]struct {
		program, row string
		use          auditprobe.Use
		// again has the readings in which the process reads again.
		again []int
		// The process made extra more draws before the boundary. State gives the random words in its memory.
		extra           int
		state           func(i int) uint32
		held, ends, cut bool
		want            verdict
	}{
		"Python's random":                {row: "app:random", use: twister, want: auditreport.Suspect},
		"reseeded":                       {row: "app:random", use: twister, again: []int{4, 5}, want: auditreport.Renewed},
		"reseeded in one clone":          {row: "app:random", use: twister, again: []int{4}, want: auditreport.Suspect},
		"it makes other generators":      {row: "app:random", use: twister, state: kept, again: []int{1, 2, 4, 5}, want: auditreport.Suspect},
		"a key in memory":                {row: "app:32 bytes", use: key, held: true, want: auditreport.Repeats},
		"a key beside routine draws":     {row: "app:32 bytes", use: key, held: true, again: []int{1, 2, 4, 5}, want: auditreport.Repeats},
		"only routine draws":             {row: "app:32 bytes", use: key, again: []int{1, 2, 4, 5}, want: auditreport.Renewed},
		"one of two draws is made again": {row: "app:32 bytes", use: key, extra: 1, again: both, want: auditreport.Suspect},
		"the seed's generator lives on":  {row: "app:32 bytes", use: key, again: both, state: kept, want: auditreport.Suspect},
		"it has moved on alike in both":  {row: "app:32 bytes", use: key, again: both, state: advanced, want: auditreport.Suspect},
		"it keeps running":               {row: "app:32 bytes", use: key, again: both, state: running, want: auditreport.Suspect},
		"it is replaced":                 {row: "app:32 bytes", use: key, again: both, state: replaced, want: auditreport.Renewed},
		"a table that looks random":      {row: "app:32 bytes", use: key, again: both, state: constant, want: auditreport.Renewed},
		"not all memory was searched":    {row: "app:32 bytes", use: key, again: both, cut: true, want: auditreport.Suspect},
		"a new key beside the old one":   {row: "app:32 bytes", use: key, again: both, held: true, want: auditreport.Repeats},
		"state from no known draw":       {row: "app:memory", use: malloc, state: kept, want: auditreport.Suspect},
		"Ruby's salt":                    {row: "hardening", use: salt, held: true, want: auditreport.Note},
		"an ID from libsystemd":          {program: "/bin/app", row: "app:16 bytes", use: id, want: auditreport.Suspect},
		"systemd's own":                  {program: "/usr/lib/systemd/systemd-logind", row: "hardening", use: id, want: auditreport.Note},
		"the old machine ID is kept too": {row: "app:machine ID", use: auditprobe.Use{Source: auditprobe.MachineID}, held: true, again: both, want: auditreport.Repeats},
		"restarted":                      {row: "app:32 bytes", use: key, ends: true, want: auditreport.Renewed},
		"malloc's key":                   {row: "hardening", use: malloc, want: auditreport.Note},
		"a seed of malloc's size":        {row: "app:8 bytes", use: draw("app", 8, unix.GRND_NONBLOCK), want: auditreport.Suspect},
		"Node.js reseeds only OpenSSL":   {program: "/bin/node", row: "app:Node.js", use: draw("libcrypto.so.3", 48, 0), again: []int{4, 5}, want: auditreport.Suspect},
		"nginx was reloaded":             {program: "/sbin/nginx", row: "app:OpenSSL", use: draw("libcrypto.so.3", 48, 0), again: []int{4, 5}, want: auditreport.Suspect},
		"the kernel's version":           {row: "app:host name", use: auditprobe.Use{Source: auditprobe.Uname}},
		"the host name in memory":        {row: "app:host name", use: auditprobe.Use{Source: auditprobe.Uname}, held: true, want: auditreport.Repeats},
		"bash's own variable":            {program: "/bin/bash", row: "app:prompt", use: auditprobe.Use{Source: auditprobe.Uname}, held: true, want: auditreport.Note},
		"the machine ID is read afresh":  {row: "app:machine ID", use: auditprobe.Use{Source: auditprobe.MachineID}, again: both, want: auditreport.Renewed},
	} {
		each := func(i int) auditprobe.Report {
			if c.ends && i > 3 {
				return auditprobe.Report{}
			}
			reading := auditprobe.Reading{Use: c.use, Before: 1 + c.extra}
			if c.held {
				reading.Held = 1
			}
			if slices.Contains(c.again, i) {
				reading.After = 1
			}
			process := auditprobe.Process{PID: 7, Old: true, Name: "app", Program: c.program, Readings: []auditprobe.Reading{reading}, Memory: auditprobe.Memory{Read: true, Cut: c.cut}}
			if c.state != nil {
				process.Memory.Stretches = []auditprobe.Stretch{{Address: 4096, Words: []uint32{c.state(i), c.state(i) + 1}}}
			}
			return auditprobe.Report{Processes: []auditprobe.Process{process}}
		}
		assert.Equal(t, c.want, rowOf(t, Plan{}, c.row, each).Repaired, what)
		if c.want.IsFinding() {
			assert.NotEmpty(t, rowOf(t, Plan{}, c.row, each).Recipe, what)
			assert.Equal(t, auditreport.Allowed, rowOf(t, Plan{Allowed: Names{"app"}}, c.row, each).Repaired, what)
		}
	}
}

func TestShortValuesNeedAnotherInTheOtherBoot(t *testing.T) {
	for what, c := range map[string]struct {
		classes [2]scan.Class
		slots   [2]uint32
		want    verdict
	}{
		"an ID":                                  {classes: [2]scan.Class{scan.Short, scan.Short}, want: auditreport.Repeats},
		"an ID that looks like a time once":      {classes: [2]scan.Class{scan.Short, scan.Measure}, want: auditreport.Repeats},
		"a number":                               {classes: [2]scan.Class{scan.Vague, scan.Vague}, want: auditreport.Suspect},
		"a PID":                                  {classes: [2]scan.Class{scan.Measure, scan.Measure}},
		"a word that the other boot has none of": {classes: [2]scan.Class{scan.Short, scan.Short}, slots: [2]uint32{1, 2}},
	} {
		assert.Equal(t, c.want, rowOf(t, Plan{}, "/state", func(i int) auditprobe.Report {
			field := scan.Field{Digest: scan.Digest(1 + i/3), Class: c.classes[i/3], Slot: c.slots[i/3]}
			return auditprobe.Report{Files: []auditprobe.File{{Name: "/state", Fields: []scan.Field{field}}}}
		}).Repaired, what)
	}
}

func TestAnIDInANameIsMasked(t *testing.T) {
	each := func(i int) auditprobe.Report {
		folder := "/run/s-" + [...]string{"0f3a9c1e", "5b7d2468"}[i/3]
		id := scan.Field{Digest: scan.Digest(1 + i/3), Part: scan.InName, Line: 1, Column: 8, Length: 8}
		return auditprobe.Report{Files: []auditprobe.File{{Name: folder, Fields: []scan.Field{id}}, {Name: folder + "/key", Fields: fields(scan.Digest(3 + i/3))}}}
	}
	for _, name := range []string{"/run/s-*", "/run/s-*/key"} {
		found := rowOf(t, Plan{}, name, each)
		assert.Equal(t, [2]verdict{auditreport.Repeats, auditreport.Repeats}, [2]verdict{found.Raw, found.Repaired}, name)
	}
}

func TestWhatDiedOrWasCutOffIsNamed(t *testing.T) {
	raw, repaired := boots(func(int) auditprobe.Report {
		return auditprobe.Report{
			Files: []auditprobe.File{{Name: "/long", Cut: true}}, Processes: []auditprobe.Process{{Name: "vast", Memory: auditprobe.Memory{Read: true, Cut: true}}},
			Deaths: []auditprobe.Death{{Name: "db", How: "was killed by SIGSEGV", Detached: true}, {Name: "migrate", How: "exited with status 2"}, {Name: "grep", Detached: true}},
		}
	})
	plan := Plan{BuiltIn: BuiltIn{LargeFiles: Names{"/large"}}}
	result := plan.judge(raw, repaired, false)
	assert.Equal(t, auditreport.Incomplete, result.Outcome)
	require.Len(t, result.NotAudited, 1)
	assert.Contains(t, result.NotAudited[0], "db:died: it was killed by SIGSEGV")
	for _, name := range []string{"/long", "/large", "vast", "migrate exited with status 2"} {
		assert.Contains(t, result.String(), ": "+name+"\n")
	}
	plan.Allowed = Names{"db"}
	assert.Equal(t, auditreport.Pass, plan.judge(raw, repaired, false).Outcome)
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

func TestA32BitProgramOfAnyCloneIsNamed(t *testing.T) {
	raw, repaired := boots(func(i int) auditprobe.Report {
		return auditprobe.Report{Compat: map[int][]string{4: {"old"}, 5: {"late", "old"}}[i]}
	})
	assert.Contains(t, new(Plan).judge(raw, repaired, false).NotExamined, "what these 32-bit programs read: late, old")
}

func TestATokenThatComesTwiceInANameIsMaskedTwice(t *testing.T) {
	each := func(i int) auditprobe.Report {
		token := [...]string{"0f3a9c1e77d04b2a", "5b7d2468c19e03fa"}[i/3]
		// The probe reports only a word's first place.
		id := scan.Field{Digest: scan.Digest(1 + i/3), Part: scan.InName, Line: 1, Column: 6, Length: len(token)}
		return auditprobe.Report{Files: []auditprobe.File{{Name: "/run/" + token + ".for." + token, Fields: []scan.Field{id}}}}
	}
	assert.Equal(t, auditreport.Repeats, rowOf(t, Plan{}, "/run/*.for.*", each).Repaired)
}

func TestNoRowShowsATokenInADeletedFilesFolderOrAfterALineBreak(t *testing.T) {
	tokens := [...]string{"0f3a9c1e77d04b2a", "5b7d2468c19e03fa"}
	raw, repaired := boots(func(i int) auditprobe.Report {
		token := tokens[i/3]
		id := scan.Field{Digest: scan.Digest(1 + i/3), Part: scan.InName, Line: 1, Column: 6, Length: len(token)}
		content := fields(scan.Digest(3 + i/3))
		return auditprobe.Report{Files: []auditprobe.File{
			{Name: "/tmp/" + token, Fields: []scan.Field{id}},
			{Name: "deleted /tmp/" + token + "/x", Holder: "app", Fields: content},
			{Name: "/run/a\n" + token, Fields: content},
		}}
	})
	var names []string
	for _, row := range new(Plan).judge(raw, repaired, false).Rows {
		names = append(names, row.Name)
	}
	assert.Subset(t, names, []string{"/tmp/*", "app:deleted /tmp/*/x", `/run/a\n*`})
}
