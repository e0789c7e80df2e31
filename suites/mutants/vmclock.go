package mutants

import (
	"bytes"

	"github.com/clonecheck/clonecheck/vmm"
)

// The offsets of the low bytes of the VMClock's fields.
const (
	vmclockSequence   = 12
	vmclockMarker     = 16
	vmclockFlags      = 24
	vmclockGeneration = 104
)

// vmclock returns the device's fields as they lie in guest memory.
func (m *machine) vmclock() []byte {
	return m.low[bytes.Index(m.low[:1<<20], []byte("VCLK\x00\x10\x00\x00")):][:vmclockGeneration+8]
}

// takeBack subtracts from a field that a restore has just raised.
func takeBack(field int, by byte) func(*machine) {
	return restoring(func(m *machine) { m.after(vmm.PhasePublish, func() { m.vmclock()[field] -= by }) })
}

// vmclockLate shows the guest a changed page at first.
func vmclockLate(change func(page []byte)) func(*machine) {
	return lateBy3Records(func(m *machine) (fix func()) {
		page := m.vmclock()
		right := bytes.Clone(page)
		change(page)
		return func() { copy(page, right) }
	})
}

var vmclockMutants = []Mutant{
	{
		ID: "vmclock-counter-kept", Title: "A restore changes the VMClock's disruption marker, but not its generation counter",
		Requirements: of("GEN-4"), Aim: of("gen/vmclock-changes"), vm: takeBack(vmclockGeneration, 1),
	},
	{
		ID: "vmclock-without-counter", Title: "The VMClock has no generation counter, and says so",
		Requirements: of("GEN-4"), Aim: of("gen/vmclock-changes"), ownTemplates: true,
		vm: func(m *machine) { m.after(vmm.PhaseStart, func() { m.vmclock()[vmclockFlags+1] &^= 1 }) },
	},
	{
		ID: "vmclock-marker-kept", Title: "A restore changes the VMClock's generation counter, but not its disruption marker",
		Requirements: of("GEN-4"), Aim: of("gen/vmclock-changes"), vm: takeBack(vmclockMarker, 1),
	},
	{
		ID: "vmclock-sequence-kept", Title: "A restore changes the VMClock's fields under the same sequence count",
		Requirements: of("GEN-4"), Aim: of("gen/vmclock-changes"), vm: takeBack(vmclockSequence, 2),
	},
	{
		ID: "vmclock-after-start", Title: "The VMClock is updated just after the VPs start",
		Requirements: of("GEN-4"), Aim: of("gen/vmclock-first"),
		vm: vmclockLate(func(page []byte) {
			page[vmclockSequence] -= 2
			page[vmclockMarker]--
			page[vmclockGeneration]--
		}),
	},
	{
		ID: "vmclock-half-written", Title: "The VPs start in the middle of the VMClock's update",
		Requirements: of("GEN-4"), Aim: of("gen/vmclock-first"),
		vm: vmclockLate(func(page []byte) {
			page[vmclockSequence]--
			page[vmclockGeneration]--
		}),
	},
	{
		ID: "vmclock-counts-resume", Title: "A resume raises the VMClock's generation counter",
		Requirements: of("GEN-4"), Aim: of("gen/vmclock-stays"),
		vm: onResume(func(m *machine) { m.vmclock()[vmclockGeneration]++ }),
	},
	{
		ID: "vmclock-counts-snapshot", Title: "A snapshot raises the generation counter of its source's VMClock",
		Requirements: of("GEN-4"), Aim: of("gen/vmclock-stays"),
		vm: func(m *machine) { m.after(vmm.PhaseThaw, func() { m.vmclock()[vmclockGeneration]++ }) },
	},
}
