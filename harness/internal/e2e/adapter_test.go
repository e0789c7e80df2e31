package e2e_test

import (
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/clonecheck/clonecheck/reports"
)

// Four cases that a target with a generation ID runs, in this order.
const (
	first  = "gen/fresh-id"
	second = "gen/guest-learns"
	third  = "gen/same-after-pause"
	fourth = "gen/same-in-source"
)

// What a scripted adapter can do when it is asked to boot.
const (
	refuseBoot = `reply '"error":{"code":1,"message":"no guest here","data":{"cause":"guest"}}'`
	// hangInBoot starts a stand-in for a VMM, and then reads no more.
	hangInBoot = `sleep 600 & echo $$ $! >pids.new; mv pids.new pids; wait`
)

// adapter returns the --target of a script that describes itself well, and runs onBoot in place of a guest.
func (s *site) adapter(onBoot string) string {
	return "exec:" + s.write("adapter", `#!/bin/sh
reply() { echo "{\"jsonrpc\":\"2.0\",\"id\":$id,$1}"; }
while read -r request; do
  id=${request#*'"id":'}; id=${id%%,*}
  case $request in
    *'"describe"'*) reply '"result":{"protocol":1,"name":"script","version":"1","backend":"none","max_vps":8,"transport":"vsock",'\
'"generation_device":"acpi","capabilities":["generation-id"],"clock_policies":[{"name":"frozen"}]}' ;;
    *'"boot"'*) `+onBoot+` ;;
    *) reply '"result":null' ;;
  esac
done
`)
}

// hung waits for hangInBoot, and returns the adapter's process and its child.
func (s *site) hung() (pids []int) {
	var text []byte
	require.Eventually(s, func() bool {
		text, _ = os.ReadFile(filepath.Join(s.dir, "pids"))
		return len(text) > 0
	}, time.Minute, 10*time.Millisecond)
	for field := range strings.FieldsSeq(string(text)) {
		pid, err := strconv.Atoi(field)
		require.NoError(s, err)
		pids = append(pids, pid)
	}
	return pids
}

func TestABrokenAdapterIsAnErrorWithItsCause(t *testing.T) {
	const answer = `read -r request; echo '{"jsonrpc":"2.0","id":1,"result":`
	for name, test := range map[string]struct{ script, cause string }{
		"exits":           {"echo no licence >&2; exit 5", "(exit status 5); it said: no licence"},
		"is too old":      {answer + `{"protocol":0,"name":"old"}}'; cat`, "speaks protocol 0"},
		"answers wrongly": {answer + `"hello"}'; cat`, "cannot unmarshal"},
		"logs to stdout":  {`printf '\033[2Jstarting\n'; cat`, "logs belong on standard error"},
		"floods":          {"exec cat /dev/zero", "longer than"},
		"floods stderr":   {"yes | head -c 50000000 >&2", "it said: y"},
		"hangs":           {"exec sleep 600", "no answer"},
	} {
		t.Run(name, func(t *testing.T) {
			s := newSite(t)
			target := "exec:" + s.write("adapter", "#!/bin/sh\n"+test.script+"\n")
			r := s.start("--target", target, "--run", first)
			t.Parallel()
			r.refuses(2, test.cause)
			assert.Less(t, r.stderr.Len(), 2000)
			assert.NotContains(t, r.stderr.String(), "\033")
			assert.Equal(t, reports.Error, s.result(first).Outcome)
			assert.Empty(t, s.scratch())
		})
	}
}

func TestAKilledAdapterIsStartedAgain(t *testing.T) {
	s := newSite(t)
	r := s.start("--target", s.adapter("if mkdir died; then kill -9 $$; fi; "+refuseBoot), "--run", first+"|"+second)
	assert.Equal(t, 2, r.wait())
	assert.Contains(t, s.result(first).Reason, "signal: killed")
	assert.Contains(t, s.result(second).Reason, "no guest here", "a new adapter's answer")
	assert.Contains(t, r.shown.String(), "--run '^"+first+"$'", "the command that reruns it")
}

func TestATargetThatClaimsNothingSelectedExits3(t *testing.T) {
	s := newSite(t)
	s.start("--target", s.adapter(refuseBoot), "--run", "gen/bad-source").refuses(3, "unsupported")
}

func TestCtrlCEndsAHungAdapterAndItsChildren(t *testing.T) {
	s := newSite(t)
	r := s.start("--target", s.adapter(hangInBoot), "--run", first)
	pids := s.hung()
	r.interrupt()
	t.Parallel()
	r.refuses(2, "interrupted")
	assert.Eventually(t, func() bool { return gone(pids[0]) && gone(pids[1]) }, 30*time.Second, 50*time.Millisecond)
	assert.Empty(t, s.scratch())
}

func TestALiveRunIsLeftAloneAndADeadOneIsSweptUp(t *testing.T) {
	s := newSite(t)
	target := s.adapter("if mkdir hung; then " + hangInBoot + "; fi; " + refuseBoot)
	live := s.start("--target", target, "--run", first)
	pids, scratch := s.hung(), s.scratch()
	require.Len(t, scratch, 1)

	s.start("--target", target, "--run", first).refuses(2, "in use by another run", "Give --out")
	assert.FileExists(t, filepath.Join(s.out, "report.json"))
	s.start("--target", target, "--run", first, "--out", "other").refuses(2, "no guest here")
	assert.Equal(t, scratch, s.scratch())

	require.NoError(t, live.cmd.Process.Kill())
	live.wait()
	t.Parallel()
	assert.Eventually(t, func() bool { return gone(pids[0]) && gone(pids[1]) }, 30*time.Second, 50*time.Millisecond)
	assert.False(t, s.report().Complete)
	require.Equal(t, scratch, s.scratch())
	s.start("--target", target, "--run", first).refuses(2, "no guest here")
	assert.Empty(t, s.scratch())
}
