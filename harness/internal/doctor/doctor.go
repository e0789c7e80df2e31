// Package doctor says what a host can run, and how to fix what it cannot.
package doctor

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os/exec"
	"runtime"
	"strings"
	"time"

	"github.com/clonecheck/clonecheck/harness/internal/child"
	"github.com/clonecheck/clonecheck/harness/internal/ext4"
	"github.com/clonecheck/clonecheck/harness/internal/targets"
	"github.com/clonecheck/clonecheck/harness/internal/worker"
	"github.com/clonecheck/clonecheck/harness/lab"
	"github.com/clonecheck/clonecheck/harness/platform"
	"github.com/clonecheck/clonecheck/internal/arch"
	"github.com/clonecheck/clonecheck/internal/cache"
	"github.com/clonecheck/clonecheck/reports"
	"github.com/clonecheck/clonecheck/vmm/backend"
)

// Host is the machine to examine. An error of a probe wraps backend.ErrAbsent if there is no such device.
type Host struct {
	ProbeKVM     func() error
	DiagnoseMSHV func(ctx context.Context, report func(step string, err error))
	// MSHVNote qualifies the MSHV backend on a host where it did not run.
	MSHVNote string
	// Kernel is the value of --kernel.
	Kernel string
	// Try, if set, makes and restores a VM on a target.
	Try func(ctx context.Context, target string) (worker.Result, error)
}

// The marks of a finding. A host may lack something and still run the suite.
const (
	good    = "ok"
	lacking = "no"
	broken  = "FIX"
)

type examination struct {
	Host
	out  io.Writer
	logs Archive
}

func (e examination) say(mark, subject, format string, args ...any) {
	for line := range strings.Lines(fmt.Sprintf(format, args...)) {
		fmt.Fprintf(e.out, "%-4s %-17s %s\n", mark, subject, reports.Printable(strings.TrimSuffix(line, "\n")))
		mark, subject = "", ""
	}
}

// Examine prints its findings, and says whether the in-tree VMM, or on arm64 QEMU, can run here. It adds the logs of a VM that fails.
func (h Host) Examine(ctx context.Context, out io.Writer, logs Archive) bool {
	e, info := examination{h, out, logs}, platform.Local()
	fmt.Fprintf(out, "%s, Linux %s, %s\n\n", info.CPU, info.Kernel, info.Environment)
	kvmErr := e.kvm()
	hasMSHV := e.mshv(ctx)
	needsLab := errors.Is(kvmErr, backend.ErrAbsent)
	hasLab := e.lab(ctx, needsLab)
	e.intelLab()
	e.armLab()
	hasScratch := e.scratch()
	e.room("cache", cache.Location(), "CLONECHECK_CACHE", cacheMiB)
	hasKernel := e.kernel(ctx)
	if err := ext4.CheckTools(); err != nil {
		e.say(lacking, "e2fsprogs", "%v\nOnly `clonecheck audit` needs it.", err)
	}
	e.externalVMMs(ctx)

	if !hasScratch || !hasKernel {
		return false
	}
	var ways []string
	switch {
	case runtime.GOARCH == arch.ARM64:
		if e.try(ctx, "qemu") {
			ways = append(ways, "`clonecheck run --target qemu` works. The in-tree VMM is for x86-64 alone.")
		}
	case kvmErr == nil && e.try(ctx, "kvm"):
		ways = append(ways, "`clonecheck run` uses this host's KVM.")
	case needsLab && hasLab && e.try(ctx, "kvm"):
		ways = append(ways, "`clonecheck run` uses the lab, an emulated KVM host.")
	}
	if hasMSHV && e.try(ctx, "mshv") {
		ways = append(ways, "`clonecheck run --target mshv` uses this host's MSHV.")
	}
	if len(ways) == 0 {
		return false
	}
	fmt.Fprintf(out, "\n%s\n", strings.Join(ways, "\n"))
	return true
}

func (e examination) kvm() error {
	err := e.ProbeKVM()
	switch {
	case err == nil:
		e.say(good, "KVM", "/dev/kvm has every capability that the backend needs")
	case errors.Is(err, backend.ErrAbsent):
		e.say(lacking, "KVM", "%v\nIn a VM, turn on nested virtualisation. The backend needs Linux 5.16 or later.", err)
	default:
		e.say(broken, "KVM", "%v\nThe lab stands in for a broken KVM only with --lab always.", err)
	}
	return err
}

func (e examination) mshv(ctx context.Context) bool {
	passed, failed := 0, 0
	e.DiagnoseMSHV(ctx, func(step string, err error) {
		switch {
		case err == nil:
			passed++
			e.say(good, "MSHV", "%s", step)
		case errors.Is(err, backend.ErrAbsent):
			failed++
			e.say(lacking, "MSHV", "%v\nThe backend is %s.", err, e.MSHVNote)
		default:
			failed++
			e.say(broken, "MSHV", "%s: %v", step, err)
		}
	})
	return passed > 0 && failed == 0
}

func (e examination) lab(ctx context.Context, needed bool) bool {
	emulator, err := lab.EmulatorOf(lab.AMD)
	if err != nil {
		return false
	}
	spec := emulator.Spec()
	found, err := describeProgram(ctx, spec.Programs[0])
	if err == nil {
		e.say(good, "lab", "%s", found)
		return true
	}
	mark := lacking
	if needed {
		mark = broken
	}
	e.say(mark, "lab", "%v\nInstall %s. %s", err, spec.Name, spec.Install)
	return false
}

func (e examination) intelLab() {
	emulator, err := lab.EmulatorOf(lab.Intel)
	if err != nil {
		return
	}
	spec := emulator.Spec()
	if missing := spec.Missing(); missing != nil {
		e.say(lacking, "Intel lab", "--lab-host intel builds %s once, and needs %s for that\n%s", spec.Name, strings.Join(missing, ", "), spec.Install)
	} else {
		e.say(good, "Intel lab", "--lab-host intel builds %s once, with %s", spec.Name, strings.Join(spec.Programs, ", "))
	}
}

func (e examination) armLab() {
	if runtime.GOARCH != arch.ARM64 {
		if _, err := lab.FindTwin(); err != nil {
			e.say(lacking, "arm64 lab", "%v", err)
			return
		}
	}
	e.say(good, "arm64 lab", "--lab-host arm64 downloads a kernel, and on Debian QEMU")
}

func (e examination) externalVMMs(ctx context.Context) {
	for _, name := range targets.ExternalNames() {
		if found, err := describeProgram(ctx, targets.ExternalProgram(name)); err != nil {
			e.say(lacking, name, "%v; it is needed only to test that VMM", err)
		} else {
			e.say(good, name, "%s", found)
		}
	}
}

// describeProgram returns the path and the version of a program on PATH.
func describeProgram(ctx context.Context, name string) (string, error) {
	path, err := exec.LookPath(name)
	if err != nil {
		return "", fmt.Errorf("%s is not on PATH", name)
	}
	ctx, cancel := context.WithTimeout(ctx, 10*time.Second)
	defer cancel()
	var output child.Tail
	cmd := exec.CommandContext(ctx, path, "--version")
	cmd.Stdout, cmd.WaitDelay = &output, time.Second
	if err := cmd.Run(); err != nil {
		return "", fmt.Errorf("`%s --version` failed: %w", path, err)
	}
	version, _, _ := strings.Cut(string(output.Bytes()), "\n")
	return fmt.Sprintf("%s: %.200s", path, version), nil
}
