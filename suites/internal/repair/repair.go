// Package repair has the cases for the handshake and for readiness.
package repair

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/clonecheck/clonecheck/guestagent/probe"
	"github.com/clonecheck/clonecheck/guestagent/protocol"
	"github.com/clonecheck/clonecheck/harness"
	"github.com/clonecheck/clonecheck/harness/adapter"
	"github.com/clonecheck/clonecheck/suites/internal/guestlog"
	"github.com/clonecheck/clonecheck/suites/internal/proxy"
	"github.com/clonecheck/clonecheck/suites/internal/random"
	"github.com/clonecheck/clonecheck/suites/internal/vps"
	"github.com/clonecheck/clonecheck/suites/rig"
)

var (
	repairs = []adapter.Capability{adapter.Repair}
	judges  = []adapter.Capability{adapter.Repair, adapter.RepairFailures}
)

// The harms of the checks that do not have their requirement's.
var (
	outOfOrder    = harness.Minor("A step of the repair, such as a hook, sees what a later one has yet to put right.")
	snapshotSpent = harness.Major("After earlier clones have ended, the snapshot gives no working one.")
)

// Cases lists the group's cases.
var Cases = []harness.Case{
	{
		ID: "rep/step-order", Title: "The steps reach the kernel in order, with the workload held",
		Requirements: []string{"REP-1"}, Needs: repairs, Run: stepOrder,
	},
	{
		ID: "rep/held-until-commit", Title: "Nothing runs and nobody is ready until the acknowledgement is accepted",
		Requirements: []string{"REP-1"}, Needs: repairs, Run: heldUntilCommit,
	},
	{
		ID: "rep/identity", Title: "The workload's first reading of its identity is the clone's own",
		Requirements: []string{"REP-2"}, Needs: repairs, Run: identity,
	},
	{
		ID: "rep/silent-guest", Title: "A guest that stops answering, at any point, fails the restore at its deadline",
		Requirements: []string{"REP-3", "REP-6"}, Needs: judges, Run: silentGuest,
	},
	{
		ID: "rep/cancel-each-phase", Title: "A cancel ends a restore in each of its phases",
		Requirements: []string{"REP-4", "REP-6"}, Needs: []adapter.Capability{adapter.Repair, adapter.Cancel, adapter.HoldPhase}, Run: cancelEachPhase,
	},
	{
		ID: "rep/cancel-wins", Title: "A cancel that comes just before the acknowledgement wins",
		Requirements: []string{"REP-4"}, Needs: []adapter.Capability{adapter.Repair, adapter.Cancel}, Run: cancelWins,
	},
	{
		ID: "rep/failed-step", Title: "Each step that fails in the kernel fails the restore by name",
		Requirements: []string{"REP-5", "REP-6"}, Needs: judges, Run: failedStep,
	},
	{
		ID: "rep/missing-capability", Title: "A required capability that the guest lacks is named",
		Requirements: []string{"REP-5"}, Needs: judges, Run: missingCapability,
	},
	{
		ID: "rep/bad-acknowledgement", Title: "A malformed, stale or foreign acknowledgement is never accepted",
		Requirements: []string{"REP-5"}, Needs: judges, Run: badAcknowledgement,
	},
	{
		ID: "rep/nothing-left", Title: "Finished clones leave nothing behind, however many there are",
		Requirements: []string{"REP-6"}, Run: nothingLeft,
	},
}

