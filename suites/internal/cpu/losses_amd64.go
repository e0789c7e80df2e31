package cpu

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/clonecheck/clonecheck/guestagent/probe"
	"github.com/clonecheck/clonecheck/harness"
	"github.com/clonecheck/clonecheck/reports"
)

// loss is a register of one VP that did not survive.
type loss struct {
	family
	// register is also the failure's subject, which known-failing lists hold: "MSR 0x2ff", "leaf 7.0" or "DR0".
	register string
	// msr is the register's number, if it has one.
	msr      *uint32
	vp       int
	was, now string
}

// absent is the value of a register that cannot be read.
const absent = "absent"

// changed returns the losses between two readings, in the order of their keys. Name supplies what does not depend on the values.
func changed[Key cmp.Ordered, Value comparable](vp int, before, after map[Key]Value, name func(Key) loss) (found []loss) {
	show := func(values map[Key]Value, key Key) string {
		value, readable := values[key]
		if text, isText := any(value).(string); !readable || isText {
			return cmp.Or(text, absent)
		}
		return fmt.Sprintf("%#x", any(value))
	}
	keys := slices.AppendSeq(slices.Collect(maps.Keys(before)), maps.Keys(after))
	slices.Sort(keys)
	for _, key := range slices.Compact(keys) {
		if was, now := show(before, key), show(after, key); was != now {
			l := name(key)
			l.vp, l.was, l.now = vp, was, now
			found = append(found, l)
		}
	}
	return found
}

func changedMSRs(backend string, vp int, before, after map[uint32]uint64) []loss {
	return changed(vp, before, after, func(index uint32) loss {
		return loss{family: msrFamilyOf(backend, index), register: fmt.Sprintf("MSR %#x", index), msr: &index}
	})
}

func changedLeaves(vp int, before, after probe.Leaves) []loss {
	return changed(vp, before, after, func(leaf string) loss { return loss{family: cpuidLeaves, register: "leaf " + leaf} })
}

func changedNamed[Value comparable](vp int, before, after map[string]Value) []loss {
	return changed(vp, before, after, func(name string) loss { return loss{family: namedFamilyOf(name), register: name} })
}

// checkLosses fails one check for each family that has a loss, and returns whether all of those are notes. Judged is the
// number of registers that were compared, over all VPs.
func checkLosses(c harness.Checker, what string, judged int, losses []loss) (harmless bool) {
	if kept := judged - len(losses); kept > 0 {
		c.Check(what, true, "the values from before the boundary", fmt.Sprint(kept, " of ", judged, " registers have them"))
	}
	for _, group := range groupBy(losses, func(l loss) family { return l.family }) {
		var subjects []string
		for _, l := range group {
			subjects = append(subjects, l.register)
		}
		c.Risking(group[0].harm).Concerning(subjects...).Check(what+": "+group[0].name, false, "no change", describe(group))
	}
	return !slices.ContainsFunc(losses, func(l loss) bool { return l.harm.Severity != reports.Note })
}

// groupBy keeps the order in which the keys first come.
func groupBy[Item any, Key comparable](items []Item, keyOf func(Item) Key) (groups [][]Item) {
	at := map[Key]int{}
	for _, item := range items {
		key := keyOf(item)
		if _, seen := at[key]; !seen {
			at[key], groups = len(groups), append(groups, nil)
		}
		groups[at[key]] = append(groups[at[key]], item)
	}
	return groups
}

// describe says each difference once, for all the registers and VPs that have it.
func describe(losses []loss) string {
	type everywhere struct {
		loss
		vps string
	}
	var merged []everywhere
	for _, same := range groupBy(losses, func(l loss) [2]string { return [2]string{l.register, l.now} }) {
		var vps []uint32
		for _, l := range same {
			vps = append(vps, uint32(l.vp))
		}
		merged = append(merged, everywhere{same[0], plural("VP", len(vps)) + " " + formatSpans("%d", spansOf(vps))})
	}
	var parts []string
	for _, same := range groupBy(merged, func(e everywhere) [2]string { return [2]string{e.vps, e.now} }) {
		var names []string
		var numbers []uint32
		for _, e := range same {
			if names = append(names, e.register); e.msr != nil {
				numbers = append(numbers, *e.msr)
			}
		}
		if numbers != nil {
			names = []string{plural("MSR", len(numbers)) + " " + formatSpans("%#x", spansOf(numbers))}
		}
		first := same[0]
		parts = append(parts, fmt.Sprintf("%s on %s: now %s (%s was %s on VP %d)", strings.Join(names, ", "), first.vps, first.now, first.register, first.was, first.vp))
	}
	return strings.Join(parts, "; ")
}

func plural(noun string, count int) string {
	if count == 1 {
		return noun
	}
	return noun + "s"
}
