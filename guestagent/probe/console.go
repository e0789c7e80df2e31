package probe

import (
	"errors"
	"fmt"
	"hash/crc32"
	"os"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"github.com/clonecheck/clonecheck/guestagent/internal/cpulist"
	"github.com/clonecheck/clonecheck/guestagent/internal/vmclock"
	"github.com/clonecheck/clonecheck/guestagent/protocol"
)

func openConsole() (int, error) {
	console, err := unix.Open("/dev/ttyS0", unix.O_WRONLY|unix.O_NOCTTY|unix.O_CLOEXEC, 0)
	if err != nil {
		return 0, fmt.Errorf("opening the console: %w", err)
	}
	return console, nil
}

func printToConsole(text string) error {
	console, err := openConsole()
	if err != nil {
		return err
	}
	_, err = unix.Write(console, []byte(text))
	return errors.Join(err, unix.Close(console))
}

// Print hands a short text to the console's driver, and does not wait for it to leave the guest.
var Print = define("print", func(_ *server, text string) (None, error) { return None{}, printToConsole(text) })

// GenerationDigest stands for all 16 bytes of an ID in the console counter's records.
func GenerationDigest(id protocol.Generation) uint32 { return crc32.ChecksumIEEE(id[:]) }

// generation is zero if the ID cannot be read.
func (s *server) generation() (id protocol.Generation) {
	if s.device != nil {
		id, _ = s.device.Read()
	}
	return id
}

// VMClockDigest stands for a reading of the VMClock in those records.
func VMClockDigest(reading vmclock.Reading) uint32 {
	return crc32.ChecksumIEEE(fmt.Append(nil, reading))
}

// CountGeneration has a VP write "{N:XXXXXXXX}" to the console without a break, where N counts from 0 and
// the rest is the GenerationDigest in hex. A record has left the guest before the ID is read for the next.
var CountGeneration = define("count-generation", func(s *server, vp int) (None, error) {
	return s.startCounter(vp, func() uint32 { return GenerationDigest(s.generation()) })
})

// CountVMClock is CountGeneration with the VMClockDigest.
var CountVMClock = define("count-vmclock", func(s *server, vp int) (None, error) {
	return s.startCounter(vp, func() uint32 { return VMClockDigest(s.vmclock.Read()) })
})

func (s *server) startCounter(vp int, digest func() uint32) (None, error) {
	console, err := openConsole()
	if err != nil {
		return None{}, err
	}
	var stop atomic.Bool
	wait := startOnEach([]int{vp}, func(int) (_ None, err error) {
		for n := 0; !stop.Load() && err == nil; n++ {
			err = writeAndDrain(console, fmt.Appendf(nil, "{%d:%08x}", n, digest()))
		}
		return None{}, errors.Join(err, unix.Close(console))
	})
	s.stopCounter = func() error {
		stop.Store(true)
		_, err := wait()
		return err
	}
	return None{}, nil
}

// writeAndDrain ends with tcdrain(3), which is TCSBRK with a non-zero argument.
func writeAndDrain(tty int, text []byte) error {
	for {
		var err error
		if len(text) > 0 {
			var n int
			n, err = unix.Write(tty, text)
			text = text[max(n, 0):]
		} else if err = unix.IoctlSetInt(tty, unix.TCSBRK, 1); err == nil {
			return nil
		}
		if err != nil && !errors.Is(err, unix.EINTR) {
			return err
		}
	}
}

// StopConsoleCounter returns once the console counter's last record is out.
var StopConsoleCounter = define("stop-console-counter", func(s *server, _ None) (None, error) {
	if s.stopCounter == nil {
		return None{}, errors.New("no console counter was started")
	}
	return None{}, s.stopCounter()
})

// StartHeartbeat has each online VP write a dot to the console at an interval, for as long as the guest lives.
// The dots go through the kernel's log, which prints on the writer's VP and waits for no interrupt. So they also
// show a VP that runs alone, or while the devices are stopped.
var StartHeartbeat = define("start-heartbeat", func(_ *server, interval time.Duration) (None, error) {
	vps, err := cpulist.Online()
	if err != nil {
		return None{}, err
	}
	// Each byte costs exits, and a timestamp would be most of them.
	if err := os.WriteFile("/sys/module/printk/parameters/time", []byte("N"), 0); err != nil {
		return None{}, err
	}
	log, err := unix.Open("/dev/kmsg", unix.O_WRONLY|unix.O_CLOEXEC, 0)
	if err != nil {
		return None{}, fmt.Errorf("opening /dev/kmsg: %w", err)
	}
	startOnEach(vps, func(int) (_ None, err error) {
		// A quiet console still prints an alert.
		alert := []byte("<1>.\n")
		for err == nil {
			sleepOnVP(interval)
			_, err = unix.Write(log, alert)
		}
		return None{}, err
	})
	return None{}, nil
})

// RunMark is what StartRunMarks has the guest write.
const RunMark = "~"

// StartRunMarks has the guest write RunMark to its console every few milliseconds, so that a snapshot
// which is taken now shows on the console as soon as its VPs run. The marks stop at the next
// request to the probe, or after one mark under a new generation ID.
var StartRunMarks = define("start-run-marks", func(s *server, _ None) (None, error) {
	console, err := openConsole()
	if err != nil {
		return None{}, err
	}
	requests, parent := s.requests.Load(), s.generation()
	go func() {
		defer unix.Close(console)
		for cloned := false; !cloned && s.requests.Load() == requests; time.Sleep(5 * time.Millisecond) {
			// The ID is read first, so that a mark follows the boundary wherever in the loop it falls.
			cloned = s.generation() != parent
			_, _ = unix.Write(console, []byte(RunMark)) // The host checks that marks arrive.
		}
	}()
	return None{}, nil
})