func stepOrder(t *harness.T) {
	template := rig.Template(t, rig.Proxied)
	var request rig.RestoreRequest
	online := 1
	if t.Description.Has(adapter.VPTarget) && vps.ValidTarget(t, 2) {
		online, request.VPs = 2, new(2)
	} else if t.Description.Has(adapter.VPTarget) {
		t.Unprovenf("the place of the VPs in the order: the target does not declare a count of 2")
	}
	clone, order := proxy.Begin(template, request)
	rig.Ask(clone, probe.InstallHook, rig.None)
	ack := proxy.Repair(clone, order)
	events := rig.Ask(clone, probe.TakeTrace, rig.None)

	// A step may take several calls. vCPUs show as the number that is online at each call.
	stepOf := map[probe.Action]protocol.Step{
		probe.SetWallClock: protocol.StepWallClock, probe.SetHostname: protocol.StepIdentity, probe.Mount: protocol.StepIdentity,
		probe.AddEntropy: protocol.StepEntropy, probe.Rekey: protocol.StepEntropy, probe.PostRestoreHook: protocol.StepHooks,
	}
	const form = "%s with %d online"
	var observed []string
	for _, event := range events {
		observed = append(observed, fmt.Sprintf(form, stepOf[event.Action], len(event.Before.Online)))
		held := event.Before.Frozen && event.Before.Runs == template.Before.Runs
		t.Check("the workload is held at "+string(event.Action), held, true, held)
	}
	expected := []string{fmt.Sprintf(form, protocol.StepWallClock, 1), fmt.Sprintf(form, protocol.StepIdentity, 1)}
	if len(order.Message().Seed) > 0 {
		expected = append(expected, fmt.Sprintf(form, protocol.StepEntropy, 1))
	}
	expected = append(expected, fmt.Sprintf(form, protocol.StepHooks, online))
	proxy.Release(clone, ack)
	clone.AwaitReady()
	// A vCPU or a reseed that never comes says nothing of the order.
	t.Must(harness.Equal(t.For("VP-1"), "the VPs online at readiness", online, len(clone.Look().Online)))
	calls := t.Checker
	if !slices.ContainsFunc(expected, func(call string) bool { return !slices.Contains(observed, call) }) {
		calls = t.Risking(outOfOrder)
	}
	t.Must(harness.Equal(calls, "the calls before the acknowledgement", strings.Join(expected, ", "), strings.Join(slices.Compact(observed), ", ")))
	if t.Description.GenerationDevice == "acpi" {
		reseeded := func(view probe.View) bool { return view.ForkReseeds > template.Before.ForkReseeds }
		ever := rig.Eventually(t, t.Patience(time.Second), func() bool { return reseeded(clone.Look()) })
		t.Must(harness.Equal(t.For("GEN-2"), "the kernel reseeds for the fork", true, ever))
		harness.Equal(t.Risking(outOfOrder), "it has done so before the first of those calls", true, reseeded(events[0].Before))
	}
	harness.Equal(t, "calls after the acknowledgement", 0, len(rig.Ask(clone, probe.TakeTrace, rig.None)))

	if t.Description.Has(adapter.GenerationID) {
		// Confirming the generation leaves no trace. That it comes first shows when it fails.
		misled, order := proxy.Begin(template, rig.RestoreRequest{})
		proxy.Repair(misled, proxy.Edited(order, func(m *protocol.Message) { m.Generation = protocol.Generation(random.Known("another", 16)) }))
		t.Weigh(harness.Minor("A clone takes the identity and the seed that were meant for another."))
		harness.Equal(t, "calls after a request for another generation", 0, len(rig.Ask(misled, probe.TakeTrace, rig.None)))
	}
}

func heldUntilCommit(t *harness.T) {
	template := rig.Template(t, rig.Proxied)
	clone, order := proxy.Begin(template, rig.RestoreRequest{})
	checkWaiting := func(when string) {
		extra := "none"
		if frame := proxy.TryTake(clone, t.Patience(100*time.Millisecond)); frame != nil {
			extra = string(frame.Message().Type)
		}
		ended := clone.Restoring.EndsWithin(0)
		if ended {
			clone.AwaitReady() // A restore that has failed has reported no readiness.
		}
		t.Must(harness.Equal(t.FromHost(), when+": the host reports readiness", false, ended))
		t.Must(harness.Equal(t.Risking(harness.Minor("One side of the handshake runs ahead of the other.")), when+": further messages", "none", extra))
	}
	checkHeld := func(when string) {
		checkWaiting(when)
		t.Must(proxy.CheckHeld(clone, when, template.Before))
	}
	checkHeld("before the repair")
	ack := proxy.Repair(clone, order)
	checkHeld("before the host has the acknowledgement")

	for _, stray := range []protocol.Message{
		{Type: protocol.Commit, Transaction: "another"},
		{Type: protocol.Resume, Transaction: order.Message().Prepare},
		{Type: protocol.Prepare, Transaction: "another"},
	} {
		proxy.Deliver(clone, proxy.Edited(order, func(m *protocol.Message) { *m, m.Version = stray, protocol.Version }))
		proxy.Take(clone, protocol.Refusal)
	}
	checkHeld("after a foreign commit, a resume and a prepare")

	proxy.Deliver(clone, ack)
	commit := proxy.Take(clone, protocol.Commit)
	checkHeld("before the guest has the commit")
	proxy.Deliver(clone, commit)
	ready := proxy.Take(clone, protocol.Ready)
	checkWaiting("before the host hears that the guest is ready")
	proxy.Deliver(clone, commit)
	proxy.Take(clone, protocol.Ready)
	proxy.Release(clone, ready)
	clone.AwaitReady()
	clone.CheckWorking(t.For(rig.Liveness), "once ready")
	// The other cases rely on this mark to show a workload that ran.
	guestlog.Await(clone, probe.WorkloadMark)
}

