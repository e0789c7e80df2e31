package probe

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"math"
)

// A test disk starts with a ring of slots for numbered blocks, and DiskLabel follows that.
const (
	DiskBlockBytes = 4096
	DiskSlots      = 128
	DiskRingBytes  = DiskSlots * DiskBlockBytes
	// DiskLabel tells the disk from any that the user's settings add.
	DiskLabel = "clonecheck test disk"
	// DiskRound is the number of blocks that the guest submits at once, and then waits for.
	DiskRound = 8

	// diskStride keeps the blocks of a round apart, so that Linux cannot merge their requests.
	diskStride = 5
	diskOwners = 16
)

// DiskBlock is what a slot holds: a number, and the owner that tells one VM's blocks from another's.
type DiskBlock uint64

// The contents that are no numbered block.
const (
	BlankBlock DiskBlock = 0
	TornBlock  DiskBlock = math.MaxUint64
)

// DiskRing is what each slot holds.
type DiskRing [DiskSlots]DiskBlock

// NewDiskBlock takes an owner from 0 to 15.
func NewDiskBlock(number, owner int) DiskBlock { return DiskBlock((number+1)*diskOwners + owner) }

// DiskSlot returns the place of a number.
func DiskSlot(number int) int { return number * diskStride % DiskSlots }

// Numbered returns the number and the owner, unless the block is blank or torn.
func (b DiskBlock) Numbered() (number, owner int, ok bool) {
	return int(b/diskOwners) - 1, int(b % diskOwners), b >= diskOwners && b != TornBlock
}

func (b DiskBlock) String() string {
	if number, owner, ok := b.Numbered(); ok {
		return fmt.Sprintf("block %d of writer %d", number, owner)
	}
	if b == BlankBlock {
		return "zeros"
	}
	return "no whole block"
}

// encode makes each word depend on the block and on its place in it. BlankBlock is all zeros.
func (b DiskBlock) encode(data []byte) {
	for at := 0; at < DiskBlockBytes; at += 8 {
		binary.LittleEndian.PutUint64(data[at:], uint64(b)*uint64(2*at+1))
	}
}

func decodeDiskBlock(data []byte) DiskBlock {
	block := DiskBlock(binary.LittleEndian.Uint64(data))
	var whole [DiskBlockBytes]byte
	if block.encode(whole[:]); !bytes.Equal(data[:DiskBlockBytes], whole[:]) {
		return TornBlock
	}
	return block
}

// DecodeDiskRing reads the start of a test disk.
func DecodeDiskRing(data *[DiskRingBytes]byte) (ring DiskRing) {
	for slot := range ring {
		ring[slot] = decodeDiskBlock(data[slot*DiskBlockBytes:])
	}
	return ring
}
