package backendtest

import (
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"github.com/clonecheck/clonecheck/vmm/backend"
	"github.com/clonecheck/clonecheck/vmm/backend/internal/ring0"
	"github.com/clonecheck/clonecheck/vmm/contract"
)

// The guest's physical memory.
const (
	pageSize = 0x1000

	startupAddress = ring0.End
	stacksAddress  = 0x10000 // a page for each VP
	handlers       = 0x14000
	handlerSize    = 0x80
	codeAddress    = 0x20000
	codeSize       = 0x8000 // for each VP

	// A handler records its vector, the word on top of its stack, and the TSC.
	eventSlot = 0x40000
	stackSlot = eventSlot + slotSize
	tscSlot   = stackSlot + slotSize
	slotSize  = 16

	resultsAddress = 0x41000
	xsaveAddress   = 0x50000
	memorySize     = 0x60000

	deviceAddress = 0xd0000000
	apicAddress   = 0xfee00000
)

// The guest's ports.
const (
	yieldPort  = 0xe0
	devicePort = 0x510
)

// Registers of the local APIC.
const (
	apicID           = 0x02
	apicPriority     = 0x08
	apicSpurious     = 0x0f
	apicInService    = 0x10
	apicRequested    = 0x20
	apicCommand      = 0x30
	apicDestination  = 0x31
	apicTimer        = 0x32
	apicLINT0        = 0x35
	apicLINT1        = 0x36
	apicError        = 0x37
	apicInitialCount = 0x38
	apicDivider      = 0x3e

	apicEnabled      = 1 << 8
	apicMasked       = 1 << 16
	apicDeadlineMode = 2 << 17
)

const (
	msrTSC         = 0x10
	msrTSCDeadline = 0x6e0

	interruptsEnabled = 1 << 9
)

// machine is a partition with its memory.
type machine struct {
	*suite
	cpu       contract.CPU
	partition backend.Partition
	vps       []backend.VP
	memory    []byte
	// stuck says that a VP never left Run, so that nothing may be freed.
	stuck bool
}

// create makes a machine whose VPs are as the backend made them.
func (s *suite) create(cpu contract.CPU, vps int) *machine {
	s.t.Helper()
	if vps > s.host.MaxVPs {
		s.t.Skip("this host runs fewer than", vps, "VPs")
	}
	m := &machine{suite: s, cpu: cpu}
	s.t.Cleanup(m.close)
	var err error
	m.memory, err = unix.Mmap(-1, 0, memorySize, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANONYMOUS)
	s.NoError(err)
	partition, err := s.backend.NewPartition(backend.Config{CPU: cpu, VPs: vps})
	s.NoError(err)
	m.partition = partition
	// Two regions, since a real guest has RAM on both sides of a hole.
	s.NoError(m.partition.MapMemory(0, m.memory[:eventSlot]))
	s.NoError(m.partition.MapMemory(eventSlot, m.memory[eventSlot:]))
	for i := range vps {
		vp, err := m.partition.NewVP(i)
		s.NoError(err)
		m.vps = append(m.vps, vp)
	}
	return m
}

func (m *machine) close() {
	if m.stuck || m.memory == nil {
		return
	}
	if m.partition != nil {
		m.NoError(m.partition.Close())
	}
	m.NoError(unix.Munmap(m.memory))
	m.memory = nil
}

// boot makes a machine in which VP i is about to run payloads[i], with interrupts disabled. A VP whose
// payload is nil stays as it was made.
func (s *suite) boot(cpu contract.CPU, payloads ...*payload) *machine {
	s.t.Helper()
	m := s.create(cpu, len(payloads))
	m.writeTables()
	for i, p := range payloads {
		if p != nil {
			m.install(i, p)
			m.edit(i, func(state *backend.Portable) { enterLongMode(state, i) })
		}
	}
	m.setClocks(contract.Time{}, nil)
	return m
}

func entry(vp int) uint64    { return codeAddress + uint64(vp)*codeSize }
func stackTop(vp int) uint64 { return stacksAddress + uint64(vp+1)*pageSize }

func (m *machine) install(vp int, p *payload) {
	m.LessOrEqual(len(p.code), codeSize)
	copy(m.memory[entry(vp):], p.code)
}

