package rig

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/clonecheck/clonecheck/guestagent/probe"
	"github.com/clonecheck/clonecheck/guestagent/protocol"
	"github.com/clonecheck/clonecheck/harness"
	"github.com/clonecheck/clonecheck/harness/adapter"
	"github.com/clonecheck/clonecheck/harness/platform"
	"github.com/clonecheck/clonecheck/internal/arch"
	"github.com/clonecheck/clonecheck/internal/lazy"
	"github.com/clonecheck/clonecheck/reports"
)

// Guest is a configuration to boot.
type Guest struct {
	// VPs is the capacity.
	VPs int
	// Online is the number of vCPUs that Linux starts. Zero means all.
	Online int
	// MemoryMiB is the size of RAM. Zero means that of the run.
	MemoryMiB int
	// Proxied puts the probe between host and agent, and has it trace the agent. Each repair then waits for
	// the case.
	Proxied bool
	// Without lists the repair steps that the agent must not declare.
	Without string
	// Profile names a CPU profile, and Cmdline is added to the kernel command line.
	Profile, Cmdline string
	// Devices lists kinds of adapter.Device. The source and every clone get their own.
	Devices []string
	// Rate is that of each adapter.Device.
	Rate int
	// SwapBuilds boots it with the build that makes the restores; see adapter.Description.OtherBuild.
	SwapBuilds bool
	// BootTimeout replaces the usual time, which suits a small image.
	BootTimeout time.Duration
}

// The guests that most cases share.
var (
	// Plain has vCPUs that are online and vCPUs that are not.
	Plain = Guest{VPs: 4, Online: 2}
	// Proxied lets a case hold, edit and trace the handshake.
	Proxied = Guest{VPs: 2, Online: 1, Proxied: true}
	// Limited can neither consume entropy nor online vCPUs.
	Limited = Guest{VPs: 2, Online: 1, Proxied: true, Without: "entropy,vps"}
)

// FirstVPs returns the numbers from 0 to count-1.
func FirstVPs(count int) (vps []int) {
	for vp := range count {
		vps = append(vps, vp)
	}
	return vps
}

// None is the argument of an operation that takes none.
var None probe.None

func (g Guest) cmdline(t *harness.T) string {
	agent, probed := fmt.Sprintf("vsock:%d", protocol.Port), fmt.Sprintf("vsock:%d", probe.Port)
	if t.Description.Transport == adapter.Serial {
		agent, probed = "serial:/dev/ttyS1", "serial:/dev/ttyS2"
		if t.Description.VirtioConsoles {
			agent, probed = "serial:/dev/hvc0", "serial:/dev/hvc1"
		}
	}
	words := []string{t.Guest.Cmdline, t.Description.Cmdline, g.Cmdline, "clonecheck.probe=" + probed, "clonecheck.id=" + t.Description.GenerationDevice}
	if g.Proxied {
		words, agent = append(words, "clonecheck.proxy="+agent), "unix:@clonecheck-agent"
	}
	words = append(words, "clonecheck.agent="+agent, "clonecheck.cgroup="+probe.WorkloadCgroup)
	if t.Platform.Has(platform.NoConstantTSC) {
		// The emulated CPU has no constant TSC. Without kvm-clock, a vCPU that starts would calibrate its delays against
		// the ticks of the others, and wait for ever if those are idle.
		words = append(words, "lpj=10000000")
	}
	if t.Platform.Architecture == arch.ARM64 {
		// The probe maps the generation ID and the GIC, which their drivers claim.
		words = append(words, "iomem=relaxed")
	}
	if g.Without != "" {
		words = append(words, "clonecheck.without="+g.Without)
	}
	if g.Online > 0 {
		// Where vCPUs are threads of a core, a parallel start takes one of each core first, which leaves gaps.
		words = append(words, fmt.Sprintf("maxcpus=%d", g.Online), "cpuhp.parallel=0")
	}
	return strings.Join(strings.Fields(strings.Join(words, " ")), " ")
}

