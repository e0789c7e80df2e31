package scan

import (
	"bytes"
	"path"
	"slices"
	"strings"

	"github.com/clonecheck/clonecheck/internal/lazy"
	"github.com/clonecheck/clonecheck/internal/textfile"
)

const (
	// MaxCredentialFile is the size of the largest file that is searched for credentials.
	MaxCredentialFile = 1 << 20
	// maxCredentials bounds those of one file.
	maxCredentials = 256
	// A value with no label is suspected only in a file of at most this size.
	maxBareFile = 16 << 10
)

// Clue says why a value is taken for a credential. It is worded to follow "a random-looking value".
type Clue string

// The clues, strongest first.
const (
	ByForm  Clue = "in the form of a known service's tokens"
	ByURL   Clue = "as the password in a URL"
	ByLabel Clue = "that is labelled as a secret"
	ByName  Clue = "in a file that is named for secrets"
	ByMode  Clue = "in a file that not everyone may read"
)

// Credential is a value that looks random, and is used as a secret is.
type Credential struct {
	Value []byte
	// Line counts from 1, and is zero in binary data.
	Line int
	Clue Clue
}

// Credentials returns those of a file. Private says that not everyone may read it.
func Credentials(name string, private bool, content []byte) []Credential {
	if len(content) > MaxCredentialFile {
		return nil
	}
	bare := bareClue(name, private, len(content))
	if bytes.HasPrefix(content, []byte("\xff\xfe")) || bytes.HasPrefix(content, []byte("\xfe\xff")) || bytes.HasPrefix(content, []byte("\xef\xbb\xbf")) {
		if text, err := textfile.Read(bytes.NewReader(content), MaxCredentialFile); err == nil {
			content = []byte(text)
		}
	}
	if bare != "" && isRandomKey(content) && !isText(content) {
		return []Credential{{Value: content, Clue: bare}}
	}
	if !isText(content[:min(len(content), 1024)]) {
		return nil
	}
	f := finder{text: content, lower: lowerASCII(content)}
	f.forms()
	f.urls()
	f.labelled()
	if bare != "" {
		f.bare(bare)
	}
	slices.SortStableFunc(f.found, func(a, b Credential) int { return a.Line - b.Line })
	return f.found
}

// IsPrivate says whether a file's mode keeps some users from reading it.
func IsPrivate(mode uint32) bool { return mode&0o004 == 0 }

// finder searches one text.
type finder struct {
	text, lower []byte
	found       []Credential
}

// lowerASCII keeps each byte in its place.
func lowerASCII(text []byte) []byte {
	lower := bytes.Clone(text)
	for i, c := range lower {
		if isUpper(c) {
			lower[i] = c | 0x20
		}
	}
	return lower
}

func (f *finder) add(from, to int, clue Clue) {
	value := f.text[from:to]
	if len(f.found) < maxCredentials && !slices.ContainsFunc(f.found, func(known Credential) bool {
		return bytes.Contains(known.Value, value) || bytes.Contains(value, known.Value)
	}) {
		f.found = append(f.found, Credential{value, 1 + bytes.Count(f.text[:from], []byte("\n")), clue})
	}
}

// eachPlace visits the offset of each occurrence of a word.
func eachPlace(text []byte, word string, visit func(at int)) {
	for at := 0; ; at += len(word) {
		next := bytes.Index(text[at:], []byte(word))
		if next < 0 {
			return
		}
		at += next
		visit(at)
	}
}

// longestValue also bounds the work for each place.
const longestValue = 4096

// span returns the end of the letters, digits and signs that start at an offset.
func (f *finder) span(at int, signs string) int {
	for end := min(len(f.text), at+longestValue); at < end && (IsAlnum(f.text[at]) || strings.IndexByte(signs, f.text[at]) >= 0); {
		at++
	}
	return at
}

