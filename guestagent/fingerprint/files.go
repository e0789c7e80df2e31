package fingerprint

import (
	"bytes"
	"cmp"
	"crypto/sha256"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/clonecheck/clonecheck/internal/lazy"
	"github.com/clonecheck/clonecheck/internal/scan"
)

// placeholders are what a VM has in place of an identity. See machine-id(5), iscsid(8) and cloud-init's data sources.
var placeholders = []string{
	"", "uninitialized", "(none)", "localhost", "localhost.localdomain", "GenerateName=yes", "iid-datasource-none", "nocloud",
}

var (
	usualHostKey = lazy.Regexp(`^/etc/(ssh/ssh_host_(rsa|dsa|ecdsa|ed25519)_key|dropbear/dropbear_(rsa|dss|ecdsa|ed25519)_host_key)$`)
	pemBlock     = lazy.Regexp(`(?s)-----BEGIN .*?-----END [A-Z0-9 ]+-----`)
)

func (t *taker) readFiles() {
	for _, kind := range Kinds {
		for _, pattern := range scan.Usual[kind] {
			if pattern == KernelDraws {
				continue
			}
			if _, err := t.readPattern(kind, pattern, pattern); err != nil {
				t.fail(t.add(kind, pattern), err)
			}
		}
	}
	for i, pattern := range t.Files {
		label := fmt.Sprint("file ", i+1)
		if found, err := t.readPattern(scan.NamedKind, pattern, label); err != nil {
			t.fail(t.addSealed(scan.NamedKind, label, pattern), err)
		} else if !found {
			t.addSealed(scan.NamedKind, label, pattern).Problem = Unmatched
		}
	}
	t.searchKeys()
}

// readPattern says whether it found anything to compare.
func (t *taker) readPattern(kind, pattern, label string) (found bool, _ error) {
	err := t.glob("/", strings.Split(pattern, "/"), func(name string) error {
		content, whole, err := t.readWhole(name)
		if err != nil {
			return present(err)
		}
		if essence, ok := scan.Essence(name, content); ok {
			whole = essence
		} else if kind == scan.IdentityKind {
			if whole = bytes.TrimSpace(content); slices.Contains(placeholders, string(whole)) {
				return nil
			}
			t.noteIdentity(whole)
		}
		if len(content) == 0 {
			return nil
		}
		// Two clones may have one value under two names, such as each one's host name. So the scope is the pattern.
		scope, keys := "file "+pattern, scan.Keys(content)
		part := Item{Values: []Digest{t.key.digest(scope, whole)}, Keys: t.keyDigests(keys)}
		if kind == scan.NamedKind {
			part.Tokens, part.Cut = t.fileTokens(scope, content, keys)
		}
		found = true
		return t.addFile(kind, name, label, part)
	})
	return found, err
}

// readWhole returns the start of a file, and a hash of all of it.
func (t *taker) readWhole(name string) (content, sum []byte, _ error) {
	file, err := t.open(name, 0)
	if err != nil {
		return nil, nil, err
	}
	defer file.Close()
	hash, reader := sha256.New(), untilDeadline{t, file}
	if content, err = io.ReadAll(io.TeeReader(io.LimitReader(reader, scan.MaxKeyFile), hash)); err == nil {
		_, err = io.Copy(hash, reader)
	}
	return content, hash.Sum(nil), err
}

func (t *taker) keyDigests(keys [][]byte) (digests []Digest) {
	for _, key := range keys {
		digests = append(digests, t.key.digest("private key", key))
	}
	return digests
}

// fileTokens finds a secret that stands beside a host name or a time. It leaves out keys and certificates, whose encodings start alike.
func (t *taker) fileTokens(scope string, content []byte, keys [][]byte) (tokens []Digest, cut bool) {
	const mostTokens = 1024
	if len(keys) > 0 && bytes.Equal(keys[0], content) {
		return nil, false
	}
	for _, field := range t.scanner.Fields(pemBlock().ReplaceAll(content[:min(len(content), MaxSearched)], nil), scan.ForOutput, "") {
		if field.Class == scan.Token && !field.Plain && !t.identity[field.Digest] {
			if len(tokens) == mostTokens {
				return tokens, true
			}
			tokens = append(tokens, t.scoped(scope, field.Digest))
		}
	}
	return tokens, len(content) > MaxSearched
}

// addFile adds digests to a file's item. The first kind that a file is found as stays its kind.
func (t *taker) addFile(kind, name, label string, part Item) error {
	item := t.files[name]
	if t.budget -= len(slices.Concat(part.Lists()...)); t.budget < 0 || item == nil && len(t.files) == MaxFiles {
		return errOverflow
	}
	if item == nil && (name == label || usualHostKey().MatchString(name)) {
		item = t.add(kind, name)
	}
	if item == nil {
		// Several files share a label.
		item = t.addSealed(kind, label, name)
		item.Name += fmt.Sprintf(" #%x", item.Sealed[:4])
	}
	t.files[name], item.Cut = item, cmp.Or(item.Cut, part.Cut)
	item.Values, item.Keys, item.Tokens = append(item.Values, part.Values...), append(item.Keys, part.Keys...), append(item.Tokens, part.Tokens...)
	return nil
}
