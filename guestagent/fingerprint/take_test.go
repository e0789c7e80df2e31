package fingerprint_test

import (
	"bytes"
	"cmp"
	"crypto/sha256"
	"encoding/hex"
	"encoding/pem"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/prometheus/procfs"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/clonecheck/clonecheck/guestagent/fingerprint"
	"github.com/clonecheck/clonecheck/internal/scan"
	"github.com/clonecheck/clonecheck/reports/auditreport"
	"github.com/clonecheck/clonecheck/suites/compare"
)

const keyText = "8f3a61c09be2475d1a7c53e8f40b96d2"

func testKey(t testing.TB) *fingerprint.Key {
	key, err := fingerprint.ReadKey(strings.NewReader(keyText))
	require.NoError(t, err)
	return key
}

func token(seed string) string {
	sum := sha256.Sum256([]byte(seed))
	return hex.EncodeToString(sum[:16])
}

func privateKey(seed string) string {
	sum := sha256.Sum256([]byte(seed))
	return string(pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: append([]byte(strings.Repeat("the start of each key ", 3)), sum[:]...)}))
}

type files = map[string]string

// clone has its own draws and host name, and the files.
func clone(t *testing.T, name string, more files) fingerprint.Fake {
	fake := fingerprint.Fake{Root: t.TempDir(), Mounts: map[string]bool{"/": true, "/proc": false, "/sys": false, "/mnt/remote": false, "/dev": false, "/dev/shm": true}}
	for _, set := range []files{{fingerprint.KernelDraws: token(name), "/proc/sys/kernel/hostname": name + "\n"}, more} {
		for path, content := range set {
			require.NoError(t, os.MkdirAll(filepath.Dir(fake.Root+path), 0o755))
			require.NoError(t, os.WriteFile(fake.Root+path, []byte(content), 0o644))
		}
	}
	return fake
}

func printed(t *testing.T, fake fingerprint.Fake, plan fingerprint.Plan) string {
	plan.Timeout = cmp.Or(plan.Timeout, time.Minute)
	t.Setenv("ROOT", fake.Root)
	taken, err := fake.Take(plan, testKey(t))
	require.NoError(t, err)
	var text bytes.Buffer
	require.NoError(t, taken.Write(&text))
	return text.String()
}

func compared(t *testing.T, texts ...string) (auditreport.Outcome, map[string]auditreport.Verdict) {
	comparison := compare.Comparison{Key: testKey(t)}
	for i, text := range texts {
		read, err := fingerprint.Read(strings.NewReader(text))
		require.NoError(t, err)
		require.NoError(t, comparison.Add(fmt.Sprint(i), read))
	}
	result, verdicts := comparison.Result(), map[string]auditreport.Verdict{}
	for _, row := range result.Rows {
		verdicts[row.Name] = row.Repaired
	}
	assert.Equal(t, auditreport.Differs, verdicts[fingerprint.KernelDraws])
	delete(verdicts, fingerprint.KernelDraws)
	delete(verdicts, "/proc/sys/kernel/hostname")
	return result.Outcome, verdicts
}

type verdicts = map[string]auditreport.Verdict