// tokenStarts are those of GitHub, GitLab, Slack, Stripe, OpenAI and Anthropic, Hugging Face, npm, PyPI, Google, Tailscale,
// Vault, DigitalOcean, Docker Hub, SendGrid and Grafana, and of a JSON Web Token.
var tokenStarts = strings.Fields("ghp_ gho_ ghs_ ghu_ ghr_ github_pat_ glpat- glrt- xoxb- xoxp- xapp- sk_live_ rk_live_ whsec_ sk- hf_ npm_ " +
	"pypi-AgE AIza ya29. GOCSPX- tskey- hvs. dop_v1_ dckr_pat_ SG. glsa_ eyJ")

func (f *finder) forms() {
	for _, start := range tokenStarts {
		done := 0
		eachPlace(f.text, start, func(at int) {
			if at < done || at > 0 && (IsAlnum(f.text[at-1]) || strings.IndexByte("_-+/", f.text[at-1]) >= 0) {
				return
			}
			from, end := at+len(start), f.span(at, "_-.")
			done = end
			if parts := bytes.Split(f.text[at:end], []byte(".")); start == "eyJ" {
				// Without a signature it is only JSON in Base64.
				if len(parts) != 3 {
					return
				}
				from = end - len(parts[2])
			}
			if end-from >= 20 && looksDrawn(f.text[from:end]) {
				f.add(at, end, ByForm)
			}
		})
	}
}

func (f *finder) urls() {
	eachPlace(f.text, "://", func(at int) {
		from := at + len("://")
		end := f.span(from, "-._~%!$&*+=:^")
		if end == len(f.text) || f.text[end] != '@' {
			return
		}
		// A token may also stand in the place of the user.
		user, password, _ := bytes.Cut(f.text[from:end], []byte(":"))
		if len(password) >= 12 && looksDrawn(password) {
			f.add(end-len(password), end, ByURL)
		} else if len(user) >= 20 && looksDrawn(user) {
			f.add(from, from+len(user), ByURL)
		}
	})
}

var (
	// stems are quick to find, and each label of a secret has one.
	stems = strings.Fields("pass pw secret token key auth cred psk bearer basic cookie")
	// words splits a name at its signs, and labelWords also at its capitals and digits.
	words      = lazy.Regexp(`[A-Za-z0-9]+`)
	labelWords = lazy.Regexp(`[A-Z]?[a-z]+|[A-Z]+`)

	secretWord = lazy.Regexp(`(pass(w(or)?d|phrase)?|secret|token|credential)s?$|^(pwd?|psk|auth|authorization|creds?|bearer|cookie)$|` +
		`^(api|auth|access|secret|private|app|license|master)key$`)
	// publicWord anywhere in a label says that its value is no secret, and so does otherWord at its end.
	publicWord = lazy.Regexp(`^(pub|public|publickey|pubkey|publishable|hash|hashed|sha|md|digest|checksum|sum|fingerprint|thumbprint|integrity|` +
		`etag|commit|revision|gpg|pgp|example|fake|dummy|mock|page|next|continuation)$`)
	otherWord = lazy.Regexp(`^(ids?|uuid|guid|url|uri|file|filename|path|dir|name|type|endpoint|host|user|username|version|ref|arn|` +
		`pattern|regex|regexp|re|chars|format|method|algorithm|salt|cert|certificate|ca|address|js|py|go|ts|json|html)$`)
	// otherKey comes before a "key" that is one of a table.
	otherKey = lazy.Regexp(`^(cache|primary|foreign|sort|partition|row|object|map|lookup|index|idempotency|site|host|apt|repo|registry|translation|` +
		`message|msg|config|project|build|action|data|content|file|module|resource|unique)$`)
	// neutralWord may follow the word that counts.
	neutralWord = lazy.Regexp(`^(base|b|hex|value|string|str|prod|production|staging|dev)$`)

	// assignment is what lies between a label and its value: in a shell, INI, JSON, YAML, XML, PHP's define, or with only a space.
	// The first form is a pair of a name and a value, as in Kubernetes and .NET.
	assignment = lazy.Regexp(`^(?:["']?,?\s+"?value"?[ \t]*[=:][ \t]*|["']?\]?[ \t]*(?:=>|[:?]?=|:)[ \t]*|>|["'], ?["']|[ \t]+)(?:[bru]?["'` + "`" + `])?`)
)

