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
	"github.com/clonecheck/clonecheck/suites/internal/inject"
	"github.com/clonecheck/clonecheck/suites/internal/proxy"
	"github.com/clonecheck/clonecheck/suites/internal/random"
	"github.com/clonecheck/clonecheck/suites/rig"
)

// checkNeverReleased checks a clone that failed before its commit.
func checkNeverReleased(what string, clone *rig.VM, failure *adapter.Error) {
	proxy.CheckWorkloadNeverRan(clone, what)
	harness.Equal(clone.T.FromAdapter().Risking(rig.Wording), what+": the error says that the workload may have run", false, failure.WorkloadMayHaveRun)
}

// stall lets the agent get as far as its host name, and no further.
func stall(clone *rig.VM, order probe.Frame) {
	t := clone.T
	rig.Ask(clone, probe.InjectFault, probe.Fault{Action: probe.SetHostname, Stall: true})
	proxy.Deliver(clone, order)
	stalled := func(event probe.Event) bool { return event.Action == probe.SetHostname }
	var ack *probe.Frame
	if !rig.Eventually(t, t.Patience(5*time.Second), func() bool {
		if slices.ContainsFunc(rig.Ask(clone, probe.TakeTrace, rig.None), stalled) {
			return true
		}
		ack = proxy.TryTake(clone, 0)
		return ack != nil
	}) {
		clone.Silentf("the agent of %s neither sets a host name nor answers", clone.Name)
	}
	if ack != nil {
		// If an earlier step has failed, so does the restore, and the step was not left out.
		proxy.Release(clone, *ack)
		clone.AwaitReady()
		t.For("REP-1").Failf("%s is ready, and its agent never set a host name", clone.Name)
	}
}

func silentGuest(t *harness.T) {
	t.About("REP-3")
	template := rig.Template(t, rig.Proxied)
	baseline := template.Baseline()
	deadline := t.Patience(2 * time.Second)
	ways := []struct {
		what      string
		play      func(*rig.VM, probe.Frame)
		committed bool
	}{
		{"a guest that never answers", func(*rig.VM, probe.Frame) {}, false},
		{"a guest that stops half way", stall, false},
		{"a guest that never says ready", func(clone *rig.VM, order probe.Frame) {
			proxy.Deliver(clone, proxy.Repair(clone, order))
			proxy.Take(clone, protocol.Commit)
		}, true},
	}
	// The deadlines run side by side.
	var clones []*rig.VM
	for _, way := range ways {
		clone, order := proxy.Begin(template, rig.RestoreRequest{Request: adapter.Request{TimeoutMS: deadline.Milliseconds()}})
		way.play(clone, order)
		clones = append(clones, clone)
	}
	for i, clone := range clones {
		what, restore := ways[i].what, clone.Restoring
		restore.CheckEnds(what+": the overrun", rig.Overrun, restore.Started.Add(deadline))
		failure := restore.Wait()
		clone.CheckFailed(what, failure, adapter.CauseDeadline)
		took := restore.Took
		t.FromHost().Risking(harness.Minor("A slow guest is given up before its deadline.")).Check(what+": the wait", took >= deadline, fmt.Sprint("at least ", deadline), took)
		warning := rig.Wording
		if ways[i].committed {
			warning = harness.Minor("The host takes a workload that may have run for one that has not, and may run it twice.")
		}
		harness.Equal(t.FromAdapter().Risking(warning), what+": the error says that the workload may have run", ways[i].committed, failure.WorkloadMayHaveRun)
		if !ways[i].committed {
			rig.During(t, "REP-1", func() { proxy.CheckWorkloadNeverRan(clone, what) })
		}
	}
	baseline.CheckNothingLeft("after the deadlines", clones...)
	checkRestoresAgain(template, "afterwards")
}

func checkCancelled(what string, clone *rig.VM, sent time.Time) *adapter.Error {
	clone.Restoring.CheckEnds(what+": the time to end", rig.Cancel, sent)
	failure := clone.Restoring.Wait()
	clone.CheckFailed(what, failure, adapter.CauseCancelled)
	checkNeverReleased(what, clone, failure)
	return failure
}

