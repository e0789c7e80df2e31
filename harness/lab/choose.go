package lab

import (
	"errors"
	"fmt"
	"io/fs"
	"slices"

	"github.com/clonecheck/clonecheck/harness/platform"
	"github.com/clonecheck/clonecheck/vmm/backend"
)

// Mode is the user's say in whether the lab is used.
type Mode string

// The modes.
const (
	Auto   Mode = "auto"
	Always Mode = "always"
	Never  Mode = "never"
)

// Validate rejects an unknown mode. Callers prefix the error with the flag's name.
func (m Mode) Validate() error {
	if !slices.Contains([]Mode{Auto, Always, Never}, m) {
		return fmt.Errorf("is %q; use auto, always or never", m)
	}
	return nil
}

// On returns the mode for a user who may have named a host. That asks for the lab, since this machine's own KVM may be of the other vendor.
func (m Mode) On(host string) (Mode, error) {
	if host == "" {
		return m, nil
	}
	if _, err := EmulatorOf(host); err != nil {
		return m, err
	}
	switch m {
	case Never:
		return m, errors.New("it asks for the lab, whose mode is never; leave out one of the two")
	case Auto:
		return Always, nil
	}
	return m, nil
}

// Choose decides whether work that needs KVM runs in the lab. OpenKVM tries this host's KVM, and problem is
// why that will not do. A problem outside the lab means that the work cannot run.
func (m Mode) Choose(openKVM func() error) (inLab bool, problem error) {
	if m == Always {
		return true, nil
	}
	problem = ProbeKVM(openKVM)
	// A runner that has lost its access to KVM must not pass in emulation.
	return m == Auto && errors.Is(problem, backend.ErrAbsent), problem
}

// ProbeKVM returns openKVM's error. It wraps backend.ErrAbsent if this host has no KVM that runs ordinary guests.
func ProbeKVM(openKVM func() error) error {
	err := openKVM()
	if errors.Is(err, fs.ErrNotExist) {
		return fmt.Errorf("%w: %w", backend.ErrAbsent, err)
	}
	if err != nil {
		return err
	}
	if !platform.CPUVirtualizes() {
		return fmt.Errorf("%w: this CPU has neither VMX nor SVM behind its /dev/kvm", backend.ErrAbsent)
	}
	return nil
}