// wordsOf returns those of a label, in small letters.
func wordsOf(label []byte) (parts []string) {
	for _, word := range labelWords().FindAll(label, -1) {
		parts = append(parts, strings.ToLower(string(word)))
	}
	return parts
}

// isSecretLabel takes a label that has one of the stems.
func isSecretLabel(label []byte) bool {
	parts := wordsOf(label)
	for len(parts) > 1 && neutralWord().MatchString(parts[len(parts)-1]) {
		parts = parts[:len(parts)-1]
	}
	last := parts[len(parts)-1]
	if otherWord().MatchString(last) || slices.ContainsFunc(parts, publicWord().MatchString) {
		return false
	}
	return string(label) == "Basic" || slices.ContainsFunc(parts, secretWord().MatchString) ||
		(last == "key" || last == "keys") && len(parts) > 1 && !otherKey().MatchString(parts[len(parts)-2])
}

// labelBefore returns the start of the name that reaches up to an offset.
func (f *finder) labelBefore(at int) int {
	for least := max(0, at-maxLabel); at > least && (IsAlnum(f.text[at-1]) || strings.IndexByte("_-.", f.text[at-1]) >= 0); {
		at--
	}
	return at
}

const maxLabel = 64

func (f *finder) labelled() {
	for _, stem := range stems {
		done := 0
		eachPlace(f.lower, stem, func(at int) {
			if at < done {
				return
			}
			start, end := f.labelBefore(at), f.span(at, "_-.")
			if done = end; end-start >= maxLabel || end == len(f.text) || strings.IndexByte("\"']=:?> \t\r\n", f.text[end]) < 0 {
				return
			}
			from, to := f.valueAfter(start, end)
			if to-from > 2*maxLabel {
				// Each label within a long value would search all the rest of it.
				done = to
			}
			if to-from >= 12 && !isPublic(f.text[from:to]) && looksDrawn(f.text[from:to]) && isSecretLabel(f.text[start:end]) && !looksDrawn(f.text[start:end]) {
				f.add(from, to, ByLabel)
			}
		})
	}
}

// tokenSigns are those of Base64 in both its alphabets, and of a JSON Web Token.
const tokenSigns = "+/=_-.~"

// valueAfter returns where the value of a label lies.
func (f *finder) valueAfter(start, end int) (from, to int) {
	gap := assignment().Find(f.text[end:min(len(f.text), end+64)])
	if len(gap) == 0 {
		return 0, 0
	}
	// A list of files has a digest or a size after each name.
	if start > 0 && f.text[start-1] == '/' && len(bytes.TrimSpace(gap)) == 0 {
		return 0, 0
	}
	from = end + len(gap)
	rest := f.text[from:min(len(f.text), from+longestValue)]
	if quote := gap[len(gap)-1]; strings.IndexByte("\"'`", quote) >= 0 {
		return from, from + max(0, bytes.IndexByte(rest, quote))
	}
	// A password may have any sign if it is all that the line sets. Elsewhere, signs are a program's.
	before := bytes.TrimRight(f.text[max(0, start-maxLabel):start], " \t")
	line, _, _ := bytes.Cut(rest, []byte("\n"))
	if line = bytes.TrimSpace(line); (len(before) == 0 || bytes.HasSuffix(before, []byte("\n")) || bytes.HasSuffix(before, []byte("export"))) &&
		len(line) <= 128 && !bytes.ContainsAny(line, " \t\"'<,;[") && (!bytes.HasSuffix(line, []byte(")")) || len(gap) == 1) && bytes.HasPrefix(rest, line) {
		return from, from + len(line)
	}
	if to = f.span(from, tokenSigns+":"); to < len(f.text) && strings.IndexByte("([", f.text[to]) >= 0 {
		return 0, 0
	}
	return from, to
}

