package probe

import (
	"encoding/binary"
	"errors"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"
)

// Draw is 64 bits from the kernel's generator, and the CPU's counter just before they were drawn.
type Draw struct{ Counter, Value uint64 }

// mostDraws fits in a reply.
const mostDraws = 3000

// StartDraws has VP 0 read /dev/urandom at an interval, ahead of every other thread. After a boundary, its draw thus comes
// before a periodic reseed that has become due, which is a worker thread's job.
var StartDraws = define("start-draws", func(s *server, interval time.Duration) (None, error) {
	// getrandom(2) may be served by the vDSO, from a state of its own.
	device, err := unix.Open("/dev/urandom", unix.O_RDONLY|unix.O_CLOEXEC, 0)
	if err != nil {
		return None{}, os.NewSyscallError("opening /dev/urandom", err)
	}
	var stop atomic.Bool
	started := make(chan struct{}, 1)
	wait := startOnEach([]int{0}, func(int) ([]Draw, error) {
		draws, value := make([]Draw, 0, mostDraws), make([]byte, 8)
		err := takeVP()
		started <- struct{}{}
		// The last draw comes after the request to stop, and so after any boundary.
		for last := false; err == nil && !last; sleepOnVP(interval) {
			last = stop.Load() || len(draws) == mostDraws-1
			counter := readCounter()
			if _, err = unix.Read(device, value); err == nil {
				draws = append(draws, Draw{counter, binary.LittleEndian.Uint64(value)})
			}
		}
		return draws, errors.Join(err, yieldVP(), unix.Close(device))
	})
	<-started
	s.stopDraws = sync.OnceValues(func() ([]Draw, error) {
		stop.Store(true)
		draws, err := wait()
		return draws[0], err
	})
	return None{}, nil
})

// StopDraws returns the draws since StartDraws. It may be repeated.
var StopDraws = define("stop-draws", func(s *server, _ None) ([]Draw, error) {
	if s.stopDraws == nil {
		return nil, errors.New("no draws were started")
	}
	return s.stopDraws()
})
