package audit

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/clonecheck/clonecheck/guestagent/probe/inspect"
	"github.com/clonecheck/clonecheck/guestagent/workload"
	"github.com/clonecheck/clonecheck/reports/auditreport"
)

// The kinds of file, in the order of a report.
const (
	identityKind = "identity"
	keyKind      = "key"
	seedKind     = "seed"
	// namedKind is what the user asked for, so that finding nothing is a mistake.
	namedKind = "file"
	// foundKind differs from boot to boot.
	foundKind = "instance"
)

var fileKinds = []string{identityKind, keyKind, seedKind, namedKind, foundKind}

// usual has the files that should be each clone's own, even if the image has them built in.
var usual = map[string][]string{
	identityKind: {
		"/proc/sys/kernel/hostname", "/proc/sys/kernel/random/boot_id", "/etc/hostname", "/etc/machine-id",
		"/var/lib/dbus/machine-id", "/etc/hostid", "/etc/iscsi/initiatorname.iscsi", "/etc/nvme/hostnqn",
		"/etc/nvme/hostid", "/var/lib/cloud/data/instance-id",
	},
	keyKind: {
		"/etc/ssh/ssh_host_*_key", "/etc/dropbear/*_host_key", "/etc/ssl/private", "/etc/pki/tls/private",
		"/etc/wireguard/*key", "/etc/krb5.keytab",
	},
	seedKind: {
		"/proc/sys/kernel/random/uuid", workload.SeedFile, "/var/lib/systemd/random-seed", "/var/lib/systemd/credential.secret",
		"/var/lib/urandom/random-seed", "/var/lib/random-seed", "/var/lib/seedrng", "/root/.rnd",
	},
}

type subject struct{ kind, pattern string }

