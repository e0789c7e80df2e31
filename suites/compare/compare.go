// Package compare is `clonecheck compare`: what repeats in the fingerprints of clones that others made.
package compare

import (
	"cmp"
	"fmt"
	"maps"
	"slices"

	"github.com/clonecheck/clonecheck/guestagent/fingerprint"
	"github.com/clonecheck/clonecheck/reports"
	"github.com/clonecheck/clonecheck/reports/auditreport"
)

// Comparison gathers fingerprints. The zero value is empty.
type Comparison struct {
	// Key opens the sealed names. It may be nil.
	Key *fingerprint.Key
	// Allowed has the patterns of --allow.
	Allowed []string

	// clones has the name of each fingerprint. Its index stands for it everywhere else.
	clones []string
	first  *fingerprint.Fingerprint
	runs   map[fingerprint.Digest]int
	// holders has the clones with each digest, in order.
	holders  map[fingerprint.Digest][]int
	subjects map[subjectID]*subject
}

type subjectID struct {
	kind, name, sealed string
	sample             bool
}

// subject is one item, in every clone that has it.
type subject struct {
	subjectID
	// opened is the sealed name, if there is a key.
	opened   string
	readings []reading
}

type reading struct {
	*fingerprint.Item
	clone int
}

// Add refuses a fingerprint that cannot be compared with the earlier ones. Its digests would differ whatever the clones share.
func (c *Comparison) Add(name string, f *fingerprint.Fingerprint) error {
	if c.first == nil {
		c.first, c.runs, c.holders, c.subjects = f, map[fingerprint.Digest]int{}, map[fingerprint.Digest][]int{}, map[subjectID]*subject{}
	}
	switch earlier, again := c.runs[f.Run]; {
	case again:
		return fmt.Errorf("%s and %s are the same fingerprint; take one in each clone", c.clones[earlier], name)
	case f.Key != c.first.Key:
		return fmt.Errorf("%s and %s were taken with different keys; give every clone the same", c.clones[0], name)
	case f.Plan != c.first.Plan:
		return fmt.Errorf("%s and %s were taken with different --check, --file or --search; give every clone the same, in the same order, with one release of the agent", c.clones[0], name)
	case c.Key != nil && f.Key != c.Key.ID():
		return fmt.Errorf("%s was taken with another key than that of --key-file", name)
	}
	clone := len(c.clones)
	c.clones, c.runs[f.Run] = append(c.clones, name), clone
	for i := range f.Items {
		item := &f.Items[i]
		id := subjectID{item.Kind, item.Name, string(item.Sealed), item.Sample}
		if c.subjects[id] == nil {
			opened, err := c.open(item.Sealed)
			if err != nil {
				return fmt.Errorf("%s: the name of item %d does not open with this key: %w", name, i+1, err)
			}
			c.subjects[id] = &subject{subjectID: id, opened: opened}
		}
		c.subjects[id].readings = append(c.subjects[id].readings, reading{item, clone})
		// The subject has the name, which is the same in each of thousands.
		item.Sealed = nil
		for _, list := range item.Lists() {
			for _, digest := range list {
				if holders := c.holders[digest]; len(holders) == 0 || holders[len(holders)-1] != clone {
					c.holders[digest] = append(holders, clone)
				}
			}
		}
	}
	return nil
}

func (c *Comparison) open(sealed []byte) (string, error) {
	if c.Key == nil || len(sealed) == 0 {
		return "", nil
	}
	return c.Key.Open(sealed)
}

// Result needs two fingerprints or more.
func (c *Comparison) Result() auditreport.Result {
	result := auditreport.Result{Clones: c.clones, NotExamined: []string{
		"the memory of processes, and so their generators, unless a --check shows them",
		"secrets and IDs in files that no --file names, except private keys and the usual files",
		"a plain word, or a value of under 8 characters, in a file or an output that differs elsewhere",
		fmt.Sprintf("private keys in programs, archives, files over %d MiB and file systems that are not local", fingerprint.MaxSearched>>20),
		"interfaces with no Ethernet NIC beneath them, such as docker0 and tunnels; open connections; and the kernel's secrets that no sysctl shows",
	}}
	if c.first.Narrow {
		result.NotExamined = append(result.NotExamined, "private keys outside the folders of --search")
	}
	var cut []string
	sealed := false
	for _, s := range slices.SortedFunc(maps.Values(c.subjects), func(a, b *subject) int {
		return cmp.Or(slices.Index(fingerprint.Kinds, a.kind)-slices.Index(fingerprint.Kinds, b.kind),
			cmp.Compare(cmp.Or(a.opened, a.name), cmp.Or(b.opened, b.name)), cmp.Compare(a.sealed, b.sealed), a.readings[0].clone-b.readings[0].clone)
	}) {
		row, trouble := c.judge(s)
		result.Add(row, c.Allowed, s.name, s.opened)
		if trouble != "" && row.Repaired != auditreport.Fails {
			// The row shows the finding, which --allow may excuse.
			result.NotAudited = append(result.NotAudited, reports.Printable(row.Name+": "+trouble))
		}
		if slices.ContainsFunc(s.readings, func(r reading) bool { return r.Cut }) {
			cut = append(cut, row.Name)
		}
		sealed = sealed || s.sealed != "" && c.Key == nil
	}
	result.List("some tokens of these, which are too long or have too many", cut)
	if sealed {
		result.Said = []string{"The names of files and checks may hold secrets, so fingerprints seal them. --key-file shows them."}
	}
	result.Conclude()
	return result
}
