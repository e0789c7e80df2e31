package demo

import (
	"fmt"
	"path"
	"slices"
	"strings"
	"time"

	"github.com/clonecheck/clonecheck/guestagent/probe"
	"github.com/clonecheck/clonecheck/guestagent/workload"
	"github.com/clonecheck/clonecheck/harness"
	"github.com/clonecheck/clonecheck/harness/adapter"
	"github.com/clonecheck/clonecheck/suites/rig"
)

// Plan is what the user asks of an audit.
type Plan struct {
	MemoryMiB int
	// The snapshots are taken Delay after the console has shown Until. Each clone is read after Settle.
	Until         string
	Delay, Settle time.Duration
	// Files are patterns, on top of the usual ones.
	Files, Commands []string
	// Allowed lists the files, patterns and commands that may repeat.
	Allowed []string
}

// Save writes the plan where the audit of a guest looks for it, and returns the file.
func (p Plan) Save(guest harness.Guest) (string, error) { return rig.SavePlan(guest, p) }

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
			return absent, "it wrote nothing"
		}
	}
	return compare(found[0].Digest, found[1].Digest), ""
}

func audit(t *harness.T) {
	plan := rig.LoadPlan[Plan](t)
	survey := probe.SurveyPlan{Commands: plan.Commands, Patience: t.Patience(10 * time.Second)}
	subjects := append(slices.Clone(usual), subject{"file", plan.Files, true})
	for _, s := range subjects {
		survey.Patterns = append(survey.Patterns, s.from...)
	}
	subjects = append(subjects, subject{commandKind, plan.Commands, true})

	unprepared, prepared := captureBoth(t, func() *rig.VM { return plan.boot(t) })
	read := func(clone *rig.VM, _ *rig.Snapshot) []probe.Sample {
		rig.Sleep(t, plan.Settle)
		samples, err := rig.TryAskFor(clone, time.Duration(2+len(plan.Commands))*survey.Patience, probe.Survey, survey)
		if err != nil {
			t.Brokenf("reading %s: %v; its console ends with %q", clone.Name, err, consoleEnd(clone))
		}
		return samples
	}
	plan.judge(t, subjects, readTwo(unprepared, read), readTwo(prepared, read))
}

func (p Plan) boot(t *harness.T) *rig.VM {
	source := rig.Boot(t, rig.Guest{VPs: 1, MemoryMiB: p.MemoryMiB})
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

func (p Plan) judge(t *harness.T, subjects []subject, raw, repaired pair) {
	table := newTable("no repair", "repaired", "kind", "")
	samples := slices.Concat(raw[0], raw[1], repaired[0], repaired[1])
	listed := map[string]bool{}
	var troubles []string
	for _, s := range subjects {
		for _, from := range s.from {
			found := false
			for _, sample := range samples {
				if sample.From != from || sample.Digest == "" && sample.Error == "" {
					continue
				}
				if found = true; listed[sample.Name] {
					continue
				}
				listed[sample.Name] = true
				before, _ := raw.verdict(sample.Name, s.kind == commandKind)
				after, trouble := repaired.verdict(sample.Name, s.kind == commandKind)
				if trouble != "" {
					troubles = append(troubles, fmt.Sprintf("%s: %s", sample.Name, trouble))
				}
				if after == repeats && p.allows(sample.Name) {
					after = "allowed"
				}
				t.Check(sample.Name, after != repeats, "two values", after)
				table.add(before, after, s.kind, sample.Name)
			}
			if s.named && !found {
				table.add(absent, absent, s.kind, from)
				troubles = append(troubles, fmt.Sprintf("%s: it gave nothing to compare in any clone", from))
			}
		}
	}
	table.note(t)
	if len(troubles) > 0 {
		// A failed check decides the outcome, and would hide this reason.
		for _, trouble := range troubles {
			t.Notef("Not audited: %s", trouble)
		}
		t.Brokenf("the audit is incomplete; correct the files and commands that were not audited")
	}
}

func (p Plan) allows(name string) bool {
	return slices.ContainsFunc(p.Allowed, func(pattern string) bool {
		matched, _ := path.Match(pattern, name) // A command need not be a valid pattern.
		return matched || pattern == name
	})
}