func cancelEachPhase(t *harness.T) {
	t.About("REP-4")
	template := rig.Template(t, rig.Proxied)
	baseline := template.Baseline()
	if len(t.Description.RestorePhases) == 0 {
		t.Brokenf("the adapter claims %q, and names no restore_phases", adapter.HoldPhase)
	}
	beforeStart := false
	for _, phase := range t.Description.RestorePhases {
		what := "a cancel before " + phase
		clone := template.Begin(inject.Controlled(adapter.Controls{HoldAt: phase}))
		// A phase after the repair is reached only once the handshake proxy lets the repair through.
		inject.AwaitHold(clone, clone.Restoring, func() {
			_, _ = rig.TryAskFor(clone, t.Patience(time.Second), probe.ProxyPass, rig.None)
		})
		if failure := checkCancelled(what, clone, clone.Cancel()); failure.Refused {
			clone.CheckNoVPRan(what, failure)
			beforeStart = true
		}
		baseline.CheckNothingLeft(what, clone)
	}
	// The phases above are the adapter's word. A draw from the harness's own source shows where a restore is.
	for _, draw := range []struct {
		what    string
		offered bool
		control func(path string) adapter.Controls
	}{
		{"the ID", t.Description.Has(adapter.GenerationID) && t.Description.Has(adapter.InjectGeneration), func(path string) adapter.Controls {
			return adapter.Controls{GenerationSource: path}
		}},
		{"the seed", t.Description.Has(adapter.Entropy) && t.Description.Has(adapter.InjectEntropy), func(path string) adapter.Controls {
			return adapter.Controls{EntropySource: path}
		}},
	} {
		if !draw.offered {
			continue
		}
		what, source := "a cancel during the draw of "+draw.what, random.Blocking(t)
		clone := template.Begin(inject.Controlled(draw.control(source.Path)))
		drawing := func() bool { return source.Draws() > 0 || clone.Restoring.EndsWithin(0) }
		if !rig.Eventually(t, t.Patience(5*time.Second), drawing) || source.Draws() == 0 {
			t.Unprovenf("%s: the target did not draw from the source that it was given", what)
			clone.Destroy()
			continue
		}
		beforeStart = checkCancelled(what, clone, clone.Cancel()).Refused || beforeStart
		baseline.CheckNothingLeft(what, clone)
	}
	if !beforeStart {
		t.Unprovenf("a cancel before the VPs start: the adapter names no such phase")
	}
	checkRestoresAgain(template, "afterwards")
}

func cancelWins(t *harness.T) {
	template := rig.Template(t, rig.Proxied)
	clone, order := proxy.Begin(template, rig.RestoreRequest{})
	ack := proxy.Repair(clone, order)
	proxy.RequireHeld(clone, "before the cancel")
	sent := clone.Cancel()
	proxy.Release(clone, ack)
	_ = checkCancelled("a cancel just before the acknowledgement", clone, sent)

	clone, order = proxy.Begin(template, rig.RestoreRequest{})
	stall(clone, order)
	_ = checkCancelled("a cancel in the middle of a step", clone, clone.Cancel())
}

func failedStep(t *harness.T) {
	t.About("REP-5")
	template := rig.Template(t, rig.Proxied)
	baseline := template.Baseline()
	for _, failing := range []struct {
		step   protocol.Step
		needs  adapter.Capability
		action probe.Action
		edit   func(*protocol.Message)
	}{
		{step: protocol.StepGeneration, needs: adapter.GenerationID, edit: func(m *protocol.Message) { m.Generation = protocol.Generation(random.Known("another", 16)) }},
		{step: protocol.StepWallClock, action: probe.SetWallClock},
		{step: protocol.StepIdentity, action: probe.SetHostname},
		{step: protocol.StepIdentity, action: probe.Mount},
		{step: protocol.StepEntropy, needs: adapter.Entropy, action: probe.AddEntropy},
		{step: protocol.StepEntropy, needs: adapter.Entropy, action: probe.Rekey},
		{step: protocol.StepVPs, edit: func(m *protocol.Message) { m.VPs = rig.Proxied.VPs + 1 }},
		{step: protocol.StepHooks, action: probe.PostRestoreHook},
	} {
		if failing.needs != "" && !t.Description.Has(failing.needs) {
			continue
		}
		what := strings.TrimSuffix(fmt.Sprintf("step %s fails in %s", failing.step, failing.action), " in ")
		clone, order := proxy.Begin(template, rig.RestoreRequest{})
		if failing.edit != nil {
			order = proxy.Edited(order, failing.edit)
		} else {
			rig.Ask(clone, probe.InjectFault, probe.Fault{Action: failing.action, Lasting: true})
		}
		if failing.step == protocol.StepHooks {
			rig.Ask(clone, probe.InstallHook, rig.None)
		}
		ack := proxy.Repair(clone, order)
		hit := func(event probe.Event) bool { return event.Action == failing.action }
		if failing.edit == nil && !slices.ContainsFunc(rig.Ask(clone, probe.TakeTrace, rig.None), hit) {
			// Nothing failed, so the restore may succeed. Other cases judge whether the call is needed.
			t.Unprovenf("what happens when %s: the agent makes no such call", what)
			clone.Destroy()
			continue
		}
		proxy.CheckHeld(clone, what, template.Before)
		proxy.Release(clone, ack)
		failure := clone.Restoring.Wait()
		clone.CheckFailed(what, failure, adapter.CauseRepairStep)
		t.FromAdapter().Risking(rig.Wording).Check(what+": the error names it", strings.Contains(failure.Message, string(failing.step)), failing.step, failure.Message)
		checkNeverReleased(what, clone, failure)
		baseline.CheckNothingLeft(what, clone)
	}
	checkRestoresAgain(template, "afterwards")
}

