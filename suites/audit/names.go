package audit

import (
	"cmp"
	"maps"
	"path"
	"slices"
	"strings"

	"github.com/clonecheck/clonecheck/guestagent/probe/auditprobe"
	"github.com/clonecheck/clonecheck/internal/lazy"
	"github.com/clonecheck/clonecheck/internal/scan"
)

// invocationLinks starts the name of a link for each unit of systemd. One row is enough for them.
const invocationLinks = "/run/systemd/units/invocation:"

// indexFiles keys the files of each reading by a name that is the same in every boot: a word in it that is a boot's or a
// clone's own becomes "*". Such a word may be a secret too. Files that then have one name are taken together.
func (s *side) indexFiles() {
	reports := s.reports()
	var named [3]digests
	for i, report := range reports {
		named[i] = digests{}
		for _, file := range report.Files {
			for _, field := range file.Fields {
				named[i][field.Digest] = named[i][field.Digest] || field.Part == scan.InName
			}
		}
	}
	for i, report := range reports {
		// masks has the new last part of each name that changes.
		masks := map[[2]string]string{}
		for _, file := range report.Files {
			name := []byte(file.Name)
			for _, field := range file.Fields {
				if field.Part != scan.InName || field.Line != 1 || field.Column < 1 || field.Length < 1 || field.Column+field.Length-1 > len(name) {
					continue
				}
				// What only the clones have, and both, a hook has written.
				fromHook := !named[0][field.Digest] && named[1][field.Digest] && named[2][field.Digest] && !field.Random
				isWord := field.Class == scan.Vague && file.Name[field.Column-1] > '9'
				if !s.other.fields[field.Digest] && !fromHook && !isWord {
					wipe(name, file.Name, field)
				}
			}
			if string(name) != file.Name {
				masks[[2]string{file.Holder, file.Name}] = wiped().ReplaceAllString(path.Base(string(name)), "*")
			}
		}
		s.files[i] = map[string]auditprobe.File{}
		for _, file := range report.Files {
			parts := strings.Split(file.Name, "/")
			for at := len(parts); at > 0 && len(masks) > 0; at-- {
				// The folders of a process's deleted file are listed as the guest's own.
				prefix := strings.Join(parts[:at], "/")
				if masked := cmp.Or(masks[[2]string{file.Holder, prefix}], masks[[2]string{"", strings.TrimPrefix(prefix, "deleted ")}]); masked != "" {
					parts[at-1] = masked
				}
			}
			// Only a name's first line is masked above.
			name := laterLines().ReplaceAllString(strings.Join(parts, "/"), "\n*")
			if strings.HasPrefix(name, invocationLinks) {
				name = invocationLinks + "*"
			}
			if file.Holder != "" {
				name = file.Holder + ":" + name
			}
			s.files[i][name] = merge(s.files[i][name], file)
		}
	}
}

// wipe zeroes a field in a copy of a name. The probe reports only a word's first place, and a token may come again.
func wipe(masked []byte, name string, field scan.Field) {
	first := field.Column - 1
	for at := first; at < len(name); at++ {
		if at == first || field.Class == scan.Token && strings.HasPrefix(name[at:], name[first:][:field.Length]) {
			clear(masked[at:][:field.Length])
		}
	}
}

var laterLines = lazy.Regexp(`\n[^/]+`)

// wiped matches words that were wiped, with the short ones between them.
var wiped = lazy.Regexp(`\x00+(?:(?:[-_+][[:alnum:]]{0,3})*[-_+]\x00+)*`)

func merge(a, b auditprobe.File) auditprobe.File {
	b.Patterns, b.Keys, b.Fields = append(a.Patterns, b.Patterns...), append(a.Keys, b.Keys...), append(a.Fields, b.Fields...)
	b.Digest, b.Cut, b.Opened = a.Digest+b.Digest, a.Cut || b.Cut, a.Opened || b.Opened
	b.Credentials = append(a.Credentials, b.Credentials...)
	b.Log = b.Log && (a.Log || a.Name == "")
	b.Error = cmp.Or(b.Error, a.Error)
	return b
}

// counterparts returns the fields of a file in the other boot.
func (s *side) counterparts(name string) (fields []scan.Field) {
	for _, files := range s.other.files {
		fields = append(fields, files[name].Fields...)
	}
	return fields
}

func sortedKeys[T any](set map[string]T) []string { return slices.Sorted(maps.Keys(set)) }
