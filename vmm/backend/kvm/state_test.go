package kvm

import (
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/clonecheck/clonecheck/harness/lab/labtest"
	"github.com/clonecheck/clonecheck/vmm/backend"
	"github.com/clonecheck/clonecheck/vmm/backend/kvm/internal/abi"
	"github.com/clonecheck/clonecheck/vmm/contract"
)

const msrPAT = 0x277

func setMSR(state *backend.Portable, index uint32, value uint64) {
	state.MSRs = slices.DeleteFunc(state.MSRs, func(msr backend.MSR) bool { return msr.Index == index })
	state.MSRs = append(state.MSRs, backend.MSR{Index: index, Value: value})
}

func TestLoadRefuses(t *testing.T) {
	labtest.Run(t, func(t *testing.T) {
		b, host := mustOpen(t, call.pass)
		g := newGuest(t, b, host.CPU, 1)
		for reason, spoil := range map[string]func(*backend.Portable){
			"has 100 bytes":            func(p *backend.Portable) { p.XSAVE = p.XSAVE[:100] },
			"standard form":            func(p *backend.Portable) { p.XSAVE[xsaveCompacted+7] = 0x80 },
			"outside the contract":     func(p *backend.Portable) { p.XSAVE[xsavePresent+5] = 1 },
			"activity":                 func(p *backend.Portable) { p.Activity = "dozing" },
			"KVM_SET_XCRS":             func(p *backend.Portable) { p.XCR0 = 1 << 40 },
			"KVM_SET_SREGS2":           func(p *backend.Portable) { p.Control.CR4 = 1 << 60 },
			"KVM_SET_VCPU_EVENTS":      func(p *backend.Portable) { p.Events.Exception = &backend.Exception{Vector: 99} },
			"value 0x2 for MSR 0x277":  func(p *backend.Portable) { setMSR(p, msrPAT, 2) },
			"MSR 0x10 does not belong": func(p *backend.Portable) { setMSR(p, msrTSC, 0) },
			"MSR 0x4b564d01 does not":  func(p *backend.Portable) { setMSR(p, 0x4b564d01, 0) },
			"0x10a":                    func(p *backend.Portable) { setMSR(p, msrArchCapabilities, 1<<60) },
		} {
			state := g.save(t)
			spoil(&state.Portable)
			err := g.vps[0].Load(state)
			require.ErrorIs(t, err, backend.ErrUnsupportedState, reason)
			require.ErrorContains(t, err, reason)
		}
	})
}

func TestEachMSRIsSavedOnce(t *testing.T) {
	labtest.Run(t, func(t *testing.T) {
		b, host := mustOpen(t, call.pass)
		state := newGuest(t, b, host.CPU, 1).save(t)
		own, err := decodePrivate(state.Private)
		require.NoError(t, err)
		var saved []uint32
		for _, msr := range slices.Concat(state.Portable.MSRs, own.msrs) {
			saved = append(saved, msr.Index)
		}
		require.ElementsMatch(t, host.CPU.MSRs, saved)
		require.Subset(t, saved, []uint32{msrPAT, 0x2ff, 0x200, 0x400, 0x4b564d01})
		require.NotEmpty(t, own.msrs)
	})
}

func TestTSCAdjustDoesNotMoveTheTSC(t *testing.T) {
	labtest.Run(t, func(t *testing.T) {
		const msrTSCAdjust = 0x3b
		b, host := mustOpen(t, call.pass)
		g := newGuest(t, b, host.CPU, 1)
		require.NoError(t, setClocks(g.Partition, g.vps, contract.Time{}))
		state := g.save(t)
		setMSR(&state.Portable, msrTSCAdjust, 1<<55)
		require.NoError(t, g.vps[0].Load(state))
		now, err := g.Time()
		require.NoError(t, err)
		require.Less(t, now.TSC, uint64(1<<55))
		require.NoError(t, setClocks(g.Partition, g.vps, now))
		require.Contains(t, g.save(t).Portable.MSRs, backend.MSR{Index: msrTSCAdjust, Value: 1 << 55})
	})
}

