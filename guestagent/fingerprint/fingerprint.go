// Package fingerprint describes what should be one VM's own, without giving any of it away. docs/compare.md has the format.
package fingerprint

import (
	"bytes"
	"crypto/sha256"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"slices"
	"strconv"
	"strings"

	"github.com/clonecheck/clonecheck/internal/lazy"
	"github.com/clonecheck/clonecheck/internal/scan"
	"github.com/clonecheck/clonecheck/internal/textfile"
)

// Schema is the version of the format. It must change with the way that any digest is made.
const Schema = 1

const (
	// MaxFiles bounds the files of a fingerprint, and maxDigests their digests.
	MaxFiles, maxDigests = 2000, 100_000
	// maxArguments bounds the files, the checks and the folders of a plan.
	maxArguments = 100
	maxItems     = 2 * MaxFiles
	// maxSize has room for the largest fingerprint in UTF-16, within a console's log.
	maxSize = 32 << 20
)

// The kinds of item, besides those of package scan.
const (
	NetworkKind = "network"
	CommandKind = "command"
)

// Kinds is in the order of a report.
var Kinds = []string{scan.IdentityKind, NetworkKind, scan.KeyKind, scan.SeedKind, scan.NamedKind, CommandKind}

// KernelDraws names the one item that every fingerprint has.
const KernelDraws = "/proc/sys/kernel/random/uuid"

// Digest is the first 64 bits of an HMAC-SHA-256.
type Digest uint64

// MarshalText implements encoding.TextMarshaler.
func (d Digest) MarshalText() ([]byte, error) { return fmt.Appendf(nil, "%016x", uint64(d)), nil }

// UnmarshalText implements encoding.TextUnmarshaler.
func (d *Digest) UnmarshalText(text []byte) error {
	value, err := strconv.ParseUint(string(text), 16, 64)
	if err != nil || len(text) != 16 {
		return errors.New("a digest is not 16 hex digits")
	}
	*d = Digest(value)
	return nil
}

// Problem is why an item is not whole.
type Problem string

// The problems.
const (
	Denied     Problem = "denied"
	Unreadable Problem = "unreadable"
	Unmatched  Problem = "unmatched"
	Failed     Problem = "failed"
	Overdue    Problem = "overdue"
	Overflow   Problem = "overflow"
)

var explanations = map[Problem]string{
	Denied:     "permission was denied; take the fingerprint as root",
	Unreadable: "it could not be read",
	Unmatched:  "it gave nothing to compare",
	Failed:     "it failed or wrote nothing; run it by hand in the clone",
	Overdue:    "time ran out; give a longer --timeout, or name folders with --search",
	Overflow:   "there are too many files or values; narrow --search and --file",
}

// Explain gives the cause and the remedy.
func (p Problem) Explain() string { return explanations[p] }

// Item is a file, a check or a sort of address. The digests of two items are equal only if both are of the same pattern,
// check or sort of address, or are private keys.
type Item struct {
	Kind string `json:"kind"`
	// Name has nothing of the user's. If the real name may have, Sealed holds that.
	Name   string `json:"name"`
	Sealed []byte `json:"sealed,omitempty"`
	// Values are whole contents, Keys the private keys in them, and Draws the tokens that change from run to run.
	Values []Digest `json:"values,omitempty"`
	Keys   []Digest `json:"keys,omitempty"`
	Draws  []Digest `json:"draws,omitempty"`
	// Tokens look drawn, but may be constants. Words may be shared, and only show that outputs differ in more than a time.
	Tokens []Digest `json:"tokens,omitempty"`
	Words  []Digest `json:"words,omitempty"`
	// Sample says that a package has it among its tests or manuals. Cut says that a limit left tokens out.
	Sample  bool    `json:"sample,omitempty"`
	Cut     bool    `json:"cut,omitempty"`
	Problem Problem `json:"problem,omitempty"`
	// Cause is the problem's error, sealed.
	Cause []byte `json:"cause,omitempty"`
}

// Lists returns all of its digests.
func (i *Item) Lists() [][]Digest { return [][]Digest{i.Values, i.Keys, i.Draws, i.Tokens, i.Words} }

