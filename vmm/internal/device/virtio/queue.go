package virtio

import (
	"encoding/binary"
	"errors"
	"fmt"

	"github.com/clonecheck/clonecheck/vmm/internal/guestmem"
)

// MaxQueueSize is the most descriptors that a queue can have.
const MaxQueueSize = 256

const (
	descriptorSize, ringHeaderSize, availableEntrySize, usedEntrySize = 16, 4, 2, 8

	descriptorNext, descriptorWritable, descriptorIndirect = 1, 2, 4

	availableNoInterrupt = 1
)

var le = binary.LittleEndian

// QueueState is a queue's registers and the device's place in its rings.
type QueueState struct {
	Size        uint32 `json:"size"`
	Ready       bool   `json:"ready"`
	Descriptors uint64 `json:"descriptors"`
	Available   uint64 `json:"available"`
	Used        uint64 `json:"used"`
	// Next indexes both rings, because each chain is returned before another is taken.
	Next uint16 `json:"next"`
}

func (s *QueueState) validate() error {
	if s.Size == 0 || s.Size > MaxQueueSize || s.Size&(s.Size-1) != 0 {
		return fmt.Errorf("size %d is not a power of two up to %d", s.Size, MaxQueueSize)
	}
	if s.Descriptors%descriptorSize != 0 || s.Available%2 != 0 || s.Used%4 != 0 {
		return errors.New("a ring is misaligned")
	}
	return nil
}

// Queue is a split virtqueue. It never asks the driver to hold back a notification, so there is none to
// lose. Its methods are for a ready queue.
type Queue struct {
	state  QueueState
	memory *guestmem.Memory

	descriptors, available, used []byte
	// returned counts the descriptors used since the driver was last considered for an interrupt.
	returned int
	// buffers is the chain in hand, and request and reply are its two parts.
	buffers        [][]byte
	request, reply Chain
}

// enable finds the rings in RAM.
func (q *Queue) enable() error {
	s := &q.state
	s.Ready = false
	if err := s.validate(); err != nil {
		return err
	}
	var errs [3]error
	size := uint64(s.Size)
	q.descriptors, errs[0] = q.memory.Slice(s.Descriptors, size*descriptorSize)
	q.available, errs[1] = q.memory.Slice(s.Available, ringHeaderSize+size*availableEntrySize)
	q.used, errs[2] = q.memory.Slice(s.Used, ringHeaderSize+size*usedEntrySize)
	err := errors.Join(errs[:]...)
	s.Ready = err == nil
	return err
}

// Offered counts the chains that the driver has ever made available, modulo 65536.
func (q *Queue) Offered() uint16 { return uint16(guestmem.Word(q.available).Load() >> 16) }

// Pending counts the chains that wait for the device.
func (q *Queue) Pending() int { return int(q.Offered() - q.state.Next) }

// Use passes the next pending chain to serve, and returns it to the driver with the number of bytes
// that serve wrote. Every buffer of the chain must be writable, or none, as the argument says. After an
// error the queue is of no further use.
func (q *Queue) Use(writable bool, serve func(*Chain) (written int, err error)) error {
	return q.Exchange(func(request, reply *Chain) (int, error) {
		wanted, other := request, reply
		if writable {
			wanted, other = reply, request
		}
		if len(other.buffers) > 0 {
			return 0, errors.New("a descriptor has the wrong flags for its queue")
		}
		return serve(wanted)
	})
}

// Exchange is Use for a chain whose readable buffers are followed by writable ones.
func (q *Queue) Exchange(serve func(request, reply *Chain) (written int, err error)) error {
	if pending := q.Pending(); pending == 0 || pending > int(q.state.Size) {
		return fmt.Errorf("the driver offers %d chains in a queue of %d", pending, q.state.Size)
	}
	slot := uint32(q.state.Next) % q.state.Size
	head := le.Uint16(q.available[ringHeaderSize+slot*availableEntrySize:])
	if err := q.walk(head); err != nil {
		return err
	}
	written, err := serve(&q.request, &q.reply)
	if err != nil {
		return err
	}
	entry := q.used[ringHeaderSize+slot*usedEntrySize:]
	le.PutUint32(entry, uint32(head))
	le.PutUint32(entry[4:], uint32(written))
	q.state.Next++
	// The atomic store also orders this before wantsInterrupt reads the driver's flags.
	guestmem.Word(q.used).Store(uint32(q.state.Next) << 16)
	q.returned += len(q.buffers)
	return nil
}

func (q *Queue) walk(index uint16) error {
	q.buffers, q.request, q.reply = q.buffers[:0], Chain{}, Chain{}
	readable := 0
	for range q.state.Size {
		if uint32(index) >= q.state.Size {
			return fmt.Errorf("descriptor %d is outside a queue of %d", index, q.state.Size)
		}
		// The guest can change the descriptor at any time, so it is read once.
		descriptor := [descriptorSize]byte(q.descriptors[int(index)*descriptorSize:])
		flags := le.Uint16(descriptor[12:])
		writable := flags&descriptorWritable != 0
		if flags&descriptorIndirect != 0 || !writable && readable < len(q.buffers) {
			return fmt.Errorf("descriptor %d has the wrong flags, %#x", index, flags)
		}
		buffer, err := q.memory.Slice(le.Uint64(descriptor[:]), uint64(le.Uint32(descriptor[8:])))
		if err != nil {
			return err
		}
		if q.buffers = append(q.buffers, buffer); writable {
			q.reply.length += len(buffer)
		} else {
			q.request.length += len(buffer)
			readable++
		}
		if flags&descriptorNext == 0 {
			q.request.buffers, q.reply.buffers = q.buffers[:readable], q.buffers[readable:]
			return nil
		}
		index = le.Uint16(descriptor[14:])
	}
	return errors.New("a descriptor chain loops")
}

func (q *Queue) wantsInterrupt() bool {
	returned := q.returned > 0
	q.returned = 0
	return returned && q.state.Ready && guestmem.Word(q.available).Load()&availableNoInterrupt == 0
}

// Chain is a cursor over the buffers of one descriptor chain.
type Chain struct {
	buffers [][]byte
	length  int
}

// Len returns the number of bytes after the cursor.
func (c *Chain) Len() int { return c.length }

// Get fills as much of p as it can.
func (c *Chain) Get(p []byte) {
	for len(p) > 0 && c.length > 0 {
		p = p[copy(p, c.Next(len(p))):]
	}
}

// Put stores as much of p as fits.
func (c *Chain) Put(p []byte) {
	for len(p) > 0 && c.length > 0 {
		p = p[copy(c.Next(len(p)), p):]
	}
}

// Next moves over at most n contiguous bytes and returns them. The chain must have some left.
func (c *Chain) Next(n int) []byte {
	part := c.buffers[0]
	if n < len(part) {
		part, c.buffers[0] = part[:n], part[n:]
	} else {
		c.buffers = c.buffers[1:]
	}
	c.length -= len(part)
	return part
}
