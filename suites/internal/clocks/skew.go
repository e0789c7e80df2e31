package clocks

import (
	"fmt"
	"math"
	"time"

	"github.com/clonecheck/clonecheck/guestagent/probe"
	"github.com/clonecheck/clonecheck/harness"
	"github.com/clonecheck/clonecheck/suites/internal/vps"
	"github.com/clonecheck/clonecheck/suites/rig"
)

// resolution is the skew that a host must be able to detect for CLK-3 to pass in full. vCPUs that run in parallel
// hand a reading over in about a microsecond. Those that share a core need a millisecond or more.
const resolution = 100 * time.Microsecond

// checkHandoffs returns the largest skew that could have gone unseen.
func checkHandoffs(what string, vm *rig.VM, rate float64) (blind time.Duration) {
	const rounds = 20
	t, handoffs := vm.T, rig.Ask(vm, probe.PassClocks, rounds)
	if len(handoffs) == 0 {
		t.For("VP-1").Failf("%s has only one VP online", vm.Name)
	}
	worst := probe.Handoff{TSC: math.MaxInt64}
	behind := time.Duration(math.MaxInt64)
	for _, h := range handoffs {
		if h.TSC < worst.TSC {
			worst = h
		}
		behind, blind = min(behind, h.Monotonic), max(blind, ticks(h.TSC, rate))
	}
	what += fmt.Sprintf(", over %d ordered pairs of VPs", len(handoffs))
	t.Check(what+": the smallest step of the "+counterName+" from one VP to another", worst.TSC >= 0, "not below zero",
		fmt.Sprintf("%v, from VP %d to VP %d", ticks(worst.TSC, rate), worst.From, worst.To))
	t.Check(what+": the smallest step of the monotonic clock", behind >= 0, "not below zero", behind)
	return blind
}

func acrossVPs(t *harness.T) {
	template := rig.Template(t, rig.Plain)
	var blind time.Duration
	for _, policy := range t.Description.ClockPolicies {
		clone := template.Restore(under(policy))
		rate := rig.Ask(clone, probe.TSCRate, rig.None)
		// First alone: Linux may correct a skew that it finds when it starts a vCPU.
		blind = max(blind, checkHandoffs(policy.Name, clone, rate))
		clone.Destroy()
		clone, _ = vps.RestoreGrown(template, under(policy))
		blind = max(blind, checkHandoffs(policy.Name+", with more VPs", clone, rate))
		clone.Pause()
		clone.Resume()
		blind = max(blind, checkHandoffs(policy.Name+", after a pause", clone, rate))
		clone.Destroy()
	}
	t.Notef("The smallest skew that this host could detect between any two VPs is %v.", blind)
	if blind > resolution {
		t.Unprovenf("that the VPs agree to %v: this host hands a reading between VPs too slowly to show so small a skew", resolution)
	}
}

func ticks(count int64, rate float64) time.Duration {
	return time.Duration(float64(count) / rate * float64(time.Second))
}
