// Package linux is the real repair.System. It changes the machine that it runs on, as root, so only a
// guest's agent may construct one.
package linux

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"github.com/clonecheck/clonecheck/guestagent/internal/cpulist"
	"github.com/clonecheck/clonecheck/guestagent/protocol"
)

// Holder keeps processes from running.
type Holder interface {
	Freeze(ctx context.Context) error
	Thaw() error
}

// System acts on the running kernel. It lives as long as the process.
type System struct {
	*witness
	held   Holder
	random *os.File
	// apart is open from Freeze until Thaw.
	apart namespaces
}

// Open opens all that a repair needs, so that a missing piece shows at boot and not in a clone. A guest whose
// generationSource is not there fails each prepare, unless deviceOptional is set.
func Open(held Holder, generationSource string, deviceOptional bool) (*System, error) {
	witness, err := openWitness(generationSource, deviceOptional)
	if err != nil {
		return nil, err
	}
	system := &System{witness: witness, held: held}
	if system.random, err = os.OpenFile("/dev/urandom", os.O_RDWR, 0); err != nil {
		return nil, err
	}
	return system, nil
}

// Capabilities implements repair.System.
func (s *System) Capabilities() []protocol.Step {
	_, noHotplug := os.Stat("/sys/devices/system/cpu/hotplug")
	return slices.DeleteFunc(protocol.Steps(), func(step protocol.Step) bool {
		return step == protocol.StepGeneration && s.device == nil || step == protocol.StepVPs && noHotplug != nil
	})
}

// Freeze implements repair.System. It also finds the namespaces, to keep that search off the path of a restore.
func (s *System) Freeze(ctx context.Context) (err error) {
	if err := s.held.Freeze(ctx); err != nil {
		return err
	}
	s.apart.close()
	s.apart, err = findNamespaces()
	return err
}

// Thaw implements repair.System.
func (s *System) Thaw() error {
	s.apart.close()
	return s.held.Thaw()
}

// AwaitGenerator implements repair.System.
func (s *System) AwaitGenerator(ctx context.Context) error {
	// Only a blocking draw makes the kernel gather entropy by itself.
	drawn := make(chan error, 1)
	go func() {
		_, err := unix.Getrandom(make([]byte, 1), 0)
		for errors.Is(err, unix.EINTR) {
			_, err = unix.Getrandom(make([]byte, 1), 0)
		}
		if err == nil {
			// A vendor's kernel may serve the device from another generator than the system call.
			_, err = s.random.Read(make([]byte, 1))
		}
		if err == nil {
			err = checkOrdinaryGenerator("/proc")
		}
		drawn <- err
	}()
	select {
	case err := <-drawn:
		return err
	case <-ctx.Done():
		return fmt.Errorf("waiting for the kernel's generator: %w", context.Cause(ctx))
	}
}

// SetWallClock implements repair.System.
func (s *System) SetWallClock(now time.Time) error {
	spec := unix.NsecToTimespec(now.UnixNano())
	return os.NewSyscallError("clock_settime", unix.ClockSettime(unix.CLOCK_REALTIME, &spec))
}

// OnlineVPs implements repair.System.
func (s *System) OnlineVPs() ([]int, error) { return cpulist.Online() }

// StartVP implements repair.System.
func (s *System) StartVP(index int) error { return cpulist.Set(index, true) }
