package backendtest

import (
	"context"
	"time"

	"github.com/clonecheck/clonecheck/vmm/backend"
)

const (
	vectorNMI = 2
	// undisturbed is what a payload reports if it gets to its end. It is no vector.
	undisturbed = 0x100
)

// eventCases gives pending events, and what the guest must come to first.
var eventCases = []struct {
	name   string
	events backend.Events
	taken  uint64
}{
	{"nothing", backend.Events{}, undisturbed},
	{"an exception", backend.Events{Exception: &backend.Exception{Vector: 6}}, 6},
	{"an exception with a code", backend.Events{Exception: &backend.Exception{Vector: 13, ErrorCode: new(uint32(0x58))}}, 13},
	{"an interrupt", backend.Events{Interrupt: new(uint8(0x61))}, 0x61},
	{"an injected NMI", backend.Events{NMIInjected: true}, vectorNMI},
	{"a pending NMI", backend.Events{NMIPending: true}, vectorNMI},
	{"a masked NMI", backend.Events{NMIPending: true, NMIMasked: true}, undisturbed},
	{"an interrupt shadow", backend.Events{InterruptShadow: true}, undisturbed},
}

// withEvents returns a clone of a guest that had events, and interrupts enabled.
func (s *suite) withEvents(events backend.Events, activity backend.Activity) *machine {
	var p payload
	p.report(undisturbed)
	m := s.boot(s.host.CPU, nil, &p)
	m.edit(1, func(state *backend.Portable) {
		state.General.RFLAGS |= interruptsEnabled
		state.Events, state.Activity = events, activity
	})
	return m.clone()
}

func checkSavedEvents(s *suite) {
	for _, c := range eventCases {
		s.Equal(c.events, s.withEvents(c.events, backend.Running).save(1).Portable.Events, c.name)
	}
	for _, activity := range []backend.Activity{backend.Running, backend.Halted, backend.AwaitingStartup} {
		s.Equal(activity, s.withEvents(backend.Events{}, activity).save(1).Portable.Activity)
	}
}

func checkGuestEvents(s *suite) {
	for _, c := range eventCases {
		m := s.withEvents(c.events, backend.Running)
		m.run(1, nil)
		s.Equal(c.taken, m.word(eventSlot), "what the guest came to after %s", c.name)
		if exception := c.events.Exception; exception != nil && exception.ErrorCode != nil {
			s.Equal(uint64(*exception.ErrorCode), m.word(stackSlot), "the error code")
		} else if c.taken != undisturbed {
			s.Equal(entry(1), m.word(stackSlot), "the return address after %s", c.name)
		}
	}
}

// sleeper halts until it is interrupted. If it wakes for no reason, it reports that.
func sleeper(p *payload) *payload {
	p.emit(opSTI...)
	p.emit(opHLT...)
	p.report(undisturbed)
	return p
}

// runUntilHalted runs a sleeper until it has gone to sleep.
func (m *machine) runUntilHalted(vp int) {
	m.t.Helper()
	for start := time.Now(); m.save(vp).Portable.Activity != backend.Halted; {
		m.Less(time.Since(start), m.patience, "VP %d is never saved as halted", vp)
		r := m.start(context.Background(), vp, nil)
		time.Sleep(time.Millisecond)
		r.stop()
		m.False(r.yielded, "VP %d woke for no reason", vp)
	}
}

func checkMSI(s *suite) {
	m := s.boot(s.host.CPU, sleeper(&payload{}), sleeper(&payload{}), sleeper(&payload{}))
	first, second := m.start(context.Background(), 0, nil), m.start(context.Background(), 1, nil)
	second.requireIdle("nothing has interrupted it")
	m.interrupt(1, 0x51)
	second.awaitYield()
	s.Equal(uint64(0x51), m.word(eventSlot))
	first.requireIdle("the interrupt was for another VP")
	m.interrupt(0, 0x62)
	first.awaitYield()
	s.Equal(uint64(0x62), m.word(eventSlot))

	// One for a VP that is stopped waits in its APIC, even across a snapshot.
	m.interrupt(2, 0x73)
	m = m.clone()
	m.run(2, nil)
	s.Equal(uint64(0x73), m.word(eventSlot))
}

func checkHalted(s *suite) {
	m := s.boot(s.host.CPU, sleeper(&payload{}), sleeper(&payload{}))
	for vp := range m.vps {
		m.runUntilHalted(vp)
	}
	m = m.clone()
	for vp := range m.vps {
		r := m.start(context.Background(), vp, nil)
		r.requireIdle("it was halted when it was saved")
		m.interrupt(vp, 0x44)
		r.awaitYield()
		s.Equal(uint64(0x44), m.word(eventSlot))
		s.Equal(entry(vp)+uint64(len(opSTI)+len(opHLT)), m.word(stackSlot), "the return address")
	}
}

// checkShadow stops a VP between STI and HLT, with an interrupt waiting. If that came before the HLT, Linux's idle
// loop would sleep with work to do.
func checkShadow(s *suite) {
	m := s.boot(s.host.CPU, sleeper(&payload{}))
	m.edit(0, func(state *backend.Portable) {
		state.General.RIP += uint64(len(opSTI))
		state.General.RFLAGS |= interruptsEnabled
		state.Events.InterruptShadow = true
	})
	m.interrupt(0, 0x44)
	m = m.clone()
	m.run(0, nil)
	s.Equal(uint64(0x44), m.word(eventSlot))
	s.Equal(entry(0)+uint64(len(opSTI)+len(opHLT)), m.word(stackSlot), "the return address")
}

// checkStartup takes a snapshot before the INIT, and another between it and the start-up IPI.
func checkStartup(s *suite) {
	const initIPI, startupIPI, outAL = 0x4500, 0x4600, 0xe6
	var p payload
	for _, command := range []uint32{initIPI, startupIPI | startupAddress/pageSize} {
		p.writeAPIC(apicDestination, 1<<24)
		p.writeAPIC(apicCommand, command)
		p.yield()
	}
	p.finish()
	m := s.boot(s.host.CPU, &p, nil)
	copy(m.memory[startupAddress:], append([]byte{outAL, yieldPort}, opHLT...))

	m = m.clone()
	r := m.start(context.Background(), 1, nil)
	r.requireIdle("it has had no start-up IPI")
	r.stop()
	m.run(0, nil)

	m = m.clone()
	s.Equal(backend.AwaitingStartup, m.save(1).Portable.Activity)
	r = m.start(context.Background(), 1, nil)
	r.requireIdle("it has had only an INIT")
	m.run(0, nil)
	r.awaitYield()
	s.Equal(uint64(startupAddress), m.save(1).Portable.Segments.CS.Base)
}