func identity(t *harness.T) {
	template := rig.Template(t, rig.Proxied)
	owners := map[string]string{}
	record := func(name string, id protocol.Identity, check bool) {
		for i, value := range []string{id.Hostname, id.MachineID, id.BootID} {
			if owner, taken := owners[value]; check {
				field := []string{"host name", "machine ID", "boot ID"}[i]
				t.Check(fmt.Sprintf("the %s of %s", field, name), !taken, "one of its own", strings.TrimSuffix(value+", that of "+owner, ", that of "))
			}
			owners[value] = name
		}
	}
	observe := func(snapshot *rig.Snapshot, request rig.RestoreRequest) (*rig.VM, protocol.Identity) {
		clone := proxy.Restore(snapshot, request)
		id := proxy.FirstRun(clone, snapshot.Before).Identity
		t.Risking(harness.Minor("A program that parses the machine ID or the boot ID rejects it.")).
			Check("the identity of "+clone.Name+" is well formed", id.Validate() == nil, "a host name, 32 hex digits and a UUID", id)
		record(clone.Name, id, true)
		return clone, id
	}
	// The workload has read all three before the boundary, so the kernel has made its boot ID.
	record("the parent", template.Before.Workload.Identity, false)
	assigned := protocol.Identity{
		Hostname: "assigned", MachineID: "0123456789abcdef0123456789abcdef", BootID: "01234567-89ab-4def-8123-456789abcdef",
	}
	_, got := observe(template, rig.RestoreRequest{Identity: assigned})
	harness.Equal(t.Risking(harness.Major("A clone does not have the name under which the host knows it.")), "the identity that the host assigned", assigned, got)
	observe(template, rig.RestoreRequest{})
	if child, _ := observe(template, rig.RestoreRequest{}); rig.CapturesClones(t) {
		observe(child.Snapshot(rig.Capture{Last: true}), rig.RestoreRequest{})
	}
}

func nothingLeft(t *harness.T) {
	template := rig.Template(t, rig.Proxied)
	// Idle threads from earlier cases would hide a leak, which uses them up before it adds any.
	t.RestartTarget()
	baseline := template.Baseline()
	const rounds, judged = 20, 10
	var threads []int
	for round := range rounds {
		what := fmt.Sprintf("clone %d", round+1)
		clone := checkRestoresAgain(template, what)
		clone.Destroy()
		baseline.CheckNothingLeft(what, clone)
		threads = append(threads, rig.ReadResourceUsage(t).Threads)
	}
	t.FromHost().Check("threads level off", !keepsGrowing(threads[rounds-1-judged:]),
		fmt.Sprintf("over the last %d clones, at most %d more, or growth at no more than %d", judged, mostIdleThreads, mostBursts), threads)
}

// checkRestoresAgain is the part of REP-6 that the next restore works.
func checkRestoresAgain(template *rig.Snapshot, what string) (clone *rig.VM) {
	rig.During(template.T, rig.NothingLeft, func() {
		template.T.Weigh(snapshotSpent)
		clone = template.Begin(rig.RestoreRequest{}).CheckRestored(what)
	})
	return clone
}

// A runtime adds idle threads now and then, and on many cores in bursts. A leak adds threads clone after clone.
const mostIdleThreads, mostBursts = 6, 3

// keepsGrowing judges the number of threads after each clone.
func keepsGrowing(threads []int) bool {
	rises, peak := 0, threads[0]
	for _, count := range threads {
		if count > peak {
			rises, peak = rises+1, count
		}
	}
	return threads[len(threads)-1]-threads[0] > mostIdleThreads && rises > mostBursts
}
