package clocks

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/clonecheck/clonecheck/guestagent/probe"
	"github.com/clonecheck/clonecheck/harness"
	"github.com/clonecheck/clonecheck/harness/observer"
	"github.com/clonecheck/clonecheck/reports"
	"github.com/clonecheck/clonecheck/suites/rig"
)

const counterName = "TSC"

var unequalOffsets = harness.Major("The TSC steps as a thread moves between VPs, and KVM turns its master clock off, which makes the paravirtual clocks slow to read.")

// watchOffsets returns a snapshot, and a watcher that has seen the clocks of one undisturbed restore of it.
func watchOffsets(t *harness.T) (*rig.Snapshot, *rig.Watcher) {
	host := observer.Host{Clocks: true, Offsets: true}
	if !t.CanObserve() {
		t.Observe(host) // It ends the case with the reason, before a guest has to boot.
	}
	template := rig.Template(t, rig.Plain)
	watcher, obstacle := template.TryObserve(host)
	if watcher == nil {
		t.Unsupportedf(reports.LacksControl, "%s", obstacle)
	}
	return template, watcher
}

// offsets is the TSC offset with which each VP started.
type offsets []observer.Offset

// offsetsOf ends the case if KVM gives no offsets that could be compared.
func offsetsOf(t *harness.T, record observer.Record) offsets {
	all := offsets(slices.Clone(record.Clocks.Offsets))
	slices.SortStableFunc(all, func(a, b observer.Offset) int { return cmp.Compare(a.VP, b.VP) })
	all = slices.Compact(all)
	for i, offset := range all {
		if offset.Errno != 0 {
			t.Unavailablef("KVM does not give a VP's TSC offset (%v); that needs Linux 5.16", offset.Errno)
		}
		if i > 0 && all[i-1].VP == offset.VP {
			t.Unavailablef("KVM changes the TSC offset of VP %d by itself, as it does on a host with an unstable TSC", offset.VP)
		}
	}
	if len(all) < rig.Plain.Online {
		t.Brokenf("the observer read the TSC offsets of %d VPs, and %d are online", len(all), rig.Plain.Online)
	}
	// KVM gives a VP the offset of the one before it, if the two values that are written fit each other to a second.
	if gap := record.Clocks.LongestGap; !all.equal() && gap > 900*time.Millisecond {
		t.Brokenf("the TSC offsets differ, but the traced VMM took %v from one write to the next, so KVM may not have matched them", gap)
	}
	return all
}

func (o offsets) equal() bool {
	return !slices.ContainsFunc(o, func(offset observer.Offset) bool { return offset.Ticks != o[0].Ticks })
}

// String groups the VPs by their distance from the first.
func (o offsets) String() string {
	var distances []int64
	vps := map[int64][]int{}
	for _, offset := range o {
		distance := offset.Ticks - o[0].Ticks
		if vps[distance] = append(vps[distance], offset.VP); len(vps[distance]) == 1 {
			distances = append(distances, distance)
		}
	}
	groups := []string{fmt.Sprintf("VPs %v have %d", vps[0], o[0].Ticks)}
	for _, distance := range distances[1:] {
		groups = append(groups, fmt.Sprintf("VPs %v are %+d ticks from that", vps[distance], distance))
	}
	return strings.Join(groups, "; ")
}

func describeCall(call observer.Call) string {
	if call.VP == observer.NoVP {
		return call.Name
	}
	return fmt.Sprint(call.Name, " on VP ", call.VP)
}

func checkOffsets(t *harness.T, record observer.Record) {
	started := offsetsOf(t, record)
	t.FromHost().Risking(unequalOffsets).Check("the TSC offsets with which the VPs start", started.equal(), "all equal", started)
	if started.equal() && !slices.ContainsFunc(record.Clocks.Sets, func(call observer.Call) bool { return call.Subject == "tsc" }) {
		t.Notef("The VMM sets no offset itself. KVM has matched the TSC values that it wrote.")
	}
}

func synchronized(t *harness.T) {
	template, watcher := watchOffsets(t)
	trial := watcher.Restore(template, observer.Faults{})
	trial.Reached()
	// The record must go on well past the start, since a clock that is set late is in no hurry.
	rig.Ask(trial.VM, probe.Work, 1)
	rig.Sleep(t, t.Patience(250*time.Millisecond))
	record := trial.Refresh().Record
	checkOffsets(t, record)
	var late []string
	for _, call := range record.Clocks.Sets {
		if call.Late && !slices.Contains(late, describeCall(call)) {
			late = append(late, describeCall(call))
		}
	}
	harness.None(t.FromHost().Risking(setLate), "calls that set a clock of a VP that has already run", late)
}

// setFails fails the last call of each kind that sets a clock. The last is the one whose value the guest would get.
func setFails(t *harness.T) {
	t.Weigh(unsetClock)
	template, watcher := watchOffsets(t)
	var tried []string
	for _, call := range slices.Backward(watcher.Control.Clocks.Sets) {
		if slices.Contains(tried, call.Name) {
			continue
		}
		tried = append(tried, call.Name)
		if call.VP == observer.NoVP {
			call.Nth = 1 // A VMM that aims at kvm-clock needs another number of tries each time.
		}
		what := "a failed " + describeCall(call)
		trial := watcher.Restore(template, observer.Faults{Fail: &call})
		switch {
		case !trial.Reached():
			t.Unprovenf("that %s is refused: the VMM did not make that call again", what)
		case trial.Failure != nil:
			trial.CheckRefused(what)
		default:
			checkMadeGood(what, call, trial)
		}
		trial.VM.Destroy()
	}
	if len(tried) == 0 {
		t.Unavailablef("the observer saw no call that sets a clock")
	}
}

// checkMadeGood judges a restore that went on after a failed call. That is sound if the VMM did the work again, or if
// the call was only to even out offsets that are equal without it.
func checkMadeGood(what string, call observer.Call, trial *rig.Watched) {
	t := trial.VM.T
	// Once the guest answers, its VPs have started. A wrong clock may silence it.
	_, _ = rig.TryAskFor(trial.VM, t.Patience(2*time.Second), probe.Work, 1)
	sound, observed := trial.Refresh().Repeated, "the restore succeeds, and the VMM does not try again"
	if sound {
		observed = "the VMM tries again"
	} else if call.Subject == "tsc" {
		started := offsetsOf(t, trial.Record)
		sound, observed = started.equal(), fmt.Sprint("the restore succeeds; of the TSC offsets, ", started)
	}
	t.FromHost().Check(what+": the VMM refuses", sound, "a failure, unless the clock is set all the same", observed)
}
