// Package audit is `clonecheck audit`: what repeats in clones of the user's own guest.
package audit

import (
	"context"
	"fmt"
	"path"
	"slices"
	"strings"
	"time"

	"github.com/clonecheck/clonecheck/guestagent/probe"
	"github.com/clonecheck/clonecheck/guestagent/workload"
	"github.com/clonecheck/clonecheck/harness"
	"github.com/clonecheck/clonecheck/harness/adapter"
	"github.com/clonecheck/clonecheck/suites/commands/internal/clones"
	"github.com/clonecheck/clonecheck/suites/rig"
)

// Plan is what the user asks of an audit.
type Plan struct {
	// The snapshots are taken Delay after the console has shown Until. Each clone is read after Settle.
	Until         string
	Delay, Settle time.Duration
	// Files are patterns, on top of the usual ones.
	Files, Commands []string
	// Allowed lists the files, patterns and commands that may repeat.
	Allowed []string
}

// maxWait keeps the waits of an audit well within the time of a case.
const maxWait = 20 * time.Second

// Validate names the flag that is wrong.
func (p Plan) Validate() error {
	if min(p.Delay, p.Settle) < 0 || max(p.Delay, p.Settle) > maxWait {
		return fmt.Errorf("--for and --settle take 0s to %v; for a slow start, use --until", maxWait)
	}
	for _, pattern := range p.Files {
		if _, err := path.Match(pattern, ""); err != nil || !path.IsAbs(pattern) {
			return fmt.Errorf("--file %q is not an absolute path or pattern", pattern)
		}
	}
	return nil
}

// subject is one sort of thing that should be each clone's own.
type subject struct {
	kind string
	// from is patterns or commands.
	from []string
	// named says that the user asked for each, so that finding nothing is a mistake.
	named bool
}

const commandKind = "command"

var usual = []subject{
	{kind: "identity", from: []string{
		"/proc/sys/kernel/hostname", "/proc/sys/kernel/random/boot_id", "/etc/hostname", "/etc/machine-id",
		"/var/lib/dbus/machine-id", "/etc/hostid", "/etc/iscsi/initiatorname.iscsi", "/etc/nvme/hostnqn",
		"/etc/nvme/hostid", "/var/lib/cloud/data/instance-id",
	}},
	{kind: "key", from: []string{
		"/etc/ssh/ssh_host_*_key", "/etc/dropbear/*_host_key", "/etc/ssl/private", "/etc/pki/tls/private",
		"/etc/wireguard/*key", "/etc/krb5.keytab", "/var/lib/systemd/credential.secret",
	}},
	{kind: "seed", from: []string{
		"/proc/sys/kernel/random/uuid", workload.SeedFile, "/var/lib/systemd/random-seed",
		"/var/lib/urandom/random-seed", "/var/lib/random-seed", "/var/lib/seedrng", "/root/.rnd",
	}},
}

// pair is the samples of two clones of one snapshot.
type pair [2][]probe.Sample

// verdict compares one file or command, and returns a reason if either clone could not read it.
func (p pair) verdict(name string, isCommand bool) (verdict, trouble string) {
	var found [2]probe.Sample
	for i, samples := range p {
		if index := slices.IndexFunc(samples, func(s probe.Sample) bool { return s.Name == name }); index >= 0 {
			found[i] = samples[index]
		}
		if found[i].Error != "" {
			return "fails", found[i].Error
		}
		// A file may be removed to good effect, but silence tells nothing about a command.
		if isCommand && found[i].Digest == "" {
			return clones.Absent, "it wrote nothing"
		}
	}
	return clones.Compare(found[0].Digest, found[1].Digest), ""
}

// Run clones the user's guest twice without repair and twice with it.
func Run(ctx context.Context, session *harness.Session, plan Plan, _ func(string)) (Result, error) {
	return harness.Perform(ctx, session, clones.Needs, plan.audit)
}

func (p Plan) audit(t *harness.T) Result {
	survey := probe.SurveyPlan{Commands: p.Commands, Patience: t.Patience(10 * time.Second)}
	subjects := append(slices.Clone(usual), subject{"file", p.Files, true})
	for _, s := range subjects {
		survey.Patterns = append(survey.Patterns, s.from...)
	}
	subjects = append(subjects, subject{commandKind, p.Commands, true})

	unprepared, prepared := clones.CaptureBoth(t, func() *rig.VM { return p.boot(t) })
	read := func(clone *rig.VM, _ *rig.Snapshot) []probe.Sample {
		rig.Sleep(t, p.Settle)
		samples, err := rig.TryAskFor(clone, time.Duration(2+len(p.Commands))*survey.Patience, probe.Survey, survey)
		if err != nil {
			t.Brokenf("reading %s: %v; its console ends with %q", clone.Name, err, consoleEnd(clone))
		}
		return samples
	}
	return p.judge(subjects, clones.ReadTwo(unprepared, read), clones.ReadTwo(prepared, read))
}

func (p Plan) boot(t *harness.T) *rig.VM {
	source := rig.Boot(t, rig.Guest{VPs: 1})
	stopped := func() bool { return source.Status().State == adapter.Stopped }
	if !rig.Eventually(t, t.Patience(time.Minute), func() bool { return strings.Contains(source.Console(), p.Until) || stopped() }) {
		t.Brokenf("the workload never wrote %q; its console ends with %q", p.Until, consoleEnd(source))
	}
	if rig.Eventually(t, p.Delay, stopped) {
		t.Brokenf("the guest stopped before its snapshot; its console ends with %q", consoleEnd(source))
	}
	return source
}

func consoleEnd(vm *rig.VM) string {
	console := vm.Console()
	return console[max(0, len(console)-400):]
}