// Fingerprint is one reading of a VM.
type Fingerprint struct {
	Schema int `json:"clonecheck_fingerprint"`
	// Key and Plan stand for the key and for what was asked. Only fingerprints that agree in both can be compared.
	Key  Digest `json:"key"`
	Plan Digest `json:"plan"`
	// Run tells it from any other fingerprint.
	Run Digest `json:"run"`
	// Narrow says that only some folders were searched for private keys.
	Narrow bool   `json:"narrow,omitempty"`
	Items  []Item `json:"items"`
	// Sum has no key. Without it, one character that a console changed would turn a repeat into a difference.
	Sum Digest `json:"sum"`
}

func (f Fingerprint) encode() []byte {
	text, _ := json.Marshal(f) // No field can fail.
	return text
}

func (f Fingerprint) sum() Digest {
	f.Sum = 0
	sum := sha256.Sum256(f.encode())
	return Digest(binary.BigEndian.Uint64(sum[:]))
}

// Write writes one line, so that a log which stamps each line leaves it whole.
func (f Fingerprint) Write(output io.Writer) error {
	f.Sum = f.sum()
	_, err := output.Write(append(f.encode(), '\n'))
	return err
}

var schemaField = lazy.Regexp(`^"clonecheck_fingerprint"\s*:\s*(\d{1,9})`)

// Read returns the one fingerprint in a text. It ignores what is around it, such as a prompt, and line breaks within it.
func Read(input io.Reader) (*Fingerprint, error) {
	text, err := textfile.Read(input, maxSize)
	if err != nil {
		return nil, err
	}
	const marker = `"clonecheck_fingerprint"`
	text = strings.ReplaceAll(text, "\n", "")
	if count := strings.Count(text, marker); count > 1 {
		return nil, fmt.Errorf("it holds %d fingerprints; give each clone's in a file of its own", count)
	}
	at := max(0, strings.Index(text, marker))
	switch found := schemaField().FindStringSubmatch(text[at:]); {
	case found == nil:
		return nil, errors.New("it holds no fingerprint; save the standard output of `clonecheck-agent fingerprint`")
	case found[1] != strconv.Itoa(Schema):
		return nil, fmt.Errorf("the fingerprint has schema %s, and this release reads schema %d; use the clonecheck of the agent's release", found[1], Schema)
	}
	f, err := decode(text[opening(text[:at]):])
	if errors.Is(err, io.ErrUnexpectedEOF) {
		return nil, errors.New("the fingerprint is cut short; take it again")
	} else if err != nil {
		return nil, fmt.Errorf("the fingerprint is damaged, as by a message on its console; take it again: %w", err)
	}
	return f, nil
}

// opening finds the brace that is still open at the end of a text. No string of a fingerprint has a brace.
func opening(text string) int {
	for at, depth := len(text)-1, 0; at >= 0; at-- {
		switch {
		case text[at] == '}':
			depth++
		case text[at] == '{' && depth == 0:
			return at
		case text[at] == '{':
			depth--
		}
	}
	return 0
}

func decode(text string) (*Fingerprint, error) {
	var object json.RawMessage
	if err := json.NewDecoder(strings.NewReader(text)).Decode(&object); err != nil {
		return nil, err
	}
	// An item of a few bytes would take hundreds in memory.
	if bytes.Count(object, []byte("{")) > maxItems || bytes.Count(object, []byte(",")) > 10*maxDigests {
		return nil, errors.New("it has too many items")
	}
	var f Fingerprint
	if err := json.Unmarshal(object, &f); err != nil {
		return nil, err
	}
	if f.Sum != f.sum() {
		return nil, errors.New("its sum is wrong")
	}
	for i, item := range f.Items {
		if !slices.Contains(Kinds, item.Kind) || item.Name == "" || len(item.Name) > 200 || len(item.Sealed)+len(item.Cause) > 4*maxSealed ||
			item.Problem != "" && item.Problem.Explain() == "" {
			return nil, fmt.Errorf("item %d is not valid", i+1)
		}
	}
	if !slices.ContainsFunc(f.Items, func(i Item) bool { return i.Name == KernelDraws && (len(i.Values) > 0 || i.Problem != "") }) {
		return nil, errors.New("it lacks the kernel's draws")
	}
	return &f, nil
}
