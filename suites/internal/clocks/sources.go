package clocks

import (
	"slices"
	"time"

	"github.com/clonecheck/clonecheck/guestagent/probe"
	"github.com/clonecheck/clonecheck/harness"
	"github.com/clonecheck/clonecheck/suites/rig"
)

// anySource offers the TSC as a clock source even on a host that does not call it invariant.
var anySource = rig.Guest{VPs: 2, Cmdline: "tsc=reliable"}

// sources is what that guest offers, and the rate of its TSC.
type sources struct {
	probe.ClockSources
	tscRate float64
}

func sourcesTemplate(t *harness.T) (*rig.Snapshot, sources) {
	return rig.TemplateWith(t, "sources", anySource, func(source *rig.VM) (rig.Capture, sources) {
		offered := sources{settledSources(source), rig.Ask(source, probe.TSCRate, rig.None)}
		if len(offered.Available) == 0 || offered.tscRate <= 0 {
			t.Brokenf("the guest shows no clock source, or no running TSC: %+v", offered)
		}
		return rig.Capture{}, offered
	})
}

// settledSources waits until a booted guest has its lasting clock sources. A kernel that is not told the TSC's rate
// measures it for a second or more, and offers tsc-early in place of tsc meanwhile.
func settledSources(vm *rig.VM) (offered probe.ClockSources) {
	if !rig.Eventually(vm.T, vm.T.Patience(15*time.Second), func() bool {
		offered = rig.Ask(vm, probe.UseClockSource, "")
		return !slices.Contains(offered.Available, "tsc-early")
	}) {
		vm.T.Brokenf("before any pause or snapshot, the kernel of %s never finished measuring its TSC's rate", vm.Name)
	}
	return offered
}

// bootUnder boots a guest that uses the named clock source.
func bootUnder(t *harness.T, name string) *rig.VM {
	vm := rig.Boot(t, anySource)
	settledSources(vm)
	startUnder(vm, name)
	return vm
}

// startUnder switches a booted guest to a clock source. No boundary has come yet, so a failure is not the VMM's.
func startUnder(vm *rig.VM, name string) {
	if now := rig.Ask(vm, probe.UseClockSource, name); now.Current != name {
		vm.T.Brokenf("before any pause or snapshot, %s does not take the clock source %s, and has %v", vm.Name, name, now.Available)
	}
}

// useSource switches a guest to a clock source that it offered before its boundary.
func useSource(vm *rig.VM, name string) {
	if now := rig.Ask(vm, probe.UseClockSource, name); now.Current != name {
		// The kernel withdraws a clock source that it has found unstable.
		vm.T.For("CLK-5").Risking(clocksApart).Failf("%s no longer takes the clock source %s, and has %v", vm.Name, name, now.Available)
	}
}

// underSource weighs a fault of time that shows under a clock source. Linux takes the TSC or a paravirtual clock where
// it can, and the chipset's timers only as a last resort.
func underSource(name, effect string) harness.Harm {
	if slices.Contains([]string{pmTimer, "hpet", "pit", "jiffies", "refined-jiffies"}, name) {
		return harness.Minor("Under the rare clock source " + name + ", the guest's " + effect + ".")
	}
	return harness.Major("The guest's " + effect + ".")
}
