package audit

import (
	"fmt"
	"slices"

	"github.com/clonecheck/clonecheck/guestagent/probe/auditprobe"
	"github.com/clonecheck/clonecheck/reports/auditreport"
)

// own returns the fields that differ between the boots, with the class that both boots give them. Counterparts are
// the fields of the same thing in the other boot.
func (s *side) own(fields, counterparts []auditprobe.Field) (own []auditprobe.Field) {
	slots, theirs := changedSlots(fields, counterparts), digestsOf(counterparts)
	for _, field := range fields {
		if s.other.fields[field.Digest] && field.Class == auditprobe.Token {
			continue
		}
		if field.Class != auditprobe.Token {
			other, changed := slots[field.Slot]
			if !changed || theirs[field.Digest] {
				continue
			}
			// A repair brings plain words of its own, such as the start of a host name.
			if field.Class >= auditprobe.Vague && !s.inherited[field.Digest] {
				continue
			}
			// A drawn value looks like a time or a number in one boot now and then, but seldom in both.
			if other.Length == field.Length && other.Class <= auditprobe.Short {
				field.Class = min(field.Class, other.Class)
			}
		}
		if field.Class != auditprobe.Measure {
			own = append(own, field)
		}
	}
	return own
}

// changedSlots returns a counterpart for each slot in which the other boot has a value that these fields lack.
func changedSlots(fields, counterparts []auditprobe.Field) map[uint32]auditprobe.Field {
	ours, slots := digestsOf(fields), map[uint32]auditprobe.Field{}
	for _, other := range counterparts {
		if other.Class != auditprobe.Token && !ours[other.Digest] {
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
func compareValues(own, sibling []auditprobe.Field) comparison {
	inSibling := digestsOf(sibling)
	shared := slices.DeleteFunc(slices.Clone(own), func(field auditprobe.Field) bool { return !inSibling[field.Digest] })
	if len(shared) == 0 {
		return comparison{verdict: auditreport.Differs}
	}
	first := slices.MinFunc(shared, func(a, b auditprobe.Field) int { return int(a.Class) - int(b.Class) })
	reason := place(first) + " differs between two boots, and is the same in both clones."
	// Many numbers that differ from boot to boot are statistics.
	const few = 3
	switch {
	case first.Class <= auditprobe.Short:
		return comparison{verdict: auditreport.Repeats, reason: reason}
	case first.Class == auditprobe.Vague && len(own) <= few:
		return comparison{verdict: auditreport.Suspect, reason: reason + " It is short, and may be no ID."}
	}
	return comparison{verdict: auditreport.Differs, unsure: true}
}

func place(field auditprobe.Field) string {
	switch field.Part {
	case auditprobe.InBinary:
		return "A value in its binary data"
	case auditprobe.InName:
		return "A value in its name"
	case auditprobe.InTarget:
		return "A value in the link's target"
	case auditprobe.InAttribute:
		return "A value in its extended attributes"
	}
	return fmt.Sprintf("The value at line %d, column %d", field.Line, field.Column)
}
