package audit

import (
	"cmp"
	"fmt"
	"time"

	"github.com/clonecheck/clonecheck/guestagent/probe"
	"github.com/clonecheck/clonecheck/guestagent/probe/auditprobe"
	"github.com/clonecheck/clonecheck/internal/scan"
	"github.com/clonecheck/clonecheck/reports"
	"github.com/clonecheck/clonecheck/reports/auditreport"
	"github.com/clonecheck/clonecheck/suites/rig"
)

// These are for hardware. A check waits less for its service, since one may be meant to work only in a clone.
const (
	warmUpRun, warmUpWait = time.Minute, 15 * time.Second
	checkRun, checkWait   = 10 * time.Second, 2 * time.Second
)

// warmUp runs each warm-up and then each check in the source, so that the snapshot has what their requests make.
func (a *auditor) warmUp(source *rig.VM) {
	t := source.T
	for _, command := range a.WarmUps {
		attempt, tries := a.persist(source, command, warmUpRun, warmUpWait)
		if attempt.Error == "" {
			continue
		}
		if attempt.Said != "" {
			a.answer.Result.Said = append(a.answer.Result.Said, reports.Printable("it said: "+attempt.Said))
		}
		if tries > 1 {
			attempt.Error += fmt.Sprintf(", after %d tries in %v; if its service starts later, give --until", tries, t.Patience(warmUpWait).Round(time.Second))
		}
		a.failf(t, "the warm-up `%s` failed: %s", reports.Printable(command), reports.Printable(attempt.Error))
	}
	for _, command := range a.Commands {
		// The source's report names those that failed.
		a.persist(source, command, checkRun, checkWait)
	}
	if len(a.WarmUps)+len(a.Commands) > 0 {
		// A request may start work that outlasts its answer.
		a.awaitIdle(source, 45*time.Second)
	}
}

// persist runs a command until it succeeds. A guest that sleeps is idle, although its service does not listen yet.
func (a *auditor) persist(source *rig.VM, command string, run, wait time.Duration) (attempt auditprobe.Attempt, tries int) {
	t := source.T
	packed, err := probe.Pack(auditprobe.WarmUp{Command: command, Shell: scan.Shell{Dir: a.Dir, Env: a.Env, Patience: t.Patience(run)}})
	t.Try(err)
	deadline := time.Now().Add(t.Patience(wait))
	for pause := 250 * time.Millisecond; ; pause = min(2*pause, 4*time.Second) {
		attempt, tries = ask(source, t.Patience(run+15*time.Second), probe.WarmUp, packed), tries+1
		if attempt.Error == "" || attempt.Hopeless || time.Now().After(deadline) {
			return attempt, tries
		}
		rig.Sleep(t, pause)
	}
}

// judgeWarmUps returns how many work in both repaired clones. One that fails without repair too may work only once.
func (j *judgement) judgeWarmUps() (working int) {
	for i, command := range j.WarmUps {
		failed := cmp.Or(j.repaired.clones[0].WarmUps[i], j.repaired.clones[1].WarmUps[i])
		r := row{Kind: "warm-up", Name: command, Raw: auditreport.NotCompared, Repaired: auditreport.Fails}
		switch {
		case failed.Error == "":
			working++
			continue
		case j.raw.clones[0].WarmUps[i].Error+j.raw.clones[1].WarmUps[i].Error != "":
			r.Raw, r.Repaired, r.Detail = auditreport.Fails, auditreport.Note, "It fails when it runs again, also without repair, so it says nothing of the repair."
		default:
			r.Detail = "it works in clones without repair, but in a repaired one: " + failed.Error
			if failed.Said != "" {
				j.result.Said = append(j.result.Said, reports.Printable(fmt.Sprintf("The warm-up %s said: %s", command, failed.Said)))
			}
		}
		j.add(r)
	}
	return working
}
