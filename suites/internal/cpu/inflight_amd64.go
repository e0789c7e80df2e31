package cpu

import (
	"errors"
	"math/bits"
	"regexp"
	"strings"
	"time"

	"github.com/clonecheck/clonecheck/guestagent/probe"
	"github.com/clonecheck/clonecheck/harness"
	"github.com/clonecheck/clonecheck/harness/observer"
	"github.com/clonecheck/clonecheck/suites/internal/guestlog"
	"github.com/clonecheck/clonecheck/suites/rig"
)

// inService is the local APIC's ISR, with a bit for each vector.
var inService = span{0x810, 0x817}

// captureInFlight tries to capture a VP whose interrupt KVM has taken from the local APIC and not yet delivered. The observer ends
// each KVM_RUN just before the VM entry, so the next timer interrupt stays in that state, unless the pause found interrupts off.
// It returns the source's count of stray NMIs, and the interrupts that KVM reported to the VMM.
func captureInFlight(template *rig.Snapshot) (snapshot *rig.Snapshot, nmis int, inFlight []observer.Interrupt) {
	t := template.T
	t.Try(t.Observer().Watch(t.Context(), observer.Faults{}))
	source := template.Source(rig.RestoreRequest{})
	before, nmis := source.Before(), strayNMIs(source)
	rig.Ask(source, probe.StartTickers, t.Patience(quietPeriod/2))
	rig.Sleep(t, t.Patience(quietPeriod)) // for the VPs to become idle
	source.Pause()
	t.Try(t.Observer().Watch(t.Context(), observer.Faults{KeepOut: true}))
	source.Resume()
	rig.Sleep(t, t.Patience(2*quietPeriod))
	snapshot = source.Snapshot(rig.Capture{Unprepared: true, Last: true, Before: &before})
	record, err := t.Observer().Record(t.Context())
	t.Try(err)
	return snapshot, nmis, record.InFlight
}

// interruptInFlight finds a lost interrupt in the local APIC, where it stays in service and blocks its own priority for ever.
func interruptInFlight(t *harness.T) {
	const attempts = 4
	template := rig.Template(t, rig.Plain)
	t.Observe(observer.Host{})
	snapshot, nmis, inFlight := captureInFlight(template)
	for attempt := 1; len(inFlight) == 0; attempt++ {
		if attempt == attempts {
			t.Unavailablef("KVM reported no interrupt in flight at %d boundaries, as when the CPU delivers them itself (APICv or AVIC)", attempts)
		}
		snapshot, nmis, inFlight = captureInFlight(template)
	}
	t.Notef("At the boundary, KVM reported these in flight: %q.", inFlight)

	t.RestartTarget()
	clone := snapshot.Staked("CPU-1", lostInterrupts).Raw()
	var stuck []observer.Interrupt
	for _, vp := range snapshot.Before.Online {
		words, err := rig.TryAskFor(clone, t.Patience(4*time.Second), probe.ReadMSRs, probe.MSRRead{VP: vp, Ranges: []span{inService}})
		if errors.Is(err, probe.ErrFailed) {
			t.Try(err)
		} else if err != nil {
			clone.Silentf("%s, whose snapshot has %q in flight: %v", clone.Name, inFlight, err)
		}
		for index, word := range words {
			if word != 0 {
				stuck = append(stuck, observer.Interrupt{VP: vp, Vector: uint8(int(index-inService[0])*32 + bits.TrailingZeros64(word))})
			}
		}
	}
	harness.None(t.Risking(lostInterrupts), "interrupts that stay in service", stuck)
	harness.Equal(t.Risking(harness.Major("The guest takes an NMI that nobody sent, and may be set to panic on one.")), "stray NMIs", 0, strayNMIs(clone)-nmis)
}

// strayNMIs counts the NMIs that no handler of the kernel's has claimed. Its words depend on what port 0x61 reads.
func strayNMIs(vm *rig.VM) int {
	stray := regexp.MustCompile(`NMI received for unknown reason|NMI: (PCI system|IOCK) error`)
	return len(stray.FindAllString(strings.Join(guestlog.Kernel(vm, 0), "\n"), -1))
}
