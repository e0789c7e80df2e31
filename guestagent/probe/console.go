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
	console, err := unix.Open(consoleDevice(), unix.O_WRONLY|unix.O_NOCTTY|unix.O_CLOEXEC, 0)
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
	return s.startCounter(vp, 1, func() uint32 { return GenerationDigest(s.generation()) })
})

// CountVMClock is CountGeneration with the VMClockDigest.
var CountVMClock = define("count-vmclock", func(s *server, vp int) (None, error) {
	return s.startCounter(vp, 1, func() uint32 { return VMClockDigest(s.vmclock.Read()) })
})

// BurstRecords is the number of records that CountInBursts hands to the console's driver at once. That is many times
// what a UART's FIFO takes, so the driver needs the interrupt of an empty transmitter again and again.
const BurstRecords = 12

// BurstDigest is in each record of CountInBursts. No digit follows itself, so a repeated one shows.
const BurstDigest = 0x89abcdef

// CountInBursts is CountGeneration with BurstDigest, and with BurstRecords in each write.
var CountInBursts = define("count-in-bursts", func(s *server, vp int) (None, error) {
	return s.startCounter(vp, BurstRecords, func() uint32 { return BurstDigest })
})

// CountRecords is CountInBursts with one record in each write.
var CountRecords = define("count-records", func(s *server, vp int) (None, error) {
	return s.startCounter(vp, 1, func() uint32 { return BurstDigest })
})

// AppendRecord adds a record of the console counter to text.
func AppendRecord(text []byte, number int, digest uint32) []byte {
	return fmt.Appendf(text, "{%d:%08x}", number, digest)
}

func (s *server) startCounter(vp, perWrite int, digest func() uint32) (None, error) {
	console, err := openConsole()
	if err != nil {
		return None{}, err
	}
	var stop atomic.Bool
	wait := startOnEach([]int{vp}, func(int) (_ None, err error) {
		for n := 0; !stop.Load() && err == nil; n += perWrite {
			var text []byte
			for i := range perWrite {
				text = AppendRecord(text, n+i, digest())
			}
			err = writeAndDrain(console, text)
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
// request to the probe, or after one mark under a new generation ID. If they do not leave, the guest says so through
// its kernel's log.
var StartRunMarks = define("start-run-marks", func(s *server, _ None) (None, error) {
	console, err := openConsole()
	if err != nil {
		return None{}, err
	}
	requests, parent := s.requests.Load(), s.generation()
	go func() {
		defer unix.Close(console)
		var watch stallWatch
		for cloned := false; s.requests.Load() == requests; time.Sleep(5 * time.Millisecond) {
			if waiting := watch.look(console); cloned && !waiting {
				return
			}
			if !cloned {
				// The ID is read first, so that a mark follows the boundary wherever in the loop it falls.
				cloned = s.generation() != parent
				_, _ = unix.Write(console, []byte(RunMark)) // The host checks that marks arrive.
			}
		}
	}()
	return None{}, nil
})