// subjects lists the patterns of a survey.
func (p *Plan) subjects() (list []subject) {
	literal := strings.NewReplacer(`\`, `\\`, "*", `\*`, "?", `\?`, "[", `\[`)
	for _, kind := range fileKinds {
		for _, pattern := range usual[kind] {
			list = append(list, subject{kind, pattern})
		}
	}
	for _, name := range p.Keys {
		list = append(list, subject{keyKind, literal.Replace(name)})
	}
	for _, pattern := range p.Files {
		list = append(list, subject{namedKind, pattern})
	}
	return list
}

// compareFile gives the verdict on a file in the two clones, and its reason.
func (s *side) compareFile(name string) (verdict, string) {
	a, b := s.files[1][name], s.files[2][name]
	switch {
	case a.Error != "" || b.Error != "":
		return auditreport.Fails, cmp.Or(a.Error, b.Error)
	case slices.ContainsFunc(a.Keys, func(key inspect.Digest) bool { return slices.Contains(b.Keys, key) }):
		return auditreport.Repeats, "Both clones have the same private key in it."
	case a.Digest != 0 && a.Digest == b.Digest:
		return auditreport.Repeats, "It is the same in both clones."
	case isEmpty(a) && isEmpty(b):
		return auditreport.Absent, ""
	case len(a.Keys) > 0:
		// New keys share the start of their encoding.
		return auditreport.Differs, ""
	}
	own, _ := s.shared(a.Fields, b.Fields)
	// Hooks run in one boot only, so a constant that a hook writes would look like an instance's own.
	if _, writtenWithoutHooks := s.other.files[1][name]; !writtenWithoutHooks {
		inherited := digestsOf(s.files[0][name].Fields)
		own = slices.DeleteFunc(own, func(field inspect.Field) bool { return !inherited[field.Digest] })
	}
	if len(own) > 0 {
		return auditreport.Repeats, place(own[0]) + " differs between two boots, and is the same in both clones."
	}
	return auditreport.Differs, ""
}

func isEmpty(file inspect.File) bool {
	return file.Digest == 0 && len(file.Keys)+len(file.Fields) == 0 && file.Error == ""
}

// classifyFiles gives each file that is worth a row its kind, and says which patterns led to one.
func (j *judgement) classifyFiles() (kinds map[string]string, matched map[int]bool) {
	kinds, matched = map[string]string{}, map[int]bool{}
	subjects := j.subjects()
	propose := func(name, kind string) {
		if known, ok := kinds[name]; !ok || slices.Index(fileKinds, kind) < slices.Index(fileKinds, known) {
			kinds[name] = kind
		}
	}
	for _, s := range []*side{j.raw, j.repaired} {
		for _, report := range s.reports() {
			for _, file := range report.Files {
				if isEmpty(file) {
					continue
				}
				for _, pattern := range file.Patterns {
					matched[pattern] = true
					propose(file.Name, subjects[pattern].kind)
				}
				isOwn := func(field inspect.Field) bool { return !s.other.fields[field.Digest] }
				switch {
				case s == j.raw:
				case len(file.Keys) > 0:
					propose(file.Name, keyKind)
				case strings.HasPrefix(file.Name, "/run/clonecheck/"):
				case file.Error != "" || slices.ContainsFunc(file.Fields, isOwn):
					propose(file.Name, foundKind)
				}
			}
		}
	}
	return kinds, matched
}

func (j *judgement) judgeFiles() {
	kinds, matched := j.classifyFiles()
	for _, name := range slices.SortedFunc(maps.Keys(kinds), func(a, b string) int {
		return cmp.Or(slices.Index(fileKinds, kinds[a])-slices.Index(fileKinds, kinds[b]), strings.Compare(a, b))
	}) {
		r := j.fileRow(name, kinds[name])
		// What a clone has made for itself, or has dropped, needs no row.
		if r.Kind != foundKind || r.Repaired != auditreport.Absent && (r.Repaired != auditreport.Differs || r.Raw != auditreport.Absent) {
			j.add(r)
		}
	}
	for i, s := range j.subjects() {
		if s.kind == namedKind && !matched[i] {
			j.add(row{Kind: s.kind, Name: s.pattern, Raw: auditreport.Absent, Repaired: auditreport.Unproven, Detail: "it gave nothing to compare in any clone"})
		}
	}
	for _, name := range j.SampleKeys {
		j.add(row{
			Kind: keyKind, Name: name, Raw: auditreport.NotCompared, Repaired: auditreport.Note,
			Detail: "It has a private key, but lies among a package's tests or manuals.",
		})
	}
}

func (j *judgement) fileRow(name, kind string) row {
	r := row{Kind: kind, Name: name, Recipe: fileRecipe(name, kind)}
	r.Raw, _ = j.raw.compareFile(name)
	r.Repaired, r.Detail = j.repaired.compareFile(name)
	source, files := j.repaired.files[0][name], j.repaired.files[1:]
	isGone := func(clone map[string]inspect.File) bool {
		return isEmpty(clone[name]) || len(clone[name].Keys) == 0 && len(source.Keys) > 0
	}
	switch {
	case r.Repaired == auditreport.Fails:
	case kind == keyKind && !isEmpty(source) && slices.ContainsFunc(files, isGone):
		r.Repaired, r.Detail = auditreport.Missing, "The source had this key, and a repaired clone has none in its place."
		r.Recipe = "Have the hook that deletes it make a new one. If clones need no such key, leave it out of the image."
	case kind != foundKind || r.Repaired != auditreport.Repeats:
	case files[0][name].Log:
		r.Repaired, r.Detail = auditreport.Note, "It is a log, and has IDs from before the snapshot."
	case strings.HasPrefix(name, "/tmp/hsperfdata_"):
		r.Repaired, r.Detail = auditreport.Note, "It has a JVM's counters."
	case strings.HasPrefix(name, "/run/systemd/"):
		r.Repaired, r.Detail = auditreport.Note, "It has systemd's IDs of what ran before the snapshot."
	}
	return r
}

func fileRecipe(name, kind string) string {
	const hook = "In a post-restore hook, "
	switch {
	case strings.HasPrefix(name, "/etc/ssh/ssh_host_"):
		return hook + "run `rm -f /etc/ssh/ssh_host_*; ssh-keygen -A`, and send sshd SIGHUP."
	case name == "/var/lib/dbus/machine-id":
		return fmt.Sprintf("Make %s a link to /etc/machine-id.", name)
	case kind == keyKind:
		return hook + "make a new key, and have its user load it. If all clones are meant to share it, give --allow."
	case kind == seedKind:
		return hook + "delete it, or fill it from /dev/urandom."
	}
	return hook + "write a new value, and have its user read it. If all clones may share it, give --allow."
}
