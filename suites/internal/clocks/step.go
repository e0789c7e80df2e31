package clocks

import (
	"fmt"
	"time"

	"github.com/clonecheck/clonecheck/guestagent/probe"
	"github.com/clonecheck/clonecheck/harness"
	"github.com/clonecheck/clonecheck/harness/adapter"
	"github.com/clonecheck/clonecheck/reports"
	"github.com/clonecheck/clonecheck/suites/rig"
)

const rawCounter = "the raw " + counterName

// shortestPause is lengthened where the brackets are wide.
const shortestPause = 2 * time.Second

// bracket is two host readings with an event between them.
type bracket struct{ first, last time.Time }

func around(event func()) (b bracket) {
	b.first = time.Now()
	event()
	b.last = time.Now()
	return b
}

func (b bracket) width() time.Duration { return b.last.Sub(b.first) }

// interval is the shortest and the longest that a time can have been.
type interval struct{ least, most time.Duration }

func between(from, to bracket) interval {
	return interval{to.first.Sub(from.last), to.last.Sub(from.first)}
}

// reading is the guest's clocks, between two of the host's.
type reading struct {
	probe.Clocks
	host bracket
}

// read takes the tightest of a few readings. The first also pays for the connection and for cold pages.
func read(vm *rig.VM) (best reading) {
	for i := range 3 {
		var r reading
		r.host = around(func() { r.Clocks = rig.Ask(vm, probe.ReadClocks, rig.None) })
		if i == 0 || r.host.width() < best.host.width() {
			best = r
		}
	}
	return best
}

// crossing is one pause, with a reading on each side.
type crossing struct {
	before, after    reading
	stopped, started bracket
}

// step is what a clock must have stepped by, if it counts the pause or if it does not.
func (c crossing) step(counts bool) interval {
	if counts {
		return between(c.before.host, c.after.host)
	}
	ran, ranAgain := between(c.before.host, c.stopped), between(c.started, c.after.host)
	return interval{ran.least + ranAgain.least, ran.most + ranAgain.most}
}

// outside is how far a step lies outside an interval. The host's clock may be slewed by 500 ppm against the
// guest's, and the TSC's rate is known to about as much.
func outside(step time.Duration, allowed interval) time.Duration {
	const rateError = 1000
	return max(allowed.least-allowed.least/rateError-step, step-allowed.most-allowed.most/rateError, 0)
}

// tellsApart says whether no step could pass under both policies.
func (c crossing) tellsApart(slack time.Duration) bool {
	frozen := c.step(false)
	return outside(frozen.most+frozen.most/500+slack, c.step(true)) > slack && frozen.most < c.step(true).least
}

func (c crossing) check(t *harness.T, source string, policy adapter.ClockPolicy, tscRate float64) {
	what := fmt.Sprintf("%s, %s", source, policy.Name)
	if !c.tellsApart(rig.ClockStep.In(t.Platform)) {
		t.Brokenf("%s: the host was too slow to tell the policies apart: %v if frozen, %v if not", what, c.step(false), c.step(true))
	}
	for _, clock := range []struct {
		name   string
		step   time.Duration
		source string
	}{
		{rawCounter, ticks(c.after.TSC-c.before.TSC, tscRate), "tsc"},
		{"CLOCK_MONOTONIC", c.after.Monotonic - c.before.Monotonic, source},
		{"CLOCK_MONOTONIC_RAW", c.after.Raw - c.before.Raw, source},
		{"CLOCK_BOOTTIME", c.after.Boottime - c.before.Boottime, source},
	} {
		counts := policy.Counts(clock.source)
		allowed := c.step(counts)
		// The brackets already take in any stall of the host, so none can excuse a failed check.
		limit := rig.ClockStep.In(t.Platform)
		held := t.Risking(underSource(clock.source, "time jumps, so its timeouts end early or late")).Check(
			fmt.Sprintf("%s: the step of %s", what, clock.name), outside(clock.step, allowed) <= limit,
			fmt.Sprintf("%v to %v, give or take %v: %s", round(allowed.least), round(allowed.most), limit, treatment[counts]),
			fmt.Sprintf("%v: %s", round(clock.step), c.explain(clock.step, limit)))
		if clock.name == rawCounter || clock.name == "CLOCK_MONOTONIC" {
			series := c.series(clock.name+" under "+source, policy.Name, clock.step)
			series.Allowed = &reports.ClockRange{
				LeastMS: (allowed.least - limit).Seconds() * 1000, MostMS: (allowed.most + limit).Seconds() * 1000, Counts: counts, Held: held,
			}
			t.Evidence().Clocks = append(t.Evidence().Clocks, series)
		}
	}
}

