package lab

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"slices"
	"strings"

	"github.com/clonecheck/clonecheck/internal/lazy"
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

// DefaultCPU is the lab's CPU unless Config names another.
const DefaultCPU = "max"

// LesserCPU is another model of DefaultCPU's vendor, with the features of AMD's family 15h. It meets x86-64-v2, and
// not x86-64-v3. QEMU's own model of that family does not finish booting Linux.
const LesserCPU = "max,family=21,model=1,avx2=off,fma=off,f16c=off,bmi1=off,bmi2=off,movbe=off,adx=off,vaes=off,pku=off"

// Validate returns an error that follows the name of the setting.
func (m Mode) Validate() error {
	if !slices.Contains([]Mode{Auto, Always, Never}, m) {
		return fmt.Errorf("is %q; use auto, always or never", m)
	}
	return nil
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

var virtualizationFlag = lazy.Regexp(`(?m)^flags\s*:.* (vmx|svm)\b`)

// CPUVirtualizes says whether this host's CPU has VMX or SVM. Without either, a /dev/kvm is a software one. It
// opens and takes every call, but runs only guest kernels that are made for it.
func CPUVirtualizes() bool {
	cpus, err := os.ReadFile("/proc/cpuinfo")
	return err != nil || virtualizationFlag().Match(cpus)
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
	if !CPUVirtualizes() {
		return fmt.Errorf("%w: this CPU has neither VMX nor SVM behind its /dev/kvm", backend.ErrAbsent)
	}
	return nil
}

// CheckCPU returns QEMU's complaint about a value for Config.CPU. Start reports a QEMU that is missing.
func CheckCPU(ctx context.Context, cpu string) error {
	if cpu == DefaultCPU {
		return nil
	}
	cmd := exec.CommandContext(ctx, qemuProgram, "-machine", "q35", "-accel", "tcg", "-cpu", cpu,
		"-nodefaults", "-no-user-config", "-display", "none", "-S", "-monitor", "stdio")
	cmd.Stdin = strings.NewReader("quit\n")
	_, err := cmd.Output()
	if refused, ok := errors.AsType[*exec.ExitError](err); ok {
		return fmt.Errorf("%s", bytes.TrimSpace(refused.Stderr))
	}
	return nil
}