func TestFilesThatClonesShareAreFound(t *testing.T) {
	texts := make([]string, 2)
	for i, name := range []string{"one", "two"} {
		texts[i] = printed(t, clone(t, name, files{
			"/etc/machine-id":               token("source") + []string{"", "\r\n"}[i],
			"/etc/hostname":                 name,
			"/etc/ssh/ssh_host_ed25519_key": privateKey(name),
			"/etc/ssl/private/site.pem":     "# for " + name + "\n" + privateKey("site"),
			"/var/lib/seedrng/seed.credit":  "seed",
			"/srv/" + name + ".pem":         privateKey("renamed"),
			"/dev/shm/\xe9":                 privateKey("mounted"),
			"/mnt/remote/key":               privateKey("remote"),
			"/app/id-" + name:               "7",
			"/app/state/config":             "host=" + name + "\ntoken=" + token("config"),
			"/app/state/own":                "description=something long\ntoken=" + token(name),
			"/app/state/own.pem":            privateKey("own" + name),
			"/app/state/both":               privateKey("both"+name) + token("beside a key"),
		}), fingerprint.Plan{Files: []string{"/app/id-*", "/app/state"}})
	}
	outcome, got := compared(t, texts...)
	assert.Equal(t, auditreport.Findings, outcome)
	assert.Equal(t, verdicts{
		"/etc/machine-id": "REPEATS", "/etc/hostname": "differs", "/etc/ssh/ssh_host_ed25519_key": "differs", "/etc/ssl/private/site.pem": "REPEATS",
		"/var/lib/seedrng/seed.credit": "REPEATS", "/srv/one.pem": "REPEATS", "/srv/two.pem": "REPEATS", `/dev/shm/\xe9`: "REPEATS",
		"/app/id-one": "REPEATS", "/app/id-two": "REPEATS",
		"/app/state/config": "SUSPECT", "/app/state/own": "differs", "/app/state/own.pem": "differs", "/app/state/both": "SUSPECT",
	}, got)
}

func TestWhatAnyTwoVMsShareIsNoFinding(t *testing.T) {
	var texts []string
	for _, name := range []string{"one", "two"} {
		fake := clone(t, name, files{
			"/etc/machine-id": "", "/var/lib/dbus/machine-id": "uninitialized\n", "/etc/hostname": "localhost\n",
			"/usr/share/doc/a/key": privateKey("sample"), "/var/lib/dpkg/info/a.list": "/usr/share/doc/a/key\n",
		})
		texts = append(texts, printed(t, fake, fingerprint.Plan{Search: []string{"/usr"}}))
	}
	outcome, got := compared(t, texts...)
	assert.Equal(t, auditreport.Pass, outcome)
	assert.Equal(t, verdicts{"/usr/share/doc/a/key": "note"}, got)
}

func TestOneSharedAddressAmongSeveralRepeats(t *testing.T) {
	one, two := clone(t, "one", nil), clone(t, "two", nil)
	one.Network = [][2]string{{scan.MAC, "first"}, {scan.IPv4Address, "first"}, {scan.IPv4Address, "shared"}}
	two.Network = [][2]string{{scan.MAC, "second"}, {scan.IPv4Address, "shared"}}
	_, got := compared(t, printed(t, one, fingerprint.Plan{}), printed(t, two, fingerprint.Plan{}))
	assert.Equal(t, verdicts{scan.MAC: "differs", scan.IPv4Address: "REPEATS"}, got)

	two.Network, two.NetworkError = nil, fs.ErrPermission
	outcome, _ := compared(t, printed(t, one, fingerprint.Plan{}), printed(t, two, fingerprint.Plan{}))
	assert.Equal(t, auditreport.Incomplete, outcome)
}