// bootHistory spares each case the timeout of a guest that can never boot.
type bootHistory struct {
	succeeded bool
	// slowest is the longest that a boot has taken.
	slowest time.Duration
	// failures holds the reasons why guests of an ordinary size and CPU did not boot.
	failures []string
}

func bootsOf(t *harness.T) *bootHistory {
	return harness.Shared(t, "boot history", func(string) *bootHistory { return &bootHistory{} })
}

// Boot starts a guest and its workload, which has run once when it returns. Booting is no part of the contract,
// so a guest that does not boot ends the case as an error.
func Boot(t *harness.T, g Guest) *VM {
	if most := t.Description.MaxVPs; g.VPs > most && g.VPs <= Plain.VPs {
		t.Unsupportedf(reports.LacksFeature, "the target allows %d VPs, and this case needs %d", most, g.VPs)
	} else if g.VPs > most {
		t.Unavailablef("the target allows %d VPs on this host, and this case needs %d", most, g.VPs)
	}
	if why := t.Description.RuledOut[adapter.ProfileCapability(g.Profile)]; why != "" {
		t.NotApplicablef("%s", why)
	}
	if most, asked := t.Description.MaxMemoryMiB, cmp.Or(g.MemoryMiB, t.Guest.MemoryMiB); most > 0 && asked > most {
		t.Unavailablef("the target allows a guest %d MiB on this host, and this case needs %d", most, asked)
	}
	settleDoubt(t)
	history := bootsOf(t)
	if !history.succeeded && len(history.failures) >= 2 {
		t.Brokenf("%s (in two earlier cases)", history.failures[1])
	}
	vm := newVM(t, "source", g)
	request, started := vm.bootRequest(), time.Now()
	err := t.Target.Boot(t.Context(), request)
	if failure := Failure(t, err); failure == nil {
		err = vm.awaitProbe(0)
	} else if failure.Cause == adapter.CauseUnavailable {
		t.Unavailablef("%s", failure.Message)
	}
	if err == nil {
		err = vm.startWorkload()
	}
	reason := vm.explainBoot(request.MemoryMiB, err)
	if reason == "" {
		history.succeeded, history.slowest = true, max(history.slowest, time.Since(started))
		return vm
	}
	if g.MemoryMiB == 0 && g.Profile == "" && g.VPs <= Plain.VPs && t.Context().Err() == nil {
		history.failures = append(history.failures, reason)
	}
	t.Brokenf("%s", reason)
	return nil
}

func (vm *VM) bootRequest() adapter.BootRequest {
	t, g := vm.T, vm.Guest
	return adapter.BootRequest{
		Request: adapter.Request{VM: vm.Name, TimeoutMS: g.BootTimeout.Milliseconds(), Controls: adapter.Controls{SwapBuilds: g.SwapBuilds}},
		Dir:     vm.Dir,
		Machine: adapter.Machine{Devices: vm.attachDevices()},
		Kernel:  t.Guest.Kernel, BzImage: t.Guest.BzImage, Initramfs: t.Guest.Initramfs, Cmdline: g.cmdline(t),
		MemoryMiB: cmp.Or(g.MemoryMiB, t.Guest.MemoryMiB, harness.DefaultMemoryMiB), VPs: g.VPs, CPUProfile: g.Profile,
	}
}

var (
	// kernelOutOfMemory has the kernel's own words. A workload may write the others in a guest that is large enough.
	kernelOutOfMemory = lazy.Regexp(`Initramfs unpacking failed: write error|Out of memory(: Killed process| and no killable)|deadlocked on memory`)
	outOfMemory       = lazy.Regexp(`(?i)out of memory|no space left on device`)
)

