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
	"github.com/clonecheck/clonecheck/guestagent/internal/genid"
	"github.com/clonecheck/clonecheck/guestagent/internal/kmsg"
	"github.com/clonecheck/clonecheck/guestagent/protocol"
)

// Holder keeps processes from running.
type Holder interface {
	Freeze(ctx context.Context) error
	Thaw() error
}

// System acts on the running kernel. It lives as long as the process.
type System struct {
	held   Holder
	device *genid.Device // nil without a generation ID
	log    *kmsg.Log
	random *os.File
	// kernelWatches is read before the boundary, to keep sysfs off the path of a restore.
	kernelWatches bool
	// apart is open from Freeze until Thaw.
	apart namespaces
}

// Open opens all that a repair needs, so that a missing piece shows at boot and not in a clone.
func Open(held Holder, generationSource string) (*System, error) {
	system := &System{held: held}
	var err error
	system.device, err = genid.Open(generationSource)
	if errors.Is(err, genid.ErrKernelOnly) {
		fmt.Fprintf(os.Stderr, "clonecheck-agent: %v. A repair will rest on the host's seed and identity, and confirm no ID.\n", err)
	} else if err != nil && !errors.Is(err, genid.ErrNoDevice) {
		return nil, err
	}
	if system.log, err = kmsg.Open(); err != nil {
		return nil, err
	}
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
		drawn <- err
	}()
	select {
	case err := <-drawn:
		return err
	case <-ctx.Done():
		return fmt.Errorf("the kernel's generator is not initialised: %w", context.Cause(ctx))
	}
}

// Generation implements repair.System.
func (s *System) Generation() (protocol.Generation, error) {
	if s.device == nil {
		return protocol.Generation{}, genid.ErrNoDevice
	}
	return s.device.Read()
}

// MarkBoundary implements repair.System.
func (s *System) MarkBoundary() error {
	s.kernelWatches = s.device != nil && s.device.KernelWatches()
	return s.log.SkipToEnd()
}

// AwaitForkReseed implements repair.System. The log is the kernel's only word of it.
func (s *System) AwaitForkReseed(ctx context.Context) error {
	if !s.kernelWatches {
		return nil
	}
	for ctx.Err() == nil {
		records, err := s.log.Read(50 * time.Millisecond)
		if err != nil || slices.ContainsFunc(records, kmsg.Record.IsForkReseed) {
			return err
		}
	}
	return fmt.Errorf("the kernel was never notified of the new ID: %w", context.Cause(ctx))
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