func TestChecksAreJudgedWithoutASecondBoot(t *testing.T) {
	for name, test := range map[string]struct {
		want auditreport.Verdict
		// line gives a clone's output in a run.
		line func(clone string, run int) string
	}{
		"one output":    {"REPEATS", func(string, int) string { return "4" }},
		"one generator": {"REPEATS", func(c string, run int) string { return c + " " + token(fmt.Sprint(run+5*len(c))) }},
		"one generator of words": {"REPEATS", func(c string, run int) string {
			return c + " " + strings.Repeat("xyz"+string(rune('a'+run%26)), 2+run/26)
		}},
		"one die":                   {"REPEATS", func(c string, run int) string { return fmt.Sprint(c, " ", run*run%7) }},
		"an ID beside a fresh draw": {"SUSPECT", func(c string, run int) string { return "a3f9c107 " + token(fmt.Sprint(c, run)) }},
		"fresh draws among words": {"differs", func(c string, run int) string {
			return []string{"starting", "connected"}[min(run, 1)] + " " + token(fmt.Sprint(c, run))
		}},
		"an ID of its own": {"differs", func(c string, _ int) string { return "instance " + token("id"+c) }},
		"the machine ID":   {"differs", func(c string, _ int) string { return token("machine" + c) }},
		"a time and the machine ID": {"unproven", func(c string, run int) string {
			return fmt.Sprint(token("machine"+c), " ", time.Now().Unix()+int64(run))
		}},
		"a counter":            {"unproven", func(c string, run int) string { return fmt.Sprint("requests ", run+len(c)) }},
		"nothing in one clone": {"fails", func(c string, _ int) string { return map[string]string{"one": token(c)}[c] }},
	} {
		const check = `cd $ROOT; read n <n; echo $((n+1)) >n; . ./runs; eval "line=\$run$n"; [ "$line" ] && echo "$line"`
		var texts []string
		for _, c := range []string{"one", "three"} {
			var runs string
			for run := range 32 {
				runs += fmt.Sprintf("run%d='%s'\n", run, test.line(c, run))
			}
			texts = append(texts, printed(t, clone(t, c, files{"/n": "0\n", "/runs": runs, "/etc/machine-id": token("machine" + c)}), fingerprint.Plan{Checks: []string{check}}))
		}
		_, got := compared(t, texts...)
		assert.Equal(t, verdicts{check: test.want, "/etc/machine-id": "differs"}, got, name)
	}
}

func TestWhatWasNotReadIsNeverAPass(t *testing.T) {
	many := files{}
	for i := range fingerprint.MaxFiles {
		many[fmt.Sprint("/many/", i)] = fmt.Sprint(i)
	}
	for name, test := range map[string]struct {
		plan   fingerprint.Plan
		files  files
		remove string
	}{
		"a file that one clone lacks":   {plan: fingerprint.Plan{Files: []string{"/app/id"}}, remove: "/app/id"},
		"a folder that one clone lacks": {plan: fingerprint.Plan{Search: []string{"/app"}}, remove: "/app"},
		"no time":                       {plan: fingerprint.Plan{Timeout: 1}},
		"too many files":                {plan: fingerprint.Plan{Files: []string{"/many"}}, files: many},
	} {
		one, two := clone(t, "one", files{"/app/id": "one", "/many/a": "a"}), clone(t, "two", test.files)
		if test.remove != "" {
			require.NoError(t, os.RemoveAll(two.Root+test.remove))
		}
		outcome, _ := compared(t, printed(t, one, test.plan), printed(t, two, test.plan))
		assert.Equal(t, auditreport.Incomplete, outcome, name)
	}
}

func TestAFolderThatIsDeniedIsNotTakenForEmpty(t *testing.T) {
	if os.Getuid() == 0 {
		require.NoError(t, syscall.Seteuid(65534))
		defer func() { require.NoError(t, syscall.Seteuid(0)) }()
		t.Setenv("TMPDIR", "/tmp")
	}
	one, two := clone(t, "one", files{"/etc/ssh/ssh_host_rsa_key": "a"}), clone(t, "two", files{"/etc/ssh/ssh_host_rsa_key": "a"})
	require.NoError(t, os.Chmod(two.Root+"/etc/ssh", 0))
	defer func() { require.NoError(t, os.Chmod(two.Root+"/etc/ssh", 0o755)) }()
	outcome, got := compared(t, printed(t, one, fingerprint.Plan{}), printed(t, two, fingerprint.Plan{}))
	assert.Equal(t, auditreport.Incomplete, outcome)
	assert.Equal(t, verdicts{"/etc/ssh/ssh_host_rsa_key": "differs", "/etc/ssh/ssh_host_*_key": "fails", "the search for private keys": "fails"}, got)
}

