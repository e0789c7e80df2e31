package soak

import (
	"time"

	"github.com/clonecheck/clonecheck/guestagent/probe"
	"github.com/clonecheck/clonecheck/guestagent/protocol"
	"github.com/clonecheck/clonecheck/harness/adapter"
	"github.com/clonecheck/clonecheck/suites/internal/proxy"
	"github.com/clonecheck/clonecheck/suites/rig"
)

// way is one course of a restore. Run checks how it ends. Its draws never depend on timing, so a seed
// always gives the same sequence.
type way struct {
	name string
	run  func(b batch, what string) *rig.VM
}

var ways = []way{
	{"undisturbed", undisturbed},
	{"undisturbed", undisturbed},
	{"cancelled at a random moment", cancelAnyTime},
	{"cancelled at a random moment", cancelAnyTime},
	{"cancelled in the handshake", cancelInHandshake},
	{"a step fails", failStep},
	{"the acknowledgement is forged", forgeAcknowledgement},
	{"the guest panics", crashGuest},
}

func undisturbed(b batch, _ string) *rig.VM {
	clone := b.plain.Clone()
	b.typical = clone.Restoring.Took
	return clone
}

func cancelAnyTime(b batch, what string) *rig.VM {
	// Squared, since the phases before the first vCPU runs are many and short.
	fraction := b.random.Float64()
	clone := b.plain.Begin(rig.RestoreRequest{})
	restore := clone.Restoring
	restore.EndsWithin(time.Duration(1.5 * fraction * fraction * float64(b.typical)))
	// The target may not have heard of the VM yet.
	rig.Eventually(b.t, b.t.Patience(5*time.Second), func() bool {
		_, err := b.t.Target.Status(b.t.Context(), clone.Request(0))
		return err == nil
	})
	restore.CheckEnds(what+": the time to end", rig.Cancel, clone.Cancel())
	// The restore may also have won the race.
	if failure := restore.Wait(); failure != nil {
		clone.CheckFailed(what, failure, adapter.CauseCancelled)
		if failure.Refused {
			clone.CheckNoVPRan(what, failure)
		}
	}
	return clone
}

func cancelInHandshake(b batch, what string) *rig.VM {
	clone, frame := proxy.Begin(b.proxied, rig.RestoreRequest{})
	if b.random.IntN(2) == 0 {
		frame = proxy.Repair(clone, frame)
	}
	sent := clone.Cancel()
	proxy.Release(clone, frame)
	clone.Restoring.CheckEnds(what+": the time to end", rig.Cancel, sent)
	return checkHeldToTheEnd(what, clone, adapter.CauseCancelled)
}

func failStep(b batch, what string) *rig.VM {
	actions := []probe.Action{probe.SetWallClock, probe.SetHostname, probe.Mount}
	if b.t.Description.Has(adapter.Entropy) {
		actions = append(actions, probe.AddEntropy, probe.Rekey)
	}
	clone, order := proxy.Begin(b.proxied, rig.RestoreRequest{})
	rig.Ask(clone, probe.InjectFault, probe.Fault{Action: actions[b.random.IntN(len(actions))]})
	proxy.Release(clone, order)
	return checkHeldToTheEnd(what, clone, adapter.CauseRepairStep)
}

func forgeAcknowledgement(b batch, what string) *rig.VM {
	clone, order := proxy.Begin(b.proxied, b.withDeadline())
	proxy.Release(clone, proxy.Edited(proxy.Repair(clone, order), func(m *protocol.Message) { m.Steps = m.Steps[:b.random.IntN(len(m.Steps))] }))
	// A host may pass over it and wait for a better one.
	return checkHeldToTheEnd(what, clone, adapter.CauseAcknowledgement, adapter.CauseDeadline)
}

func crashGuest(b batch, what string) *rig.VM {
	clone, _ := proxy.Begin(b.proxied, b.withDeadline())
	rig.Tell(clone, probe.Crash, rig.None)
	return checkHeldToTheEnd(what, clone, adapter.CauseGuest, adapter.CauseDeadline)
}

func (b batch) withDeadline() rig.RestoreRequest {
	return rig.RestoreRequest{Request: adapter.Request{TimeoutMS: b.t.Patience(3 * time.Second).Milliseconds()}}
}

func checkHeldToTheEnd(what string, clone *rig.VM, causes ...adapter.Cause) *rig.VM {
	clone.CheckFailed(what, clone.Restoring.Wait(), causes...)
	proxy.CheckWorkloadNeverRan(clone, what)
	return clone
}