func missingCapability(t *harness.T) {
	baseline := rig.Template(t, rig.Proxied).Baseline()
	limited := rig.Template(t, rig.Limited)
	request := rig.RestoreRequest{EntropyOptional: true, Require: []protocol.Step{protocol.StepIdentity, protocol.StepVPs}}
	failure := limited.CheckRefused(baseline, "requiring vps", request, adapter.CauseCapability)
	t.FromAdapter().Risking(rig.Wording).Check("the error names it", strings.Contains(failure.Message, string(protocol.StepVPs)), protocol.StepVPs, failure.Message)
	request.Require = request.Require[:1]
	limited.Begin(request).CheckRestored("requiring only what the guest has")
}

func badAcknowledgement(t *harness.T) {
	template := rig.Template(t, rig.Proxied)
	// The control: the acknowledgement that is to be forged is a good one.
	template.Clone().Destroy()
	t.Weigh(harness.Minor("If an acknowledgement is damaged or stale, the workload runs in a clone that may not be repaired."))
	edited := func(edit func(*protocol.Message)) func(probe.Frame) probe.Frame {
		return func(ack probe.Frame) probe.Frame { return proxy.Edited(ack, edit) }
	}
	type forgery struct {
		what  string
		forge func(probe.Frame) probe.Frame
	}
	forgeries := []forgery{
		{"for another transaction", edited(func(m *protocol.Message) { m.Transaction += "x" })},
		{"of another version", edited(func(m *protocol.Message) { m.Version++ })},
		{"without steps", edited(func(m *protocol.Message) { m.Steps = nil })},
		{"with its steps reversed", edited(func(m *protocol.Message) { slices.Reverse(m.Steps) })},
		{"that skips a declared step", edited(func(m *protocol.Message) {
			if len(m.Steps) > 2 {
				m.Steps[2].Status = protocol.Unsupported
			}
		})},
		{"that is cut short", func(ack probe.Frame) probe.Frame { return probe.Frame{Payload: ack.Payload[:len(ack.Payload)-1]} }},
	}
	if t.Description.Has(adapter.GenerationID) {
		forgeries = append(forgeries, forgery{"for the parent's generation", edited(func(m *protocol.Message) { m.Generation = template.Before.Generation })})
	}
	if t.Description.Has(adapter.InjectGeneration) {
		forgeries = append(forgeries, forgery{"for a sibling's generation", edited(func(m *protocol.Message) { m.Generation[15] ^= 1 })})
	}
	for i, bad := range forgeries {
		what := "an acknowledgement " + bad.what
		// A host may also pass over it and wait for a better one, until the deadline.
		deadline := t.Patience(3 * time.Second)
		clone, order := proxy.Begin(template, rig.RestoreRequest{Request: adapter.Request{TimeoutMS: deadline.Milliseconds()}})
		ack := proxy.Repair(clone, order)
		if i == 0 {
			proxy.RequireHeld(clone, "before the acknowledgement")
		}
		proxy.Deliver(clone, bad.forge(ack))
		next := proxy.TryTake(clone, deadline)
		t.Must(harness.Equal(t, what+": the host commits", false, next != nil && next.Message().Type == protocol.Commit))
		failure := clone.Restoring.Wait()
		clone.CheckFailed(what, failure, adapter.CauseAcknowledgement, adapter.CauseDeadline)
		checkNeverReleased(what, clone, failure)
	}
}
