package probe

import (
	"fmt"
	"time"

	"golang.org/x/sys/unix"

	"github.com/clonecheck/clonecheck/guestagent/protocol"
)

// RunMark is what StartRunMarks has the guest write.
const RunMark = "~"

// StartRunMarks has the guest write RunMark to its console every few milliseconds, so that a snapshot
// which is taken now shows on the console as soon as its VPs run. The marks stop at the next
// request to the probe, or after one mark under a new generation ID.
var StartRunMarks = define("start-run-marks", func(s *server, _ None) (None, error) {
	console, err := unix.Open("/dev/ttyS0", unix.O_WRONLY|unix.O_NOCTTY|unix.O_CLOEXEC, 0)
	if err != nil {
		return None{}, fmt.Errorf("opening the console: %w", err)
	}
	generation := func() (id protocol.Generation) {
		if s.device != nil {
			id, _ = s.device.Read()
		}
		return id
	}
	requests, parent := s.requests.Load(), generation()
	go func() {
		defer unix.Close(console)
		for cloned := false; !cloned && s.requests.Load() == requests; time.Sleep(5 * time.Millisecond) {
			// The ID is read first, so that a mark follows the boundary wherever in the loop it falls.
			cloned = generation() != parent
			_, _ = unix.Write(console, []byte(RunMark)) // The host checks that marks arrive.
		}
	}()
	return None{}, nil
})
