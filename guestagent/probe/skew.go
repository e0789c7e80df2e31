package probe

import (
	"math"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"github.com/clonecheck/clonecheck/guestagent/internal/cpulist"
)

// Handoff is the smallest step from a reading on one VP to a later reading on another. A negative step is
// a skew; a positive one is the largest skew in that direction that could have gone unseen.
type Handoff struct {
	From, To  int
	TSC       int64
	Monotonic time.Duration
}

// PassClocks hands readings back and forth, the given number of times, between every two online VPs.
var PassClocks = define("pass-clocks", func(_ *server, rounds int) ([]Handoff, error) {
	vps, err := cpulist.Online()
	if err != nil {
		return nil, err
	}
	var all []Handoff
	for i, first := range vps {
		for _, second := range vps[i+1:] {
			both, err := passClocks(first, second, rounds)
			if err != nil {
				return nil, err
			}
			all = append(all, both...)
		}
	}
	return all, nil
})

// mailbox carries one reading at a time. The receiver spins first, which is quickest where VPs run in
// parallel, and then sleeps on the bell, which is quickest where they share a host CPU.
type mailbox struct {
	tsc       atomic.Uint64
	monotonic time.Duration
	bell      int
}

func (m *mailbox) post() error {
	m.monotonic = readClock(unix.CLOCK_MONOTONIC)
	m.tsc.Store(readCounter())
	_, err := unix.Write(m.bell, []byte{1, 0, 0, 0, 0, 0, 0, 0})
	return err
}

func (m *mailbox) take(smallest *Handoff) error {
	for spins := 0; spins < 20_000 && m.tsc.Load() == 0; {
		spins++
	}
	rung := m.tsc.Load() == 0
	ring := make([]byte, 8)
	if rung {
		if err := readFully(m.bell, ring); err != nil {
			return err
		}
	}
	theirs := m.tsc.Swap(0)
	smallest.TSC = min(smallest.TSC, int64(readCounter()-theirs))
	smallest.Monotonic = min(smallest.Monotonic, readClock(unix.CLOCK_MONOTONIC)-m.monotonic)
	if rung {
		return nil
	}
	return readFully(m.bell, ring)
}

func passClocks(first, second, rounds int) ([]Handoff, error) {
	inbox := map[int]*mailbox{}
	for _, vp := range []int{first, second} {
		bell, err := unix.Eventfd(0, unix.EFD_CLOEXEC)
		if err != nil {
			return nil, err
		}
		defer unix.Close(bell)
		inbox[vp] = &mailbox{bell: bell}
	}
	return startOnEach([]int{first, second}, func(vp int) (Handoff, error) {
		other := first + second - vp
		smallest := Handoff{From: other, To: vp, TSC: math.MaxInt64, Monotonic: math.MaxInt64}
		for turn := range 2 * rounds {
			var err error
			if (turn%2 == 0) == (vp == first) {
				err = inbox[other].post()
			} else {
				err = inbox[vp].take(&smallest)
			}
			if err != nil {
				return smallest, err
			}
		}
		return smallest, nil
	})()
}
