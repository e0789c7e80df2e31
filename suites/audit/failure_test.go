package audit

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestAFailureNamesTheUsersCauseAndKeepsTheGuestsWordsApart(t *testing.T) {
	const backend = `the guest did not boot: the VM stopped. Check the kernel, initramfs and agent; its console ends with "hunter2"`
	for _, c := range []struct {
		failure
		cause, said string
	}{
		{
			failure{reason: backend, console: "[    0.1] noise\r\nhunter2 is not set\r\nclonecheck guest: the workload exited with status 1\r\n[    2.0] reboot: Power down\r\n"},
			": the workload exited with status 1", `its last words were "hunter2 is not set"`,
		},
		{
			failure{reason: backend, console: "hunter2\n[    3.0] Out of memory: Killed process 9 (app)\nclonecheck guest: the workload was killed by signal 9 (killed)\n"},
			": the workload was killed by signal 9 (killed); the guest ran out of memory, so give it more with --memory", `its last words were "hunter2"`,
		},
		{
			failure{reason: backend, ownInit: true, console: "hunter2\n[    1.5] Kernel panic - not syncing: Attempted to kill init! exitcode=0x00000300\n"},
			": the image's init exited with status 3, and must keep running to be cloned", `its last words were "hunter2"`,
		},
		{
			failure{reason: `restoring clone-1 failed: phase repair: repair step "hooks" failed: post-restore hook /hooks/a: exit status 1; its standard error ends with "a; b: hunter2" [guest]`},
			": post-restore hook /hooks/a: exit status 1", `its standard error ends with "a; b: hunter2" [guest]`,
		},
		{
			failure{reason: "restoring clone-1 failed: the workload exited with status 4 before it was ready [guest]", console: "hunter2\n"},
			": the workload exited with status 4 before it was ready", `its last words were "hunter2"`,
		},
		{failure{cause: "it never wrote", reason: "it never wrote", console: "hunter2"}, ": it never wrote", `its last words were "hunter2"`},
		{failure{reason: "systemctl: hunter2"}, " failed", "systemctl: hunter2"},
		{failure{reason: `it said "post-restore hook /hunter2"`}, " failed", `it said "post-restore hook /hunter2"`},
	} {
		c.doing = "cloning"
		cause, said := c.explain()
		assert.Equal(t, "cloning"+c.cause, cause)
		assert.Equal(t, []string{c.said}, said)
	}
}

func FuzzNoQuotationReachesACause(f *testing.F) {
	f.Add("post-restore hook /a: exit status 1; it said ", "text")
	f.Add("post-restore hook /a", ": ; ")
	f.Fuzz(func(t *testing.T, before, quoted string) {
		const secret = "hunter2"
		if !strings.Contains(before, secret) {
			cause, _ := failure{reason: before + `"` + quoted + secret + `"`, console: secret + "\n"}.explain()
			assert.NotContains(t, cause, secret)
		}
	})
}
