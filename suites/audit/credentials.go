package audit

import (
	"fmt"
	"slices"
	"strings"

	"github.com/clonecheck/clonecheck/guestagent/probe/auditprobe"
	"github.com/clonecheck/clonecheck/internal/scan"
	"github.com/clonecheck/clonecheck/reports/auditreport"
)

func hasCredential(file auditprobe.File, digest scan.Digest) bool {
	return slices.ContainsFunc(file.Credentials, func(c auditprobe.Credential) bool { return c.Digest == digest })
}

// builtIn returns the credentials of a file that both boots have before their snapshots.
func (s *side) builtIn(name string) []auditprobe.Credential {
	return slices.DeleteFunc(slices.Clone(s.files[0][name].Credentials), func(c auditprobe.Credential) bool {
		return !hasCredential(s.other.files[0][name], c.Digest)
	})
}

func (s *side) sharesCredential(name string) bool {
	return slices.ContainsFunc(s.files[1][name].Credentials, func(c auditprobe.Credential) bool { return hasCredential(s.files[2][name], c.Digest) })
}

// keptCredential says how both clones still have a credential that a file had built in. It is empty if they have none.
// Holders names the processes that have it, if the file no longer does.
func (s *side) keptCredential(name string) (reason string, holders []string) {
	builtIn := s.builtIn(name)
	// A hook may also have put one constant in the place of another.
	for _, c := range s.files[1][name].Credentials {
		if len(builtIn) > 0 && hasCredential(s.files[2][name], c.Digest) {
			return describeCredential(c.Line, c.Clue) + " It comes with the image, and is the same in both clones.", nil
		}
	}
	for _, c := range builtIn {
		var names [2][]string
		for i, clone := range s.clones {
			for _, process := range clone.Processes {
				if slices.Contains(process.Credentials, c.Digest) {
					names[i] = append(names[i], process.Name)
				}
			}
		}
		if names[0] != nil && names[1] != nil {
			holders = slices.Compact(slices.Sorted(slices.Values(names[0])))
			return fmt.Sprintf("The file no longer has the image's credential, but the memory of %s does, in both clones.", strings.Join(holders, ", ")), holders
		}
	}
	return "", nil
}

func describeCredential(line int, clue scan.Clue) string {
	if line == 0 {
		return fmt.Sprintf("It is random bytes, %s.", clue)
	}
	return fmt.Sprintf("Line %d has a random-looking value %s.", line, clue)
}

// suspectCredential makes a finding of a file's row if clones share a credential of the file.
func (j *judgement) suspectCredential(r *row, name string) {
	if reason, _ := j.raw.keptCredential(name); reason != "" && !r.Raw.IsFinding() {
		r.Raw = auditreport.Suspect
	}
	if j.repaired.sharesCredential(name) {
		// It may have been issued at this boot.
		r.Harm = auditreport.Secret
	}
	if reason, holders := j.repaired.keptCredential(name); reason != "" && !r.Repaired.IsFinding() && r.Repaired != auditreport.Fails {
		r.Repaired, r.Detail, r.Harm = auditreport.Suspect, reason, auditreport.Secret
		r.Recipe, r.CommandLines = scan.FileRecipe(name, scan.CredentialKind), j.commandLines(holders...)
		if holders != nil {
			r.Recipe = "Have the process read the file again and free the old value, or restart it."
		}
	}
}

// judgeImageCredentials reports those that no reading has: in the image's environment, in samples, and beyond the limit.
func (j *judgement) judgeImageCredentials(kinds map[string]string) {
	suspect := func(name, detail, recipe string, names ...string) {
		j.add(row{Kind: scan.CredentialKind, Name: name, Raw: auditreport.NotCompared, Repaired: auditreport.Suspect, Detail: detail, Recipe: recipe}, names...)
	}
	for _, variable := range j.Env {
		if found := scan.Credentials("", false, []byte(variable)); found != nil {
			name, _, _ := strings.Cut(variable, "=")
			suspect("$"+scan.HideIDs(name), fmt.Sprintf("The image sets this variable to a random-looking value %s.", found[0].Clue),
				"Leave it out of the image, and hand each clone its own in a file. If all clones are meant to share it, give --allow.")
		}
	}
	var samples []string
	for i, name := range slices.Concat(j.Credentials, j.UnreadCredentials) {
		switch {
		case kinds[name] != "":
		case scan.IsSample(name):
			samples = append(samples, scan.HideIDs(name))
		case i >= len(j.Credentials):
			suspect(scan.HideIDs(name), fmt.Sprintf("It seems to have a credential. Over %d files do, so it was not read in the clones.", maxKeys),
				scan.FileRecipe(name, scan.CredentialKind), name)
		}
	}
	if samples != nil {
		const shown = 20
		names := strings.Join(samples[:min(len(samples), shown)], ", ")
		if len(samples) > shown {
			names += fmt.Sprintf(", and %d more", len(samples)-shown)
		}
		j.add(row{
			Kind: scan.CredentialKind, Name: "samples", Raw: auditreport.NotCompared, Repaired: auditreport.Note,
			Detail: "These tests, examples and manuals seem to have credentials, but nothing was seen to read them: " + names + ".",
		})
	}
}
