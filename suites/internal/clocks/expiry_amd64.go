package clocks

import (
	"slices"

	"github.com/clonecheck/clonecheck/harness"
	"github.com/clonecheck/clonecheck/harness/observer"
	"github.com/clonecheck/clonecheck/suites/rig"
)

// timerInCapture has each timer fire just after the VMM has read its VP's local APIC. A VMM that reads the deadline
// later then saves neither the deadline nor the interrupt. Firecracker met that on real hosts:
// https://github.com/firecracker-microvm/firecracker/pull/4618. With APICv, a KVM that does not check wants_to_run in
// apic_timer_expired delivers the timer of a stopped VP. Other hosts never do, so the observer plays such a one.
func timerInCapture(t *harness.T) {
	t.Observe(observer.Host{Clocks: true})
	pending := arm(rig.Boot(t, timerGuest), 0)
	pending.lost = harness.Minor("On a host whose KVM delivers timers to stopped VPs, a few snapshots give clones whose sleeps never end.")
	t.Try(t.Observer().Watch(t.Context(), observer.Faults{ExpireTimers: true}))
	pending.pause()
	snapshot := captureQuietly(pending.vm)
	record, err := t.Observer().Record(t.Context())
	t.Try(err)
	seen := record.Clocks
	if len(seen.Deadlines) == 0 {
		t.Unavailablef("the observer saw the VMM read no armed TSC deadline, so the guest may use another mode of its timer")
	}
	if len(seen.Expired) == 0 {
		t.Notef("The VMM reads the deadlines of VPs %v before their local APICs, so no timer can fall between the two.", slices.Sorted(slices.Values(seen.Deadlines)))
	} else {
		t.Notef("The VMM reads the local APIC before the deadline. The timers of VPs %v fired between the two.", slices.Sorted(slices.Values(seen.Expired)))
	}
	t.RestartTarget()
	checkAll(pending.restore("a restore", snapshot, t.Description.ClockPolicies[:1], false))
}
