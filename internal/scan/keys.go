package scan

import (
	"bytes"
	"encoding/asn1"
	"encoding/base64"
	"regexp"
	"strings"

	"github.com/clonecheck/clonecheck/internal/lazy"
)

// MaxKeyFile is the size of the largest file that is searched for keys.
const MaxKeyFile = 16 << 20

// ProgramMagic starts the files that are not searched for keys: a library's self-test has some.
const ProgramMagic = "\x7fELF"

// keyForms has, for each text form of a key, a word that is quick to find and a pattern that starts with it.
var keyForms = []struct {
	word    string
	pattern func() *regexp.Regexp
}{
	// PEM, OpenSSH and PGP, also with the escaped line ends of a JSON string.
	{"PRIVATE KEY", lazy.Regexp(`^PRIVATE KEY(?: BLOCK)?-----(?:\s|\\[nr])+(?:[\w-]+: [^\n\\]*(?:\s|\\[nr])+)*((?:[A-Za-z0-9+/=\s]|\\[nr])+)-----END`)},
	{"Private-Lines: ", lazy.Regexp(`^Private-Lines: \d+\s+([A-Za-z0-9+/=\s]{40,})Private-MAC`)},
	{"AGE-SECRET-KEY-1", lazy.Regexp(`^AGE-SECRET-KEY-1([0-9A-Z]{58})`)},
	{"PrivateKey", lazy.Regexp(`^PrivateKey\s*=\s*([A-Za-z0-9+/]{43}=)`)},
}

var (
	// encodedPEM is "-----BEGIN" in Base64, as a kubeconfig has it.
	encodedPEM = []byte("LS0tLS1CRUdJT")
	base64Run  = lazy.Regexp(`^[A-Za-z0-9+/]+`)
	webKey     = lazy.Regexp(`"d"\s*:\s*"([\w-]{43,})"`)
	lineEnds   = strings.NewReplacer(`\n`, "", `\r`, "", "\n", "", "\r", "", " ", "", "\t", "")
)

// Keys returns the secret part of each private key in a file.
func Keys(content []byte) (keys [][]byte) {
	if bytes.HasPrefix(content, []byte(ProgramMagic)) {
		return nil
	}
	if isBinaryKey(content) {
		return [][]byte{content}
	}
	for _, form := range keyForms {
		from(content, []byte(form.word), func(rest []byte) {
			if found := form.pattern().FindSubmatch(rest); found != nil {
				// A sample in a manual is one letter over and over.
				if key := []byte(lineEnds.Replace(string(found[1]))); len(key) >= 43 && Variety(key) >= 16 {
					keys = append(keys, key)
				}
			}
		})
	}
	from(content, encodedPEM, func(rest []byte) {
		decoded, _ := base64.RawStdEncoding.AppendDecode(nil, base64Run().Find(rest)) // A cut end leaves the rest whole.
		keys = append(keys, Keys(decoded)...)
	})
	if bytes.Contains(content, []byte(`"kty"`)) {
		for _, found := range webKey().FindAllSubmatch(content, -1) {
			keys = append(keys, found[1])
		}
	}
	return keys
}

// from visits what follows each place of a word, with the word, as far as a key can reach.
func from(content, word []byte, visit func([]byte)) {
	const longestKey = 16 << 10
	for at := bytes.Index(content, word); at >= 0; at = bytes.Index(content, word) {
		visit(content[at:min(len(content), at+longestKey)])
		content = content[at+len(word):]
	}
}

// isBinaryKey knows PKCS #1, #8 and #12, SEC 1, and a Java key store that starts with a key.
func isBinaryKey(content []byte) bool {
	const javaMagic, javaKeyEntry = "\xfe\xed\xfe\xed", "\x00\x00\x00\x01"
	if len(content) < 48 || len(content) > 64<<10 {
		return false
	}
	if string(content[:4]) == javaMagic {
		return string(content[12:16]) == javaKeyEntry
	}
	var parts []asn1.RawValue
	if rest, err := asn1.Unmarshal(content, &parts); err != nil || len(rest) > 0 || len(parts) < 2 ||
		parts[0].Tag != asn1.TagInteger || len(parts[0].Bytes) != 1 {
		return false
	}
	const shroudedKeyBag = "\x2a\x86\x48\x86\xf7\x0d\x01\x0c\x0a\x01\x02"
	switch version := parts[0].Bytes[0]; {
	case version == 3:
		return bytes.Contains(content, []byte(shroudedKeyBag))
	case version > 1:
		return false
	}
	isRSA := len(parts) >= 9 && parts[8].Tag == asn1.TagInteger
	isWrapped := len(parts) >= 3 && parts[1].Tag == asn1.TagSequence && parts[2].Tag == asn1.TagOctetString
	return isRSA || isWrapped || parts[1].Tag == asn1.TagOctetString && len(parts[1].Bytes) >= 28
}
