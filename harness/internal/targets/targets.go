// Package targets turns a value of --target into an adapter's command and a place to run it.
package targets

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/clonecheck/clonecheck/harness/adapter"
	"github.com/clonecheck/clonecheck/harness/internal/child"
	"github.com/clonecheck/clonecheck/harness/lab"
	"github.com/clonecheck/clonecheck/initramfs/kernel"
	"github.com/clonecheck/clonecheck/reports"
	"github.com/clonecheck/clonecheck/vmm/backend"
)

// Choice is what the user asks for.
type Choice struct {
	// Name is one of Names, "exec:PATH" or "unix:SOCKET".
	Name string
	// VMMPath and VMMConfig are the program and the settings file of an external VMM.
	VMMPath, VMMConfig string
	// RestoreVMMPath, if set, is another build of that VMM, which makes the restores.
	RestoreVMMPath string
	// Mode names a configuration of the target, or is empty for its default.
	Mode string
	Lab  lab.Mode
	// Architecture is the GOARCH of the VMM. The default is this program's, and another needs the lab.
	Architecture string
	// OnKVM sends QEMU to the lab on a host without KVM, where it would otherwise use TCG.
	OnKVM bool
	// LabCarry lists more programs, files and folders that the target needs in the lab.
	LabCarry []string
	// Adapter, if set, is the adapter's command, and Name only names it. Lab applies as for a KVM target.
	Adapter []string
}

// Target is a Choice, resolved on this machine.
type Target struct {
	// Report describes the target until its adapter does.
	Report reports.Target
	// Adapter is the command that starts the adapter.
	Adapter []string
	// InTree says that it is this project's VMM, and ThirdParty that the adapter is not this project's.
	InTree, ThirdParty bool
	// Drivers are what its guests need beyond kernel.GuestDrivers.
	Drivers []kernel.Driver
	// Unavailable, if set, is why this host cannot run it.
	Unavailable string
	// LabNotice, if set, tells the user why the target runs in the lab. Programs and Files are carried in.
	LabNotice       string
	Programs, Files []string
	// HugePages says that its guests' memory comes from the host's pool of huge pages.
	HugePages bool
	// KVMProblem, if set, is why this host's KVM would fail a third party's adapter that needs it.
	KVMProblem string

	// program is the VMM's, or else its adapter's. It is empty if neither is known.
	program string
	// restorer is the build that makes the restores, if that is another.
	restorer string
	// inRoot is the place of program in the root of a foreign lab, until UseRoot says where that is.
	inRoot string
}

// Identified returns Report with the digests of the target's programs.
func (t *Target) Identified() (report reports.Target, err error) {
	report = t.Report
	if report.Binary, err = digest(t.program); err == nil {
		report.RestoreBinary, err = digest(t.restorer)
	}
	return report, err
}

// digest is empty for the empty path.
func digest(path string) (string, error) {
	if path == "" {
		return "", nil
	}
	file, err := os.Open(path)
	if err != nil {
		return "", err
	}
	defer file.Close()
	hash := sha256.New()
	_, err = io.Copy(hash, file)
	return fmt.Sprintf("sha256:%x", hash.Sum(nil)), err
}

// InLab says whether the target runs in the lab.
func (t *Target) InLab() bool { return t.LabNotice != "" }

// Names lists the built-in targets.
func Names() []string { return slices.Concat(slices.Sorted(maps.Keys(inTree)), ExternalNames()) }

// Resolve checks the choice, and decides where the target runs.
func Resolve(ctx context.Context, c Choice) (*Target, error) {
	if err := c.Lab.Validate(); err != nil {
		return nil, fmt.Errorf("--lab %w", err)
	}
	t, err := c.resolve(ctx)
	if err != nil {
		return nil, err
	}
	if t.Report.Mode = c.Mode; c.isForeign() && t.Unavailable == "" {
		err = t.checkForeign()
	}
	if err == nil && t.InLab() {
		err = t.carry(c.LabCarry)
	}
	return t, err
}

