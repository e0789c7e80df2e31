package auditreport

import (
	"cmp"
	"slices"
)

// Harm is what a finding risks.
type Harm string

// The harms, worst first.
const (
	// Secret is a key, a credential or a cryptographic generator: one clone can pass for another, or predict its keys.
	Secret Harm = "secret"
	// Outage is a process or a key that a repair has lost.
	Outage Harm = "outage"
	// Value is another generator, a token or an ID: clones' values collide, and may be secrets too.
	Value Harm = "value"
	// Identity is a name or an address by which clones cannot be told apart.
	Identity Harm = "identity"
)

var harms = []Harm{Secret, Outage, Value, Identity}

// usualHarm goes by a finding's verdict and kind.
func usualHarm(row Row) Harm {
	switch {
	case row.Repaired == Missing:
		return Outage
	case row.Kind == "key" || row.Kind == "credential" || row.Kind == "seed":
		return Secret
	case row.Kind == "identity" || row.Kind == "network":
		return Identity
	}
	return Value
}

// sortByHarm puts the findings first, and of those with one harm the proven ones. Other rows keep their order.
func sortByHarm(rows []Row) {
	rank := func(row Row) int {
		if !row.Repaired.IsFinding() {
			return 2 * len(harms)
		}
		rank := 2 * slices.Index(harms, cmp.Or(row.Harm, usualHarm(row)))
		if row.Repaired == Suspect {
			rank++
		}
		return rank
	}
	slices.SortStableFunc(rows, func(a, b Row) int { return rank(a) - rank(b) })
}