func (m *machine) word(address uint64) uint64 { return le.Uint64(m.memory[address:]) }

func (m *machine) writeTables() {
	ring0.WriteTables(m.memory)
	for vector := range uint64(256) {
		var handler payload
		handler.emit(opPOPRAX...)
		handler.store(stackSlot, backend.RAX)
		handler.emit(opRDTSC...)
		handler.storePair(tscSlot)
		handler.report(vector)
		address := handlers + vector*handlerSize
		copy(m.memory[address:], handler.code)
		ring0.SetHandler(m.memory, uint8(vector), address)
	}
}

func enterLongMode(state *backend.Portable, vp int) {
	ring0.Enter(state, vp, entry(vp), stackTop(vp))
	state.APIC[apicSpurious] = apicEnabled | 0xff
}

func (m *machine) save(vp int) *backend.VPState {
	m.t.Helper()
	state, err := m.vps[vp].Save()
	m.NoError(err)
	return state
}

func (m *machine) edit(vp int, change func(*backend.Portable)) {
	m.t.Helper()
	state := m.save(vp)
	change(&state.Portable)
	m.NoError(m.vps[vp].Load(state))
}

// setClocks follows the sequence that backend.Partition describes.
func (m *machine) setClocks(t contract.Time, timers []uint64) {
	m.t.Helper()
	m.NoError(m.partition.FreezeTime())
	base, err := m.partition.TSCBaseFor(t)
	m.NoError(err)
	for _, vp := range m.vps {
		m.NoError(vp.SetTSCBase(base))
	}
	for i, vp := range m.vps {
		got, err := vp.TSCBase()
		m.NoError(err)
		m.Equal(base, got, "VP %d's TSC base", i)
	}
	m.NoError(m.partition.SetReferenceTime(t))
	for i, vp := range m.vps {
		var deadline uint64
		if timers != nil {
			deadline = timers[i]
		}
		m.NoError(vp.ArmTimer(deadline))
	}
	m.NoError(m.partition.ThawTime())
}

// saveClocks leaves the time frozen.
func (m *machine) saveClocks() (contract.Time, []uint64) {
	m.t.Helper()
	m.NoError(m.partition.FreezeTime())
	t, err := m.partition.Time()
	m.NoError(err)
	timers := make([]uint64, len(m.vps))
	for i, vp := range m.vps {
		timers[i], err = vp.Timer()
		m.NoError(err)
	}
	return t, timers
}

// clone moves the guest to a new partition, and closes this one.
func (m *machine) clone() *machine {
	return m.cloneAt(func(t contract.Time) contract.Time { return t })
}

// cloneAt does so with other clocks.
func (m *machine) cloneAt(resume func(boundary contract.Time) contract.Time) *machine {
	m.t.Helper()
	boundary, timers := m.saveClocks()
	var states []*backend.VPState
	for i := range m.vps {
		states = append(states, m.save(i))
	}
	clone := m.create(m.cpu, len(m.vps))
	copy(clone.memory, m.memory)
	m.close()
	for i, state := range states {
		m.NoError(m.backend.CheckState(state.Private))
		m.NoError(clone.vps[i].Load(state))
	}
	clone.setClocks(resume(boundary), timers)
	return clone
}

func (m *machine) interrupt(vp int, vector uint8) {
	m.t.Helper()
	m.NoError(m.partition.SendMSI(backend.MSI{Address: apicAddress | uint64(vp)<<12, Data: uint32(vector)}))
}

// at returns the clocks of a guest that has run for d.
func (s *suite) at(d time.Duration) contract.Time {
	t, err := contract.Advance.Resume(contract.Time{}, d, s.host.CPU.TSCKilohertz)
	s.NoError(err)
	return t
}

// duration is the time in which the TSC goes from one reading to another. It may be negative.
func (s *suite) duration(from, to uint64) time.Duration {
	return time.Duration(float64(int64(to-from)) / float64(s.host.CPU.TSCKilohertz) * float64(time.Millisecond))
}

func has(cpu contract.CPU, feature string) bool { return slices.Contains(cpu.Features(), feature) }