// refusingPAT stops a transfer at that MSR, as KVM does at one that it does not know.
func refusingPAT(request abi.Request, active *bool) intercept {
	return func(c call) (int, error) {
		if c.request == request && *active {
			msrs := abi.View[abi.MSRs](c.data)
			if i := slices.IndexFunc(msrs.Entries[:msrs.NMSRs], func(e abi.MSREntry) bool { return e.Index == msrPAT }); i >= 0 {
				msrs.NMSRs = uint32(i)
			}
		}
		return c.pass()
	}
}

func TestShortMSRCounts(t *testing.T) {
	labtest.Run(t, func(t *testing.T) {
		_, full := mustOpen(t, call.pass)
		for _, request := range []abi.Request{abi.GetMSRs, abi.SetMSRs} {
			_, lesser := mustOpen(t, refusingPAT(request, new(true)))
			require.Equal(t, []contract.Mismatch{{Kind: contract.MismatchMSRs, Detail: "this host cannot restore 0x277"}},
				contract.Compare(full.CPU, lesser))

			var active bool
			b, host := mustOpen(t, refusingPAT(request, &active))
			g := newGuest(t, b, host.CPU, 1)
			active = true
			state, err := g.vps[0].Save()
			if err == nil {
				err = g.vps[0].Load(state)
			}
			require.ErrorContains(t, err, "MSR 0x277")
		}
	})
}

func TestPrivateStateRefinesThePortable(t *testing.T) {
	want := registers{mp: abi.MPState{MPState: abi.MPInitReceived}}
	want.special.Flags, want.special.PDPTRs = abi.SRegs2PDPTRsValid, [4]uint64{1, 2, 3, 4}
	want.general.RFLAGS = 0x202
	want.events.NMI.Pending, want.events.Interrupt.Shadow = 2, abi.ShadowMovSS
	want.events.SMI = abi.SMI{SMM: 1, LatchedInit: 1}
	want.events.Flags = abi.EventsValidNMIPending | abi.EventsValidShadow | abi.EventsValidSMM

	var portable backend.Portable
	var own private
	require.NoError(t, want.export(&portable, &own.privateHeader))
	encoded, err := own.encode()
	require.NoError(t, err)
	decoded, err := decodePrivate(encoded)
	require.NoError(t, err)
	var got registers
	require.NoError(t, got.adopt(&portable, &decoded.privateHeader))
	require.Equal(t, want.mp, got.mp)
	require.Equal(t, want.events, got.events)
	require.Equal(t, want.special.PDPTRs, got.special.PDPTRs)
	require.Equal(t, want.special.Flags, got.special.Flags)

	// What the portable state drops, the private state does not bring back.
	portable.Events, portable.Activity = backend.Events{}, backend.Running
	require.NoError(t, got.adopt(&portable, &decoded.privateHeader))
	require.Zero(t, got.events.NMI.Pending)
	require.Zero(t, got.events.Interrupt.Shadow)
	require.Equal(t, uint32(abi.MPRunnable), got.mp.MPState)
}

func FuzzPrivateState(f *testing.F) {
	seed, err := (&private{msrs: []backend.MSR{{Index: 0x4b564d01, Value: 0x1001}}}).encode()
	require.NoError(f, err)
	f.Add(seed.Data)
	f.Add(seed.Data[:len(seed.Data)-1])
	f.Add(append(slices.Clone(seed.Data), 0))
	f.Add([]byte{})
	f.Fuzz(func(t *testing.T, data []byte) {
		state := backend.Private{Backend: name, Version: privateVersion, Data: data}
		own, err := decodePrivate(state)
		if err != nil {
			require.ErrorIs(t, err, backend.ErrUnsupportedState)
			return
		}
		again, err := own.encode()
		require.NoError(t, err)
		require.Equal(t, state, again)
	})
}
