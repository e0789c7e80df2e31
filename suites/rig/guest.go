package rig

import (
	"cmp"
	"errors"
	"fmt"
	"path/filepath"
	"strings"
	"time"

	"github.com/clonecheck/clonecheck/guestagent/probe"
	"github.com/clonecheck/clonecheck/guestagent/protocol"
	"github.com/clonecheck/clonecheck/harness"
	"github.com/clonecheck/clonecheck/harness/adapter"
)

// Guest is a configuration to boot.
type Guest struct {
	VPs int
	// Online is the number of VPs that Linux starts. Zero means all.
	Online    int
	MemoryMiB int
	// Proxied puts the probe between host and agent, and has it trace the agent. Each repair then waits for
	// the case.
	Proxied bool
	// Without lists the repair steps that the agent must not declare.
	Without string
	Profile string
	Cmdline string
}

// The guests that most cases share.
var (
	Plain   = Guest{VPs: 4, Online: 2}
	Proxied = Guest{VPs: 2, Online: 1, Proxied: true}
	// Limited can neither consume entropy nor online VPs.
	Limited = Guest{VPs: 2, Online: 1, Proxied: true, Without: "entropy,vps"}
)

// None is the argument of an operation that takes none.
var None probe.None

func (g Guest) cmdline(t *harness.T) string {
	agent, probed := fmt.Sprintf("vsock:%d", protocol.Port), fmt.Sprintf("vsock:%d", probe.Port)
	if t.Description.Transport == adapter.Serial {
		agent, probed = "serial:/dev/ttyS1", "serial:/dev/ttyS2"
	}
	words := []string{t.Guest.Cmdline, t.Description.Cmdline, g.Cmdline, "clonecheck.probe=" + probed, "clonecheck.id=" + t.Description.GenerationDevice}
	if g.Proxied {
		words, agent = append(words, "clonecheck.proxy="+agent), "unix:@clonecheck-agent"
	}
	words = append(words, "clonecheck.agent="+agent)
	if g.Without != "" {
		words = append(words, "clonecheck.without="+g.Without)
	}
	if g.Online > 0 {
		words = append(words, fmt.Sprintf("maxcpus=%d", g.Online))
	}
	return strings.Join(strings.Fields(strings.Join(words, " ")), " ")
}

// bootHistory spares each case the time-out of a guest that has never booted.
type bootHistory struct {
	succeeded bool
	failure   string
}

// Boot starts a guest and its workload, which has run once when it returns.
func Boot(t *harness.T, g Guest) *VM {
	if g.VPs > t.Description.MaxVPs {
		t.Unsupportedf("the target allows %d VPs, and this case needs %d", t.Description.MaxVPs, g.VPs)
	}
	history := harness.Shared(t, "boot history", func(string) *bootHistory { return &bootHistory{} })
	if history.failure != "" {
		t.Brokenf("%s (in an earlier case)", history.failure)
	}
	vm := newVM(t, "source", g)
	err := t.Target.Boot(t.Context(), adapter.BootRequest{
		Request: vm.Request(t.Patience(30 * time.Second)), Dir: vm.Dir,
		Kernel: t.Guest.Kernel, BzImage: t.Guest.BzImage, Initramfs: t.Guest.Initramfs, Cmdline: g.cmdline(t),
		MemoryMiB: cmp.Or(g.MemoryMiB, 256), VPs: g.VPs, CPUProfile: g.Profile,
	})
	if failure := Failure(t, err); failure == nil {
		err = vm.awaitProbe()
	}
	if err == nil {
		err = vm.startWorkload()
	}
	if err != nil {
		// Booting is no part of the contract, so this is no verdict on it.
		reason := fmt.Sprintf("the guest did not boot: %v. Check the kernel, initramfs and agent; the console ends with %q", err, vm.consoleTail())
		if !history.succeeded {
			history.failure = reason
		}
		t.Brokenf("%s", reason)
	}
	history.succeeded = true
	return vm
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

// Template returns the snapshot of a freshly booted guest, which cases share. Its wall clock is years off.
func Template(t *harness.T, g Guest) *Snapshot {
	s, _ := TemplateWith(t, "", g, func(source *VM) (Capture, probe.None) {
		Ask(source, probe.SetWall, time.Date(2001, 1, 1, 0, 0, 0, 0, time.UTC))
		return Capture{}, None
	})
	return s
}

// TemplateWith is Template with a set-up of its own, whose readings every case that shares it gets.
func TemplateWith[Readings any](t *harness.T, name string, g Guest, setUp func(*VM) (Capture, Readings)) (*Snapshot, Readings) {
	type template struct {
		snapshot Snapshot
		readings Readings
	}
	shared := harness.Shared(t, fmt.Sprintf("template %s %+v", name, g), func(dir string) template {
		source := Boot(t, g)
		before := source.Before()
		capture, readings := setUp(source)
		capture.Path, capture.Before, capture.Last = filepath.Join(dir, "snapshot"), &before, true
		return template{*source.Snapshot(capture), readings}
	})
	shared.snapshot.t = t
	return &shared.snapshot, shared.readings
}