// publicValue is a certificate or a public key in Base64, a hash of a password, or a digest that names its algorithm.
var publicValue = lazy.Regexp(`^(MI[IG]|MFkw|MCow|AAAA[BCE]|LS0tLS1|\$\w{1,10}\$|\{[A-Z0-9-]+\}|(?i:sha-?\d+|md5|h1|pbkdf2\w*|scram-sha-256)[-:=$])`)

func isPublic(value []byte) bool { return publicValue().Match(value) }

var (
	secretName = lazy.Regexp(`(?i)(^|[^a-z])(keys?|keyring|keyfile|psk|auth|pass|creds?)($|[^a-z])|secret|token($|[^i])|passw|pgpass|credential|cookie$|(api|auth)key`)
	// publicName is source code, a manual, a signature, a public key, a digest, a list of files, or the state of Git.
	publicName = lazy.Regexp(`(?i)\.(c|h|cc|go|rs|py|pyi|rb|[cm]?js|[jt]sx?|java|php|pl|pm|lua|sh|css|html|svg|map|md|rst|pub|crt|cer|asc|gpg|sig|lock|log|sum)$|` +
		`public|authorized_keys|known_hosts|sha\d|md5|checksum|hash|digest|lock\.|history|revision|commit|version|manifest|[-_/.](uu)?id$|/\.git/|/g?shadow-?$`)
)

// bareClue says why a value in a file is suspected even without a label, if it is.
func bareClue(name string, private bool, size int) Clue {
	switch {
	case size > maxBareFile:
	case secretName().MatchString(path.Base(name)) || path.Base(path.Dir(name)) == "secrets":
		if !publicName().MatchString(name) {
			return ByName
		}
	case private && size <= maxBareFile/16 && !publicName().MatchString(name):
		return ByMode
	}
	return ""
}

func (f *finder) bare(clue Clue) {
	for at := 0; at < len(f.text); at++ {
		// Keys has the private keys, and the other blocks are public.
		if bytes.HasPrefix(f.text[at:], []byte("-----BEGIN")) {
			length := bytes.Index(f.text[at:], []byte("-----END"))
			if length < 0 {
				return
			}
			at += length
		}
		from, end := at, f.span(at, "+/_-.")
		for end > from && end < len(f.text) && f.text[end] == '=' && (end+1 == len(f.text) || !IsAlnum(f.text[end+1])) {
			end++
		}
		value := f.text[from:end]
		// Twenty capitals, as in Erlang's cookie, often pass for a word.
		isCookie := clue == ByName && len(value) == len(bytes.TrimSpace(f.text)) && Variety(value) >= 10 && !slices.ContainsFunc(value, func(c byte) bool { return !isUpper(c) })
		if at = end; len(value) < 16 || clue == ByMode && (len(value) < 20 || uuid().Match(value)) || isPublic(value) || !isCookie && !looksDrawn(value) {
			continue
		}
		// A hash of a password has dollar signs or a scheme in braces, and sha256sum puts two spaces before a name.
		isHash := from > 0 && (f.text[from-1] == '$' || f.text[from-1] == '}') || bytes.HasPrefix(f.text[end:], []byte("  "))
		if !isHash && !f.hasOtherLabel(from, clue) {
			f.add(from, end, clue)
		}
	}
}

// hasOtherLabel says whether what comes before a value names it as something else than a secret.
func (f *finder) hasOtherLabel(from int, clue Clue) bool {
	end := len(bytes.TrimRight(f.text[:from], " \t\"':=>"))
	start := f.labelBefore(end)
	parts := wordsOf(f.text[start:end])
	if len(parts) == 0 {
		return false
	}
	// A file's mode says too little for a value that is a setting, or follows a path.
	isSetting := bytes.ContainsAny(f.text[end:from], "=:>") && !slices.Equal(parts, []string{"key"}) || start > 0 && f.text[start-1] == '/'
	return clue == ByMode && isSetting || slices.ContainsFunc(parts, publicWord().MatchString) || strings.HasSuffix(parts[len(parts)-1], "id")
}