func (c Choice) resolve(ctx context.Context) (*Target, error) {
	if vmm, ok := externalVMMs[c.Name]; ok {
		return c.resolveExternal(ctx, vmm)
	}
	if c.VMMPath+c.RestoreVMMPath+c.VMMConfig != "" {
		return nil, fmt.Errorf("--restore-vmm-path, --vmm-path and --vmm-config are for --target %s", strings.Join(ExternalNames(), ", "))
	}
	if config, ok := inTree[c.Name]; ok {
		if c.Mode != "" {
			return nil, adapter.UnknownMode(c.Name, c.Mode, nil)
		}
		return c.resolveInTree(config)
	}
	kind, path, _ := strings.Cut(c.Name, ":")
	t := &Target{Report: reports.Target{Name: filepath.Base(path), Version: "unknown", Backend: "unknown"}, ThirdParty: true}
	switch {
	case c.Adapter != nil:
		t.Report.Name, t.Adapter = c.Name, c.Adapter
		t.placeOnKVM(c.Lab)
		return t, nil
	case kind != "exec" && kind != "unix" || path == "":
		return nil, fmt.Errorf("unknown --target %q: use %s, exec:PATH or unix:SOCKET", c.Name, strings.Join(Names(), ", "))
	case kind == "unix":
		t.Adapter = []string{c.Name}
		return t, c.refuseLab()
	}
	program, err := child.Find(path)
	if err != nil {
		return nil, fmt.Errorf("--target %s must name an executable adapter: %w", c.Name, err)
	}
	t.Adapter, t.Programs, t.program = []string{program}, []string{program}, program
	// Only its user knows whether the adapter needs KVM.
	if c.Lab == lab.Always {
		t.placeOnKVM(c.Lab)
	} else if err := ProbeKVM(); err != nil {
		t.KVMProblem = err.Error()
	}
	return t, nil
}

func (c Choice) refuseLab() error {
	if c.Lab == lab.Always {
		return fmt.Errorf("--target %s cannot run in the lab; leave out --lab always and --lab-host", c.Name)
	}
	return nil
}

// placeOnKVM decides where a target that needs KVM runs, and never turns to the lab in silence.
func (t *Target) placeOnKVM(mode lab.Mode) {
	switch inLab, problem := mode.Choose(openKVM); {
	case inLab && problem == nil:
		t.LabNotice = "Using the lab, an emulated KVM host, as --lab always asks."
	case inLab:
		t.LabNotice = fmt.Sprintf("Using the lab, an emulated KVM host: %v.", problem)
	case errors.Is(problem, backend.ErrAbsent):
		t.Unavailable = problem.Error() + "; --lab auto would use the emulated host"
	case problem != nil:
		t.Unavailable = problem.Error()
	}
}

// Each returns a choice for each name in a list with commas, for timing their restores side by side.
func (c Choice) Each() (each []Choice, err error) {
	names := strings.Split(c.Name, ",")
	externals := slices.DeleteFunc(slices.Clone(names), func(name string) bool { return !slices.Contains(ExternalNames(), name) })
	if len(externals) != 1 && c.VMMPath+c.VMMConfig != "" {
		return nil, errors.New("--vmm-path and --vmm-config need exactly one VMM of another project in --target; put the programs on PATH")
	}
	if c.Mode != "" && len(names) > 1 && len(externals) != 1 {
		return nil, errors.New("--mode needs one target, or exactly one VMM of another project in --target")
	}
	for _, name := range names {
		if strings.HasPrefix(name, "unix:") {
			return nil, fmt.Errorf("the start of %s cannot be timed; use exec:PATH", name)
		}
		one := c
		if one.Name, one.OnKVM = name, true; !slices.Contains(externals, name) {
			one.VMMPath, one.VMMConfig = "", ""
			if len(names) > 1 {
				one.Mode = ""
			}
		}
		each = append(each, one)
	}
	return each, nil
}
