package auditprobe

import (
	"bytes"
	"io/fs"
	"slices"

	"github.com/clonecheck/clonecheck/internal/scan"
)

// Credential is a scan.Credential without its value.
type Credential struct {
	Digest scan.Digest
	Line   int
	Clue   scan.Clue
}

// maxSought bounds the source's credentials that are looked for in the memory of a clone's processes.
const maxSought = 4096

// credentials reads those of a file. Named says that a pattern led to it.
func (r *reader) credentials(name string, info fs.FileInfo, content []byte, named bool) (found []Credential) {
	if !named && (scan.MayBeOwned(name) || logName().MatchString(name)) {
		return nil
	}
	all := scan.Credentials(name, scan.IsPrivate(uint32(info.Mode())), content)
	if all == nil && named {
		// The guest may have changed the mode by which the host suspected it.
		all = scan.Credentials(name, true, content)
	}
	for _, credential := range all {
		digest := r.Digest(credential.Value)
		found = append(found, Credential{digest, credential.Line, credential.Clue})
		if named && len(r.secrets) < maxSought {
			// A new token may start as the old one does.
			r.secrets[digest] = bytes.Clone(credential.Value[max(0, len(credential.Value)-24):])
		}
	}
	return found
}

// seekCredentials returns a function that, after the search, says which of the source's the process still has.
func (s *scanner) seekCredentials() func() []scan.Digest {
	values := map[scan.Digest]*value{}
	for digest, secret := range s.sought {
		values[digest] = &value{content: secret, inUse: bytes.Contains(s.known, secret), builtIn: true}
		s.seek(values[digest], "")
	}
	return func() (held []scan.Digest) {
		for digest, v := range values {
			if v.inUse {
				held = append(held, digest)
			}
		}
		slices.Sort(held)
		return held
	}
}
