package generation

import (
	"fmt"
	"math/bits"

	"github.com/clonecheck/clonecheck/guestagent/protocol"
	"github.com/clonecheck/clonecheck/harness"
)

// A random bit is the same in six IDs with a chance of 1/32. A version-4 UUID has 6 fixed bits and 122 random ones, so it has more
// than mostFixedBits with a chance of under 1e-13. A counter, a time or a process number leaves 64 or more as they are.
const (
	sampledIDs    = 6
	mostFixedBits = 31
)

// fixedBits counts the positions at which all the IDs have the same bit.
func fixedBits(ids []protocol.Generation) (count int) {
	for at := range ids[0] {
		var varying byte
		for _, id := range ids {
			varying |= id[at] ^ ids[0][at]
		}
		count += bits.OnesCount8(^varying)
	}
	return count
}

// checkUnpredictable takes at least sampledIDs. It cannot see through a hash of a time or a process number.
func checkUnpredictable(t *harness.T, ids []protocol.Generation) {
	fixed := fixedBits(ids)
	harm := harness.Major("The ID is a counter, a time or the like, so a clone on another host can get the same one, and it adds no secret to the kernel's reseed.")
	t.Risking(harm).Check("bits that are the same in every clone's ID", fixed <= mostFixedBits,
		fmt.Sprintf("at most %d of 128, as in random IDs", mostFixedBits), fmt.Sprintf("%d, in %v", fixed, ids))
}