// treatment says what a clock does, by whether it counts a pause.
var treatment = map[bool]string{true: "it counts the pause", false: "it stands still in the pause"}

// explain says which policy a step fits.
func (c crossing) explain(step, limit time.Duration) string {
	for counts, words := range treatment {
		if outside(step, c.step(counts)) <= limit {
			return words
		}
	}
	if step < 0 {
		return "it goes back"
	}
	return fmt.Sprintf("it neither stands still nor counts the pause of %v", round(between(c.stopped, c.started).least))
}

func round(d time.Duration) time.Duration { return d.Round(time.Millisecond) }

func (c crossing) series(clock, policy string, step time.Duration) reports.ClockSeries {
	since := func(at time.Time) float64 { return at.Sub(c.before.host.first).Seconds() * 1000 }
	return reports.ClockSeries{
		Clock: clock, Policy: policy, PauseStartMS: since(c.stopped.last), PauseEndMS: since(c.started.first),
		Points: []reports.ClockPoint{{}, {HostMS: since(c.after.host.first), GuestMS: step.Seconds() * 1000}},
	}
}

// stop takes the first reading and pauses the VM.
func stop(vm *rig.VM) (c crossing) {
	c.before = read(vm)
	c.stopped = around(vm.Pause)
	return c
}

// The ACPI timer has 24 bits, so one that was reset or ran on looks right at one place in each turn.
const (
	pmTimer     = "acpi_pm"
	pmTimerTurn = (1 << 24) * time.Second / 3_579_545
)

// untilHalfTurn returns the shortest wait after which d is an odd number of the ACPI timer's half turns.
func untilHalfTurn(d time.Duration) time.Duration {
	return (pmTimerTurn + pmTimerTurn/2 - d%pmTimerTurn) % pmTimerTurn
}

func (c crossing) waitOut(t *harness.T, source string, policy adapter.ClockPolicy) {
	rig.Sleep(t, time.Until(c.stopped.last.Add(shortestPause+4*c.before.host.width())))
	if source == pmTimer && !policy.Counts(source) {
		rig.Sleep(t, untilHalfTurn(time.Since(c.stopped.last)))
	}
}

func restoreStep(t *harness.T) {
	_, offered := sourcesTemplate(t)
	type captured struct {
		snapshot *rig.Snapshot
		source   string
		crossing
	}
	// The pauses run side by side.
	var all []captured
	capture := func(vm *rig.VM, source string) {
		c := stop(vm)
		all = append(all, captured{captureQuietly(vm), source, c})
	}
	for _, name := range offered.Available {
		// A booted source: a clock that every restore resets would look sound from one clone to the next.
		born := time.Now()
		vm := bootUnder(t, name)
		age := time.Since(born)
		capture(vm, name)
		if name == pmTimer {
			// Of two snapshots that are half a turn apart, a reset timer can suit only one.
			born = time.Now()
			vm = bootUnder(t, name)
			rig.Sleep(t, untilHalfTurn(time.Since(born)-age))
			capture(vm, name)
		}
	}
	for _, c := range all {
		for _, policy := range t.Description.ClockPolicies {
			c.waitOut(t, c.source, policy)
			var clone *rig.VM
			c.started = around(func() { clone = c.snapshot.Restore(under(policy)) })
			c.after = read(clone)
			c.check(t, c.source, policy, offered.tscRate)
			clone.Destroy()
		}
	}
}

func pauseStep(t *harness.T) {
	template, offered := sourcesTemplate(t)
	type paused struct {
		vm     *rig.VM
		source string
		policy adapter.ClockPolicy
		crossing
	}
	// The pauses run side by side.
	var all []paused
	for _, policy := range t.Description.ClockPolicies {
		for _, name := range offered.Available {
			vm := template.Restore(under(policy))
			useSource(vm, name)
			all = append(all, paused{vm, name, policy.InPause(), stop(vm)})
		}
	}
	for _, p := range all {
		p.waitOut(t, p.source, p.policy)
		p.started = around(p.vm.Resume)
		p.after = read(p.vm)
		p.check(t, p.source, p.policy, offered.tscRate)
		p.vm.Destroy()
	}
}