// explainBoot returns why a boot that ended with err gave no usable guest, or nothing. Linux carries on with
// half an image if the rest does not fit, so the console is searched after a success too.
func (vm *VM) explainBoot(memoryMiB int, err error) string {
	sign := kernelOutOfMemory().FindString(vm.Console())
	if sign == "" && err == nil {
		return ""
	}
	sign = cmp.Or(sign, outOfMemory().FindString(vm.Console()))
	// While Linux unpacks an image it holds two copies, beside itself.
	const kernelMiB = 64
	if image, statErr := os.Stat(vm.T.Guest.Initramfs); sign == "" && statErr == nil && 2*int(image.Size()>>20)+kernelMiB > memoryMiB {
		sign = fmt.Sprintf("the image has %d MiB, and the boot ended with: %v", image.Size()>>20, err)
	}
	if sign != "" {
		return fmt.Sprintf("a guest of %d MiB is too small for its image (%s): give it more with --memory", memoryMiB, sign)
	}
	reason := fmt.Sprintf("the guest did not boot: %v. Check the kernel, initramfs and agent; %s", err, vm.DescribeConsole())
	// A VMM that could not start, as without access to /dev/kvm, says why on standard error.
	if log := bytes.TrimSpace(vm.T.TargetLog()); len(log) > 0 {
		reason += fmt.Sprintf("; the adapter's standard error ends with %q", log[max(0, len(log)-400):])
	}
	return reason
}

func (vm *VM) startWorkload() error {
	if _, err := TryAsk(vm, probe.StartWorkload, None); err != nil {
		return err
	}
	runs, err := TryAsk(vm, probe.RunWorkload, vm.T.Patience(5*time.Second))
	if err == nil && runs.Waiting > 0 {
		err = errors.New("its workload does not run")
	}
	return err
}

// Template returns the snapshot of a freshly booted guest, which cases share. Its wall clock is years off,
// and its guest writes run marks.
func Template(t *harness.T, g Guest) *Snapshot {
	s, _ := TemplateWith(t, "", g, func(source *VM) (Capture, probe.None) {
		Ask(source, probe.SetWall, time.Date(2001, 1, 1, 0, 0, 0, 0, time.UTC))
		return Capture{RunMarks: true}, None
	})
	return s
}

// TemplateWith is Template with a set-up of its own, whose readings every case that shares it gets.
func TemplateWith[Readings any](t *harness.T, name string, g Guest, setUp func(*VM) (Capture, Readings)) (*Snapshot, Readings) {
	type template struct {
		snapshot Snapshot
		readings Readings
	}
	settleDoubt(t)
	shared := harness.Shared(t, fmt.Sprintf("template %s %+v", name, g), func(dir string) template {
		source := Boot(t, g)
		before := source.Before()
		capture, readings := setUp(source)
		capture.Path, capture.Before, capture.Last = filepath.Join(dir, "snapshot"), &before, true
		return template{*source.Snapshot(capture), readings}
	})
	shared.snapshot.T, shared.snapshot.stake = t, nil
	return &shared.snapshot, shared.readings
}

// BootAcross starts a guest, and calls cross as soon as its vCPUs run. The VM that cross returns, which may be a
// clone, must finish the boot and start its workload.
func BootAcross(t *harness.T, g Guest, cross func(*VM) *VM) *VM {
	waitsForAgent := t.Description.Has(adapter.Repair)
	if waitsForAgent && !t.Description.Has(adapter.BootUnattended) {
		t.Unsupportedf(reports.LacksControl, "%s", adapter.BootUnattended.Unclaimed())
	}
	vm := newVM(t, "source", g)
	request := vm.bootRequest()
	request.SkipAgent = waitsForAgent
	t.Try(t.Target.Boot(t.Context(), request))
	vm = cross(vm)
	// A clone faults on each small page that its boot touches. On a busy host that has made a boot eight times as slow.
	const slowdown = 10
	err := vm.awaitProbe(slowdown * bootsOf(vm.T).slowest)
	if err == nil {
		err = vm.startWorkload()
	}
	if err != nil {
		vm.Silentf("%s did not finish its boot: %v", vm.Name, err)
	}
	return vm
}
