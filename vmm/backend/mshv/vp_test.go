package mshv

import (
	"os"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/clonecheck/clonecheck/vmm/backend"
)

// bootSmall returns the diagnosis's own guest, on a sound model.
func bootSmall(t *testing.T) *guest { return bootOn(t, strictModel(t)) }

func bootOn(t *testing.T, device driver) *guest {
	d := &diagnosis{ctx: t.Context(), driver: device, patience: time.Minute}
	require.NoError(t, d.open())
	t.Cleanup(func() {
		assert.NoError(t, d.freeGuests())
		d.close()
	})
	g, err := d.boot(nil)
	require.NoError(t, err)
	return g
}

func (g *guest) saved(t *testing.T, index int) *backend.VPState {
	state, err := g.vps[index].Save()
	require.NoError(t, err)
	return state
}

func TestSyntheticMSRsSurviveAClone(t *testing.T) {
	g := bootSmall(t)
	msrs := [][2]uint64{
		{msrGuestOSID, 0x81 << 56}, {0x40000001, 0x21001}, {msrReferenceTSCPage, 0x22001}, {0x40000073, 0x23001},
		{0x40000080, 1}, {0x40000082, 0x24001}, {0x40000083, 0x25001}, {0x40000090, 0x31}, {0x4000009f, 0x32},
		{0x48, 2}, {0xda0, 0x100},
	}
	require.NoError(t, g.writeMSRs(msrs...))
	clone, err := g.clone(0)
	require.NoError(t, err)
	for _, msr := range msrs {
		got, err := clone.readWide(opRDMSR, msr[0])
		require.NoError(t, err)
		assert.Equal(t, msr[1], got, "MSR %#x", msr[0])
	}
}

func TestPrivateStateSurvivesAClone(t *testing.T) {
	g := bootSmall(t)
	require.NoError(t, g.FreezeTime())
	const softwareInterrupt = 0x80<<16 | 2<<5 | 4<<1 | 1
	want := private{
		SynIC: [3]uint64{1, 0x24001, 0x25001}, Interruption: softwareInterrupt, APICErrors: 0x40,
		PendingEvents: [2]value{{14<<16 | 1, 0xdead000}, {5, 6}},
	}
	want.MessagePage[pageSize-1], want.EventPage[1], want.Timers[199] = 1, 2, 3
	state := g.saved(t, 1)
	state.Private.Data = encode(nil, &want)
	require.NoError(t, g.vps[1].Load(state))
	clone, err := g.duplicate()
	require.NoError(t, err)
	var got private
	decode(clone.saved(t, 1).Private.Data, &got)
	assert.Equal(t, want, got)
}

func TestLoadRefusesWhatItCannotRepresent(t *testing.T) {
	g := bootSmall(t)
	for name, spoil := range map[string]func(*backend.Portable){
		"standard XSAVE": func(p *backend.Portable) { clear(p.XSAVE[520:528]) },
		"short XSAVE":    func(p *backend.Portable) { p.XSAVE = p.XSAVE[:512] },
		"long XSAVE":     func(p *backend.Portable) { p.XSAVE = append(p.XSAVE, 1) },
		"missing MSR":    func(p *backend.Portable) { p.MSRs = p.MSRs[1:] },
		"no activity":    func(p *backend.Portable) { p.Activity = "" },
		"two events":     func(p *backend.Portable) { p.Events = backend.Events{NMIInjected: true, Interrupt: new(uint8(32))} },
	} {
		state := g.saved(t, 0)
		spoil(&state.Portable)
		require.ErrorIs(t, g.vps[0].Load(state), backend.ErrUnsupportedState, name)
	}
	require.ErrorIs(t, g.vps[0].ArmTimer(1), backend.ErrUnsupportedState)
}

func TestClocksNeedFrozenTime(t *testing.T) {
	g := bootSmall(t)
	_, err := g.Time()
	require.ErrorIs(t, err, errNotFrozen)
	require.ErrorIs(t, g.vps[0].SetTSCBase(1), errNotFrozen)
}

func TestMSIFields(t *testing.T) {
	const logicalDestination, spurious, logical = 0x0d, 0x0f, 1 << 2
	for name, c := range map[string]struct {
		message   backend.MSI
		requested bool
		nmi       bool
	}{
		"physical":           {message: backend.MSI{Address: apicAddress | 1<<12, Data: testVector}, requested: true},
		"logical":            {message: backend.MSI{Address: apicAddress | 8<<12 | logical, Data: 1<<8 | testVector}, requested: true},
		"level bits":         {message: backend.MSI{Address: apicAddress | 1<<12, Data: 0xc000 | testVector}, requested: true},
		"NMI":                {message: backend.MSI{Address: apicAddress | 1<<12, Data: 4<<8 | testVector}, nmi: true},
		"another VP's":       {message: backend.MSI{Address: apicAddress | 1<<12 | logical, Data: testVector}},
		"SMI":                {message: backend.MSI{Address: apicAddress | 1<<12, Data: 2<<8 | testVector}},
		"outside the window": {message: backend.MSI{Address: 0xfed01000, Data: testVector}},
	} {
		g := bootSmall(t)
		state := g.saved(t, 1)
		state.Portable.APIC[logicalDestination], state.Portable.APIC[spurious] = 8<<24, 0x1ff
		require.NoError(t, g.vps[1].Load(state))
		require.NoError(t, g.SendMSI(c.message), name)
		after := g.saved(t, 1).Portable
		assert.Equal(t, c.requested, after.APIC[apicRequested+testVector/32] == 1, name)
		assert.Equal(t, c.nmi, after.Events.NMIPending, name)
	}
}

