package memory

import (
	"github.com/clonecheck/clonecheck/guestagent/probe"
	"github.com/clonecheck/clonecheck/harness"
	"github.com/clonecheck/clonecheck/harness/adapter"
	"github.com/clonecheck/clonecheck/suites/internal/resources"
	"github.com/clonecheck/clonecheck/suites/rig"
)

const chainPages = 2048

// chain is a VM with its latest snapshot.
type chain struct {
	*rig.VM
	latest *rig.Snapshot
}

// startChain takes a full snapshot of a guest whose pattern has the key 1.
func startChain(source *rig.VM) *chain {
	rig.Ask(source, probe.FillMemory, probe.Fill{Key: 1, Pages: chainPages})
	return &chain{source, source.Snapshot(rig.Capture{Unprepared: true, Full: true})}
}

func (c *chain) stamp(key uint64, pages int) {
	rig.Ask(c.VM, probe.FillMemory, probe.Fill{Key: key, Pages: pages})
}

func (c *chain) extend() {
	c.latest = c.Snapshot(rig.Capture{Unprepared: true, Parent: c.latest})
}

// check returns a clone of the latest link, and ends the case if its memory is wrong. If a full snapshot is no better,
// the diffs are not to blame.
func (c *chain) check(checker harness.Checker, what string, read reading) *rig.VM {
	t := c.T
	clone, found := inspect(c.latest, read)
	if found != allRight {
		clone.Destroy()
		_, control := inspect(c.Snapshot(rig.Capture{Unprepared: true, Full: true, Last: true}), read)
		t.Must(harness.Equal(t.For(rig.Liveness).Risking(rig.Death), "a clone of a full snapshot", allRight, control))
	}
	t.Must(harness.Equal(checker, what, allRight, found))
	return clone
}

func diffChain(t *harness.T) {
	c := startChain(rig.Boot(t, rig.Guest{VPs: 1}))
	c.stamp(2, chainPages)
	c.extend()
	c.check(t.Checker, "a clone of the first diff", stamps(probe.Stamps{Rest: 2})).Destroy()
	// Pages that were in the last diff must be tracked again.
	c.stamp(3, chainPages/4)
	c.extend()
	clone := c.check(t.Checker, "a clone of the second diff", stamps(probe.Stamps{Pages: chainPages / 4, Head: 3, Rest: 2}))

	if t.Description.Has(adapter.CapturesClones) {
		c.Destroy()
		c = &chain{clone, c.latest}
		c.stamp(4, chainPages/2)
		c.extend()
		clone = c.check(t.Checker, "a clone of a clone's diff", stamps(probe.Stamps{Pages: chainPages / 2, Head: 4, Rest: 2}))
	} else {
		t.Unprovenf("a chain that a clone carries on: the target cannot capture a clone")
	}
	clone.Destroy()
	// In a diff, a page of zeros is not the same as a hole.
	rig.Ask(c.VM, probe.ZeroMemory, chainPages/8)
	c.extend()
	c.check(t.Checker, "pages that were cleared", asking(smallRead, probe.CheckZeros, chainPages/8))
}

// diffHighMemory has no full snapshot, for which few hosts have room.
func diffHighMemory(t *harness.T) {
	const memoryMiB, pages = 4096, 512
	resources.NeedRoom(t, 2, memoryMiB)
	source := rig.Boot(t, rig.Guest{VPs: 1, MemoryMiB: memoryMiB})
	if filled := rig.Ask(source, probe.FillMemory, probe.Fill{Key: 1, Pages: pages}); filled.Highest < 1<<32 {
		t.Brokenf("the guest put no page of the pattern above 4 GiB; its highest is at %#x", filled.Highest)
	}
	c := &chain{source, source.Snapshot(rig.Capture{Unprepared: true})}
	c.stamp(2, pages/2)
	c.extend()
	c.Destroy()
	_, found := inspect(c.latest, stamps(probe.Stamps{Pages: pages / 2, Head: 2, Rest: 1}))
	harness.Equal(t, "a clone of a diff of a guest with 4 GiB", allRight, found)
}

// diffDisk reads a disk into pages that no vCPU has touched since the last snapshot.
func diffDisk(t *harness.T) {
	const pages, onDisk = 256, 2
	source := rig.Boot(t, rig.Guest{VPs: 1, Devices: []string{adapter.Disk}})
	if lacks := rig.Ask(source, probe.OpenDisk, rig.None); lacks != "" {
		t.Unavailablef("the guest's kernel lacks %s", lacks)
	}
	rig.Ask(source, probe.FillMemory, probe.Fill{Key: onDisk, Pages: chainPages})
	rig.Ask(source, probe.CopyPages, probe.DiskPages{Pages: pages, ToDisk: true})
	c := startChain(source)
	rig.Ask(source, probe.CopyPages, probe.DiskPages{Pages: pages})
	c.extend()
	c.check(t.Checker, "a clone of a diff that follows a read from the disk", stamps(probe.Stamps{Pages: pages, Head: onDisk, Rest: 1}))
}
