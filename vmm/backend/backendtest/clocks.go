package backendtest

import (
	"context"
	"time"

	"github.com/clonecheck/clonecheck/vmm/backend"
	"github.com/clonecheck/clonecheck/vmm/contract"
)

const (
	timerVector = 0xec
	// agreement is how far the two clocks may part when they are set. Linux gives up its TSC at a few
	// times as much.
	agreement = 100 * time.Microsecond
)

// requireMoved checks that a clock which was set after start has since moved by a believable amount.
func (s *suite) requireMoved(moved time.Duration, start time.Time, clock string) {
	s.t.Helper()
	elapsed := time.Since(start)
	s.GreaterOrEqual(moved, time.Duration(0), "%s went backwards", clock)
	s.LessOrEqual(moved, elapsed+elapsed/100+time.Millisecond, "%s jumped ahead", clock)
}

func checkClockSequence(s *suite) {
	m := s.boot(s.host.CPU, &payload{}, nil, nil)
	// The clocks start apart, and are then set both back and far ahead.
	for _, t := range []contract.Time{
		{TSC: s.at(time.Hour).TSC, Reference: 7 * time.Minute}, {}, s.at(400 * 24 * time.Hour),
	} {
		start := time.Now()
		m.setClocks(t, nil)
		got, _ := m.saveClocks()
		s.NoError(m.partition.FreezeTime(), "FreezeTime may be repeated")
		tsc, reference := s.duration(t.TSC, got.TSC), got.Reference-t.Reference
		s.requireMoved(tsc, start, "the TSC")
		s.requireMoved(reference, start, "the reference clock")
		s.LessOrEqual((tsc - reference).Abs(), agreement+tsc/1000, "the TSC moved %v and the reference clock %v", tsc, reference)
	}
}

func (s *suite) needDeadlineTimer() {
	if !has(s.host.CPU, "tsc_deadline_timer") {
		s.t.Skip("the backend does not offer the TSC-deadline timer")
	}
}

func checkSavedTimer(s *suite) {
	m := s.boot(s.host.CPU, &payload{}, &payload{}, &payload{})
	_, timers := m.saveClocks()
	s.Equal([]uint64{0, 0, 0}, timers)

	s.needDeadlineTimer()
	for vp := range m.vps {
		m.edit(vp, func(state *backend.Portable) { state.APIC[apicTimer] = apicDeadlineMode | timerVector })
	}
	want := []uint64{s.at(2 * time.Hour).TSC, 0, s.at(3 * time.Hour).TSC}
	m.setClocks(s.at(time.Hour), want)
	_, timers = m.clone().saveClocks()
	s.Equal(want, timers)
}

func checkGuestTSC(s *suite) {
	var p payload
	p.emit(opRDTSC...)
	p.storePair(tscSlot)
	p.yield()
	p.jump(0)
	m := s.boot(s.host.CPU, &p, &p, &p)

	t := s.at(time.Hour)
	start := time.Now()
	m.setClocks(t, nil)
	for range 2 {
		last := t.TSC
		for _, vp := range []int{0, 1, 2, 1, 0} {
			m.run(vp, nil)
			s.GreaterOrEqual(m.word(tscSlot), last, "VP %d's TSC is behind an earlier reading", vp)
			last = m.word(tscSlot)
			s.requireMoved(s.duration(t.TSC, last), start, "the guest's TSC")
		}
		m = m.cloneAt(func(boundary contract.Time) contract.Time {
			s.GreaterOrEqual(boundary.TSC, last, "Time is behind the guest's last reading")
			t, start = boundary, time.Now()
			return boundary
		})
	}
}

// checkDeadlineTimer has an idle guest wait for an hour, and restores it at several points of that wait.
func checkDeadlineTimer(s *suite) {
	s.needDeadlineTimer()
	deadline := s.at(time.Hour).TSC
	var p payload
	p.writeAPIC(apicTimer, apicDeadlineMode|timerVector)
	p.writeMSR(msrTSCDeadline, deadline)
	sleeper(&p)

	for _, resume := range []time.Duration{time.Hour - quiet, 2 * time.Hour} {
		m := s.boot(s.host.CPU, &p, &p)
		for vp := range m.vps {
			m.runUntilHalted(vp)
		}
		m = m.clone()
		r := m.start(context.Background(), 0, nil)
		r.requireIdle("its timer is not due")
		r.stop()

		m = m.cloneAt(func(contract.Time) contract.Time { return s.at(resume) })
		for vp := range m.vps {
			m.run(vp, nil)
			s.Equal(uint64(timerVector), m.word(eventSlot))
			s.GreaterOrEqual(m.word(tscSlot), deadline, "VP %d's timer fired early", vp)
		}
	}
}

// checkOneShotTimer also shows that the APIC counts at the contract's rate, or at least no faster.
func checkOneShotTimer(s *suite) {
	const wait, divideByOne = 200 * time.Millisecond, 0b1011
	var p payload
	p.writeAPIC(apicDivider, divideByOne)
	p.writeAPIC(apicTimer, timerVector)
	p.writeAPIC(apicInitialCount, uint32(s.host.CPU.APICKilohertz*uint64(wait.Milliseconds())))
	p.yield()
	m := s.boot(s.host.CPU, sleeper(&p))
	start := time.Now()
	m.run(0, nil)
	m = m.clone()
	m.run(0, nil)
	s.Equal(uint64(timerVector), m.word(eventSlot))
	s.GreaterOrEqual(time.Since(start), wait-wait/100, "the timer fired early")
}
