package audit

import (
	"cmp"
	"maps"
	"path"
	"slices"
	"strings"

	"github.com/clonecheck/clonecheck/guestagent/probe/auditprobe"
	"github.com/clonecheck/clonecheck/internal/scan"
	"github.com/clonecheck/clonecheck/reports/auditreport"
)

// The kinds of file that only an audit has.
const (
	// foundKind differs from boot to boot.
	foundKind = "instance"
	// sampleKind is a package's key. It is a key once the guest has read it.
	sampleKind = "sample"
)

var fileKinds = []string{scan.IdentityKind, scan.KeyKind, scan.SeedKind, scan.NamedKind, scan.CredentialKind, foundKind}

type subject struct{ kind, pattern string }

// subjects lists the patterns of a reading.
func (p *Plan) subjects() (list []subject) {
	literal := strings.NewReplacer(`\`, `\\`, "*", `\*`, "?", `\?`, "[", `\[`)
	for _, kind := range fileKinds {
		for _, pattern := range scan.Usual[kind] {
			list = append(list, subject{kind, pattern})
		}
	}
	for _, name := range p.Keys {
		list = append(list, subject{scan.KeyKind, literal.Replace(name)})
	}
	for _, name := range p.SampleKeys {
		list = append(list, subject{sampleKind, literal.Replace(name)})
	}
	for _, name := range p.Credentials {
		list = append(list, subject{scan.CredentialKind, literal.Replace(name)})
	}
	for _, pattern := range p.Files {
		list = append(list, subject{scan.NamedKind, pattern})
	}
	return list
}

// compareFile gives the verdict on a file in the two clones, and its reason.
func (s *side) compareFile(name, kind string) comparison {
	a, b := s.files[1][name], s.files[2][name]
	switch {
	case a.Error != "" || b.Error != "":
		return comparison{verdict: auditreport.Fails, reason: cmp.Or(a.Error, b.Error)}
	case slices.ContainsFunc(a.Keys, func(key scan.Digest) bool { return slices.Contains(b.Keys, key) }):
		return comparison{verdict: auditreport.Repeats, reason: "Both clones have the same private key in it."}
	case a.Digest != 0 && a.Digest == b.Digest && scan.IsClusterControl(name):
		return comparison{verdict: auditreport.Repeats, reason: "Both clones have the same system identifier of PostgreSQL in it."}
	case a.Digest != 0 && a.Digest == b.Digest && kind != scan.CredentialKind:
		return comparison{verdict: auditreport.Repeats, reason: "It is the same in both clones."}
	case isEmpty(a) && isEmpty(b):
		return comparison{verdict: auditreport.Absent}
	}
	own := s.own(a.Fields, s.counterparts(name))
	// Hooks run in one boot only, so a constant that a hook writes would look like an instance's own. New keys share the
	// start of their encoding.
	if _, writtenWithoutHooks := s.other.files[1][name]; !writtenWithoutHooks || len(a.Keys) > 0 {
		own = slices.DeleteFunc(own, func(field scan.Field) bool {
			return !s.inherited[field.Digest] || len(a.Keys) > 0 && (field.Class != scan.Token || field.Part == scan.InBinary)
		})
	}
	return compareValues(own, b.Fields)
}

func isEmpty(file auditprobe.File) bool {
	return file.Digest == 0 && len(file.Keys)+len(file.Credentials)+len(file.Fields) == 0 && file.Error == ""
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
		for _, files := range s.files {
			for name, file := range files {
				if isEmpty(file) {
					continue
				}
				isSample := false
				for _, pattern := range file.Patterns {
					matched[pattern] = true
					switch kind := subjects[pattern].kind; {
					case kind == sampleKind:
						isSample = !file.Opened
					case kind != scan.CredentialKind || file.Opened || !scan.IsSample(name):
						propose(name, kind)
					}
				}
				switch {
				case s == j.raw, isSample:
				case len(file.Keys) > 0:
					propose(name, scan.KeyKind)
				case scan.IsClusterControl(name):
					propose(name, scan.IdentityKind)
				case strings.HasPrefix(name, "/run/clonecheck/"):
				case len(file.Patterns) == 0 && !scan.IsSample(name) && len(s.builtIn(name)) > 0:
					// The guest has written it from something of the image's.
					propose(name, scan.CredentialKind)
				case file.Error != "" || len(s.own(file.Fields, s.counterparts(name))) > 0:
					propose(name, foundKind)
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
		if r.Kind != foundKind || r.Repaired != auditreport.Absent && (r.Repaired != auditreport.Differs || r.Raw.IsFinding()) {
			file := j.repaired.files[1][name]
			if r.Kind == scan.CredentialKind {
				// A session's file may be named after its token.
				r.Name = scan.HideIDs(name)
			}
			j.add(r, file.Name, file.Holder)
		}
	}
	j.judgeImageCredentials(kinds)
	for i, s := range j.subjects() {
		if s.kind == scan.NamedKind && !matched[i] {
			j.add(row{Kind: s.kind, Name: s.pattern, Raw: auditreport.Absent, Repaired: auditreport.Unproven, Detail: "it gave nothing to compare in any clone"})
		}
	}
	for _, name := range j.SampleKeys {
		if kinds[name] != "" {
			continue
		}
		j.add(row{
			Kind: scan.KeyKind, Name: name, Raw: auditreport.NotCompared, Repaired: auditreport.Note,
			Detail: "It has a private key, but a package installed it among its tests or manuals, and nothing has read it.",
		})
	}
}

func (j *judgement) fileRow(name, kind string) row {
	r := row{Kind: kind, Name: name, Recipe: scan.FileRecipe(name, kind)}
	found := j.repaired.compareFile(name, kind)
	r.Raw, r.Repaired, r.Detail = j.raw.compareFile(name, kind).verdict, found.verdict, found.reason
	if holder := j.repaired.files[1][name].Holder; holder != "" {
		r.CommandLines = j.commandLines(holder)
	}
	if kind != scan.IdentityKind && kind != scan.SeedKind {
		j.suspectCredential(&r, name)
	}
	if found.unsure && !j.repaired.files[1][name].Log && !isSystemdFile(name) && !isLeaseFile(name) && !strings.HasPrefix(name, "/run/udev/data/") {
		j.unsure = append(j.unsure, name)
	}
	source, files := j.repaired.files[0][name], j.repaired.files[1:]
	isGone := func(clone map[string]auditprobe.File) bool {
		return isEmpty(clone[name]) || len(clone[name].Keys) == 0 && len(source.Keys) > 0
	}
	switch {
	case r.Repaired == auditreport.Fails:
	case kind == scan.KeyKind && !isEmpty(source) && slices.ContainsFunc(files, isGone):
		r.Repaired, r.Detail = auditreport.Missing, "The source had this key, and a repaired clone has none in its place."
		r.Recipe = "Have the hook that deletes it make a new one. If clones need no such key, leave it out of the image."
	case kind != foundKind || !r.Repaired.IsFinding():
	case files[0][name].Log:
		r.Repaired, r.Detail = auditreport.Note, "It is a log, and has IDs from before the snapshot."
	case strings.HasPrefix(name, "/tmp/hsperfdata_"):
		r.Repaired, r.Detail = auditreport.Note, "It has a JVM's counters."
	case isLeaseFile(name):
		r.Repaired, r.Detail = auditreport.Note, "It has a record of the source's DHCP lease."
	case isSystemdFile(name):
		r.Repaired, r.Detail = auditreport.Note, "It has systemd's IDs of what ran before the snapshot."
	}
	return r
}

// isSystemdFile knows systemd's state, and the folders that it makes for PrivateTmp=, but not what is in those.
func isSystemdFile(name string) bool {
	return strings.HasPrefix(name, "/run/systemd/") || strings.HasPrefix(path.Base(name), "systemd-private-") && path.Base(path.Dir(name)) == "tmp"
}