func TestAFingerprintHasNothingOfTheUsers(t *testing.T) {
	fake := clone(t, "hunter2", files{"/etc/ssl/private/hunter2": "hunter2", "/hunter2/key": privateKey("a")})
	fake.Network = [][2]string{{scan.FastOpenKey, "hunter2"}}
	plan := fingerprint.Plan{
		Files: []string{"/etc/ssl/private/hunter2", "/no/hunter2"}, Search: []string{"/", "/no/hunter2"},
		Checks: []string{"echo hunter2", "echo hunter2 >&2; false"}, Timeout: time.Minute,
	}
	text := printed(t, fake, plan)
	assert.NotContains(t, text, "hunter")
	assert.NotContains(t, text, keyText)

	// A guess could confirm any part that stays the same under another key.
	otherKey, err := fingerprint.ReadKey(strings.NewReader(token("another key")))
	require.NoError(t, err)
	other, err := fake.Take(plan, otherKey)
	require.NoError(t, err)
	read, err := fingerprint.Read(strings.NewReader(text))
	require.NoError(t, err)
	assert.NotEqual(t, read.Plan, other.Plan)
	for i, item := range other.Items {
		for _, list := range item.Lists() {
			for _, digest := range list {
				assert.NotContains(t, text, fmt.Sprintf("%016x", digest), item.Name)
			}
		}
		if item.Sealed != nil {
			_, err := otherKey.Open(read.Items[i].Sealed)
			assert.Error(t, err, item.Name)
		}
	}
}

func TestAccessTimesStay(t *testing.T) {
	fake := clone(t, "one", files{"/etc/machine-id": token("a"), "/etc/ssh/ssh_host_rsa_key": "a", "/usr/doc/key": privateKey("a"), "/var/lib/dpkg/info/a.list": "/a"})
	var paths []string
	for _, dir := range []string{"/etc", "/usr", "/var"} {
		require.NoError(t, filepath.WalkDir(fake.Root+dir, func(path string, _ fs.DirEntry, err error) error {
			paths = append(paths, path)
			return err
		}))
	}
	for _, path := range paths {
		require.NoError(t, os.Chtimes(path, time.Unix(1, 0), time.Unix(2, 0)))
	}
	printed(t, fake, fingerprint.Plan{Files: []string{"/u*"}})
	printed(t, fake, fingerprint.Plan{})
	for _, path := range paths {
		var stat unix.Stat_t
		require.NoError(t, unix.Stat(path, &stat))
		assert.EqualValues(t, 1, stat.Atim.Sec, path)
	}
}

func TestLoopsAndPipesEnd(t *testing.T) {
	fake := clone(t, "one", files{"/app/id": "a"})
	require.NoError(t, os.Symlink(".", fake.Root+"/app/loop"))
	require.NoError(t, os.Symlink("self", fake.Root+"/app/self"))
	require.NoError(t, unix.Mkfifo(fake.Root+"/app/pipe", 0o600))
	text := printed(t, fake, fingerprint.Plan{Files: []string{"/app"}})
	assert.NotContains(t, text, "problem")
	assert.Equal(t, 1, strings.Count(text, `"kind":"file"`))
}

func TestOnlyLocalFileSystemsAreSearched(t *testing.T) {
	var mounts []*procfs.MountInfo
	for _, line := range []string{"/ virtiofs", "/a\\040b ext4", "/run tmpfs", "/proc proc", "/net nfs4", "/boot autofs", "/boot ext4", "/run fuse.sshfs"} {
		point, kind, _ := strings.Cut(line, " ")
		mounts = append(mounts, &procfs.MountInfo{MountPoint: point, FSType: kind})
	}
	assert.Equal(t, map[string]bool{"/": true, "/a b": true, "/run": false, "/proc": false, "/net": false, "/boot": true},
		fingerprint.LocalMounts(mounts, "nodev\tproc\n\text4\nnodev\tnfs4\n"))
}
