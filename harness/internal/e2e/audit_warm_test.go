package e2e_test

import (
	"encoding/json"
	"io/fs"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/clonecheck/clonecheck/reports/auditreport"
)

const (
	builtInToken = "q7Zx2VbN9kLp4RtY8wHs3JdF"
	// lazyService is idle before it listens, and makes its key at the first request.
	lazyService = `#!/bin/sh
echo $$ > /run/lazy.pid
sleep 3
mkfifo /run/requests /run/answers
while read -r _ < /run/requests; do
  [ -e /run/session ] || { read -r key < /proc/sys/kernel/random/uuid; echo "$key" > /run/session; }
  read -r key < /run/session
  echo "$key" > /run/answers
done
`
	request = `read -r pid < /run/lazy.pid && kill -0 $pid && [ -p /run/answers ] && echo > /run/requests && read -r key < /run/answers && echo "$key"`
	// enrolled keeps the image's token in its memory.
	enrolled = "#!/bin/sh\n. /etc/agent.env\nwhile :; do sleep 999; done\n"
	// enrol gives a clone its own token and session.
	enrol = "#!/bin/sh\n[ \"$1\" = post-restore ] || exit 0\nread -r new < /proc/sys/kernel/random/uuid\n" +
		"echo \"API_TOKEN=$new\" > /etc/agent.env\nrm /run/session /run/requests /run/answers\n"
)

func TestAuditWarmsUpAndFollowsItsRecipes(t *testing.T) {
	makeRoot(t)
	addPrograms(t, "/usr/bin/mkfifo")
	write(t, "root/bin/lazy", lazyService)
	write(t, "root/bin/enrolled", enrolled)
	write(t, "root/bin/start", "#!/bin/sh\nlazy &\nenrolled --password hunter /etc/agent.env &\nwait\n")
	write(t, "root/etc/agent.env", "API_TOKEN="+builtInToken+"\n")
	auditOf := func(code int, arguments ...string) (output string, result auditreport.Result) {
		output = audit(t, code, append(arguments, "--rootfs", "root", "--out", "out", "--", "start")...)
		require.NoError(t, filepath.WalkDir("out", func(path string, _ fs.DirEntry, err error) error {
			content, _ := os.ReadFile(path) // A folder has none.
			assert.NotContains(t, string(content)+output, builtInToken[8:], path)
			assert.NotContains(t, string(content)+output, "hunter", path)
			return err
		}))
		text, err := os.ReadFile("out/audit.json")
		require.NoError(t, err)
		require.NoError(t, json.Unmarshal(text, &result))
		return output, result
	}

	output, result := auditOf(1, "--warm-up", request)
	assertRows(t, output, "REPEATS +REPEATS", "/run/session")
	assertRows(t, output, "SUSPECT +SUSPECT", "/etc/agent.env")
	assert.Equal(t, "/etc/agent.env", result.Rows[0].Name, "the worst comes first")
	assert.Equal(t, &auditreport.Workload{Alive: true, Commands: 1, Working: 1}, result.Workload)

	write(t, "hooks/enrol", enrol+"read -r pid < /run/lazy.pid\nkill -KILL $pid\n")
	output, result = auditOf(1, "--warm-up", request, "--hooks", "hooks")
	assertRows(t, output, "- +MISSING", "lazy:ended")
	assert.Contains(t, output, "but the memory of enrolled does")
	assert.Contains(t, output, "Command line: /bin/sh /bin/enrolled --password * /etc/agent.env\n")
	assert.Equal(t, &auditreport.Workload{Commands: 1}, result.Workload)

	write(t, "hooks/enrol", enrol)
	output, result = auditOf(0, "--warm-up", request, "--check", request, "--hooks", "hooks", "--restart", "workload", "--settle", "4s")
	assertRows(t, output, "SUSPECT +differs", "/etc/agent.env")
	assertRows(t, output, "REPEATS +differs", request)
	assert.Equal(t, &auditreport.Workload{Alive: true, Commands: 2, Working: 2}, result.Workload)

	output, _ = auditOf(2, "--warm-up", "absent-client")
	assert.Contains(t, output, "absent-client: not found")
	assertResultFiles(t, "failed: exit status 127", "not found")
	assert.Contains(t, output, "the warm-up `absent-client` failed")
}
