package devices

import (
	"fmt"
	"math"
	"slices"

	"github.com/clonecheck/clonecheck/guestagent/probe"
	"github.com/clonecheck/clonecheck/harness"
	"github.com/clonecheck/clonecheck/harness/adapter"
	"github.com/clonecheck/clonecheck/suites/rig"
)

// enoughBlocks is more than the guest's kernel can have had in its buffers, with those that the probe keeps on top.
const enoughBlocks = 16

// awaitBlocks waits for as long as the guest's reads make progress.
func awaitBlocks(vm *rig.VM, from int) (drawn probe.Drawn, enough bool) {
	drawn.Blocks = from
	for moving := true; moving && drawn.Blocks < from+enoughBlocks; {
		before := drawn.Blocks
		moving = rig.Eventually(vm.T, stallTimeout(vm.T), func() bool {
			drawn = rig.Ask(vm, probe.BlocksDrawn, rig.None)
			return drawn.Blocks > before
		})
	}
	return drawn, drawn.Blocks >= from+enoughBlocks
}

// bootRNG returns a guest whose entropy device has been seen to work.
func bootRNG(t *harness.T, rate int) *rig.VM {
	vm := rig.Boot(t, rig.Guest{VPs: 1, Devices: []string{adapter.RNG}, Rate: rate})
	t.Weigh(harness.Major("The guest's kernel gets no more entropy from its host, and a reader of /dev/hwrng hangs."))
	rig.Ask(vm, probe.OpenRNG, rig.None)
	if drawn, enough := awaitBlocks(vm, rig.Ask(vm, probe.DrawBlocks, enoughBlocks)); !enough {
		t.Brokenf("before any pause or snapshot, the entropy device gave %d blocks of %d %s", drawn.Blocks, enoughBlocks, drawn.Error)
	}
	return vm
}

// checkDraws reads more, after any read that is under way, and returns the last of it.
func checkDraws(vm *rig.VM, when string) []byte {
	from := rig.Ask(vm, probe.DrawBlocks, enoughBlocks)
	drawn, enough := awaitBlocks(vm, from)
	vm.T.Must(vm.T.Check(when+": reads of the entropy device end", enough, enoughBlocks, fmt.Sprint(drawn.Blocks-from, " ", drawn.Error)))
	return drawn.Last
}

func idleRNG(t *harness.T) {
	// Bytes that differ show nothing, but no two pieces of this length are equal by chance.
	const piece = 16
	var pieces []string
	draw := func(vm *rig.VM, when string) {
		for bytes := range slices.Chunk(checkDraws(vm, when), piece) {
			pieces = append(pieces, string(bytes))
		}
	}
	cross(bootRNG(t, 0), dev1, func(*rig.VM) crossing {
		return crossing{after: func(vm *rig.VM, when string) {
			if draw(vm, when); vm.From != nil {
				sibling := vm.From.Raw()
				draw(sibling, when+", in a sibling")
				sibling.Destroy()
			}
		}}
	})
	drawn := len(pieces)
	slices.Sort(pieces)
	t.Weigh(harness.Critical("Clones feed the same bytes to their kernels' generators."))
	harness.Equal(t, "pieces of the device's output that repeat", 0, drawn-len(slices.Compact(pieces)))
}

// busyRNG has the guest read without a break. Under a rate limit, a request is nearly always waiting in the device.
func busyRNG(t *harness.T) {
	const rate = 50
	cross(bootRNG(t, rate), dev1, func(source *rig.VM) crossing {
		if _, reading := awaitBlocks(source, rig.Ask(source, probe.DrawBlocks, math.MaxInt32)); !reading {
			t.Unprovenf("an entropy device that is busy at the boundary: reads had stalled before it")
		}
		return crossing{after: func(vm *rig.VM, when string) { checkDraws(vm, when) }}
	})
}
