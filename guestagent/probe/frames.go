package probe

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"maps"
	"math/rand/v2"
	"sync"
)

const (
	// etherType is the first of IEEE 802's two for local experiments.
	etherType = 0x88b5
	// frameStart is the broadcast address, a locally administered one, and etherType.
	frameStart = "\xff\xff\xff\xff\xff\xff\x02\x00\x00\x00\x00\x01\x88\xb5"

	etherTypeOffset             = 12
	shortestFrame, longestFrame = 60, 1514
)

// NumberedFrame returns an Ethernet frame of a flow. Its length and every byte follow from the two numbers.
func NumberedFrame(flow, number uint32) []byte {
	random := rand.NewPCG(uint64(flow), uint64(number))
	length := shortestFrame + int(random.Uint64()%(longestFrame-shortestFrame+1))
	frame := append(make([]byte, 0, length+8), frameStart...)
	frame = binary.BigEndian.AppendUint32(binary.BigEndian.AppendUint32(frame, flow), number)
	for len(frame) < length {
		frame = binary.BigEndian.AppendUint64(frame, random.Uint64())
	}
	return frame[:length]
}

// Flow is the intact frames of one flow that have arrived.
type Flow struct {
	Frames          int
	Lowest, Highest uint32
}

// Arrivals is what one end of a link has received.
type Arrivals struct {
	Flows map[uint32]Flow
	// Corrupt counts the frames that differ from what was sent, and FirstCorrupt describes one.
	Corrupt      int
	FirstCorrupt string
}

// Tally sorts the frames that arrive. It is safe for concurrent use.
type Tally struct {
	mu       sync.Mutex
	arrivals Arrivals
}

// Add counts a frame. It ignores other protocols, with which a VMM or a kernel may announce itself.
func (t *Tally) Add(frame []byte) {
	if len(frame) < len(frameStart) || binary.BigEndian.Uint16(frame[etherTypeOffset:]) != etherType {
		return
	}
	var numbers [8]byte
	copy(numbers[:], frame[len(frameStart):])
	id, number := binary.BigEndian.Uint32(numbers[:]), binary.BigEndian.Uint32(numbers[4:])
	sent := NumberedFrame(id, number)
	t.mu.Lock()
	defer t.mu.Unlock()
	a := &t.arrivals
	if !bytes.Equal(frame, sent) {
		same := 0
		for same < min(len(frame), len(sent)) && frame[same] == sent[same] {
			same++
		}
		if a.Corrupt++; a.Corrupt == 1 {
			a.FirstCorrupt = fmt.Sprintf("frame %d has %d bytes for %d, and differs from byte %d", number, len(frame), len(sent), same)
		}
		return
	}
	if a.Flows == nil {
		a.Flows = map[uint32]Flow{}
	}
	flow, known := a.Flows[id]
	if !known {
		flow.Lowest = number
	}
	a.Flows[id] = Flow{flow.Frames + 1, min(flow.Lowest, number), max(flow.Highest, number)}
}

// Arrivals returns the counts so far.
func (t *Tally) Arrivals() Arrivals {
	t.mu.Lock()
	defer t.mu.Unlock()
	arrivals := t.arrivals
	arrivals.Flows = maps.Clone(arrivals.Flows)
	return arrivals
}