func TestAnInstructionMayCrossAPage(t *testing.T) {
	g := bootSmall(t)
	const start = dataAddress + pageSize - 3
	copy(g.memory[start:], "\xc7\x43\x04\x01\x02\x03\x04"+endWith(portDone)) // mov dword [rbx+4], 0x04030201
	for range 6 {
		// The model supplies less of the instruction each time.
		require.NoError(t, g.vps[0].set(assign(regRIP, start), assign(regRAX+register(backend.RBX), deviceAddress)))
		bus, err := g.start(0, time.Minute).until(portDone)
		require.NoError(t, err)
		assert.Equal(t, []string{"store 0x400128: 01020304"}, bus.accesses)
	}
}

func TestStringPortForms(t *testing.T) {
	const first, directionFlag = dataAddress + pageSize - 1, 1 << 10
	for name, c := range map[string]struct {
		code                 string
		rsi, rcx, flags, fs  uint64
		want                 []string
		rsiAfter, countAfter uint64
	}{
		"once, across pages": {code: "\x66\x6f", rsi: first, rcx: 9, want: []string{"out 0x1: 0a0b"}, rsiAfter: first + 2, countAfter: 9},
		"no times":           {code: "\xf3\x6e", rsi: first, rsiAfter: first},
		"backwards":          {code: "\xf3\x6e", rsi: first + 1, rcx: 2, flags: directionFlag, want: []string{"out 0x1: 0b", "out 0x1: 0a"}, rsiAfter: first - 1},
		"through FS":         {code: "\x64\x6e", rsi: 1, fs: first, want: []string{"out 0x1: 0b"}, rsiAfter: 2},
		"32-bit addresses":   {code: "\x67\xf3\x6e", rsi: 1<<40 | first, rcx: 1<<40 | 1, want: []string{"out 0x1: 0a"}, rsiAfter: first + 1},
	} {
		g := bootSmall(t)
		copy(g.memory[first:], "\x0a\x0b")
		require.NoError(t, g.point(c.code, operands{backend.RDX: 1, backend.RCX: c.rcx}))
		require.NoError(t, g.vps[0].set(assign(regRSI, c.rsi), assign(regRFLAGS, 2|c.flags), assign(regFS, c.fs)))
		bus, err := g.start(0, time.Minute).until(portDone)
		require.NoError(t, err, name)
		assert.Equal(t, c.want, bus.accesses, name)
		registers := g.saved(t, 0).Portable.General.Registers
		assert.Equal(t, [2]uint64{c.rsiAfter, c.countAfter}, [2]uint64{registers[backend.RSI], registers[backend.RCX]}, name)
	}
}

func TestAccessesThatNoDeviceCanServe(t *testing.T) {
	for complaint, c := range map[string]struct {
		code string
		rbx  uint64
	}{
		"crosses a page boundary": {code: opLoad32, rbx: deviceAddress | (pageSize - 1)},
		"fetched code":            {code: "\xe9\x00\x00\x40\x00"},
		"is not mapped to RAM":    {code: "\xbf\x00\x00\x40\x00\x6c"}, // mov edi, 0x400000; insb
		"does not support":        {code: "\x90"},
	} {
		_, _, err := bootSmall(t).execute(c.code, operands{backend.RBX: c.rbx})
		require.ErrorContains(t, err, complaint)
	}
}

func TestAClosedPartitionRefusesCalls(t *testing.T) {
	g := bootSmall(t)
	require.NoError(t, g.Close())
	require.ErrorIs(t, g.SendMSI(backend.MSI{Address: apicAddress, Data: testVector}), os.ErrClosed)
	_, err := g.vps[0].Save()
	require.ErrorIs(t, err, os.ErrClosed)
	require.Error(t, g.MapMemory(guestMemory, g.memory))
}

func TestAnExitInsideRAMReachesNoDevice(t *testing.T) {
	var exit message
	le.PutUint32(exit[:], exitProtectedMemory)
	le.PutUint64(exit[72:], dataAddress)
	exit[21], exit[60] = accessWrite, byte(copy(exit[80:], opStore))
	var bus recorder
	require.ErrorContains(t, bootSmall(t).vps[0].handle(&exit, &bus), "could not supply")
	assert.Empty(t, bus.accesses)
}
