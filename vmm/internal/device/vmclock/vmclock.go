// Package vmclock is the page of the UAPI group's VMClock device, version 1. This one gives no time: it only tells
// a guest that it has been restored. All of its state is in the page, and so in the guest's memory.
package vmclock

import "encoding/binary"

// Size is that of the page.
const Size = 4096

const magic = 0x4b4c4356

// The offsets of the fields.
const (
	magicAt      = 0
	sizeAt       = 4
	versionAt    = 8
	counterIDAt  = 10
	sequenceAt   = 12
	markerAt     = 16
	flagsAt      = 24
	generationAt = 104
)

var le = binary.LittleEndian

// Init fills a page that is still zero.
func Init(page []byte) {
	const noCounter, hasGeneration, notifies = 0xff, 1 << 8, 1 << 9
	le.PutUint32(page[magicAt:], magic)
	le.PutUint32(page[sizeAt:], Size)
	le.PutUint16(page[versionAt:], 1)
	page[counterIDAt] = noCounter
	le.PutUint64(page[flagsAt:], hasGeneration|notifies)
}

// Advance records a restore. No VP may be running. It leaves alone the memory of a guest that booted without the device.
func Advance(page []byte) {
	if le.Uint32(page[magicAt:]) != magic {
		return
	}
	// A reader that the snapshot stopped half way finds a new sequence count, and starts again.
	le.PutUint32(page[sequenceAt:], (le.Uint32(page[sequenceAt:])|1)+1)
	for _, field := range []int{markerAt, generationAt} {
		le.PutUint64(page[field:], le.Uint64(page[field:])+1)
	}
}
