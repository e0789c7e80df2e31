package audit

import (
	"fmt"
	"slices"

	"github.com/clonecheck/clonecheck/internal/scan"
	"github.com/clonecheck/clonecheck/reports/auditreport"
)

// own returns the fields that differ between the boots, with the class that both boots give them. Counterparts are
// the fields of the same thing in the other boot.
func (s *side) own(fields, counterparts []scan.Field) (own []scan.Field) {
	slots, theirs := changedSlots(fields, counterparts), digestsOf(counterparts)
	for _, field := range fields {
		if s.other.fields[field.Digest] && field.Class == scan.Token {
			continue
		}
		if field.Class != scan.Token {
			other, changed := slots[field.Slot]
			if !changed || theirs[field.Digest] {
				continue
			}
			// A repair brings plain words of its own, such as the start of a host name.
			if field.Class >= scan.Vague && !s.inherited[field.Digest] {
				continue
			}
			// A drawn value looks like a time or a number in one boot now and then, but seldom in both.
			if other.Length == field.Length && other.Class <= scan.Short {
				field.Class = min(field.Class, other.Class)
			}
		}
		if field.Class != scan.Measure {
			own = append(own, field)
		}
	}
	return own
}

// changedSlots returns a counterpart for each slot in which the other boot has a value that these fields lack.
func changedSlots(fields, counterparts []scan.Field) map[uint32]scan.Field {
	ours, slots := digestsOf(fields), map[uint32]scan.Field{}
	for _, other := range counterparts {
		if other.Class != scan.Token && !ours[other.Digest] {
			slots[other.Slot] = other
		}
	}
	return slots
}

// comparison is what two clones share of one thing.
type comparison struct {
	verdict verdict
	reason  string
	// unsure says that they share only numbers that may be counters.
	unsure bool
}

// compareValues judges the own fields of one clone by the fields of the other.
func compareValues(own, sibling []scan.Field) comparison {
	inSibling := digestsOf(sibling)
	shared := slices.DeleteFunc(slices.Clone(own), func(field scan.Field) bool { return !inSibling[field.Digest] })
	if len(shared) == 0 {
		return comparison{verdict: auditreport.Differs}
	}
	first := slices.MinFunc(shared, func(a, b scan.Field) int { return int(a.Class) - int(b.Class) })
	reason := place(first) + " differs between two boots, and is the same in both clones."
	// Many numbers that differ from boot to boot are statistics.
	const few = 3
	switch {
	case first.Class <= scan.Short:
		return comparison{verdict: auditreport.Repeats, reason: reason}
	case first.Class == scan.Vague && len(own) <= few:
		return comparison{verdict: auditreport.Suspect, reason: reason + " It is short, and may be no ID."}
	}
	return comparison{verdict: auditreport.Differs, unsure: true}
}

func place(field scan.Field) string {
	switch field.Part {
	case scan.InBinary:
		return "A value in its binary data"
	case scan.InName:
		return "A value in its name"
	case scan.InTarget:
		return "A value in the link's target"
	case scan.InAttribute:
		return "A value in its extended attributes"
	}
	return fmt.Sprintf("The value at line %d, column %d", field.Line, field.Column)
}
