package audit

import (
	"fmt"
	"path"
	"slices"
	"strings"

	"github.com/clonecheck/clonecheck/guestagent/probe/auditprobe"
	"github.com/clonecheck/clonecheck/reports/auditreport"
)

var (
	// questions answer with their exit status.
	questions = strings.Fields("[ test false grep egrep fgrep cmp diff expr which pgrep pkill pidof kill id getent mountpoint sleep timeout")
	// utilities are no daemons, wherever they run. Many fail for want of a network or a disk.
	utilities = strings.Fields("cat ls stat rm mkdir chown chmod cp mv ln find head tail tr od sed awk readlink curl wget nc ping " +
		"pg_isready redis-cli mysqladmin ip sysctl modprobe mount umount swapon hwclock hostname systemctl")
)

// judgeDeaths reports what failed before the snapshot, since the audit has not seen what that would keep.
func (j *judgement) judgeDeaths() {
	var listed []string
	daemons := map[string]auditprobe.Death{}
	for _, death := range slices.Concat(j.repaired.clones[0].Deaths, j.raw.clones[0].Deaths) {
		switch {
		case slices.Contains(questions, death.Name):
		case death.Detached && !death.Stopped && !slices.Contains(utilities, death.Name) && !isSystemd(death.Program) && path.Base(death.Program) != "kmod":
			daemons[death.Name] = death
		default:
			listed = append(listed, death.Name+" "+death.How)
		}
	}
	for _, name := range sortedKeys(daemons) {
		r := row{Kind: "process", Name: name + ":died", Raw: auditreport.NotCompared, Repaired: auditreport.Fails}
		r.CommandLines = []string{daemons[name].Command}
		r.Detail = fmt.Sprintf("it %s before the snapshot, so what it would keep was not seen; the console's log may say why", daemons[name].How)
		if j.allows(name) || j.allows(r.Name) {
			r.Repaired = auditreport.Allowed
		}
		j.add(r)
	}
	j.result.List("what these would have done, had they not failed before the snapshot", listed)
}
