package mutants

import (
	"bytes"
	"encoding/binary"
	"math/bits"
	"slices"

	"github.com/clonecheck/clonecheck/harness/adapter"
	"github.com/clonecheck/clonecheck/vmm/backend"
	"github.com/clonecheck/clonecheck/vmm/contract"
)

// Offsets in an XSAVE area of the standard form.
const (
	x87Registers = 32
	sseRegisters = 160
	sseEnd       = 416
	avxHalves    = 576
	avxEnd       = 832
)

func inUserMode(state *backend.Portable) bool { return state.Segments.CS.Selector&3 == 3 }

func withoutMSR(index uint32) func(int, *backend.Portable) {
	return func(_ int, state *backend.Portable) {
		state.MSRs = slices.DeleteFunc(state.MSRs, func(msr backend.MSR) bool { return msr.Index == index })
	}
}

// overlooking is a compatibility check that takes one register of one leaf on trust.
func overlooking(function uint32, register func(*contract.Leaf) *uint32) func(*machine) {
	return restoring(func(m *machine) {
		m.onHost = func(host *contract.Host) {
			*register(leaf(&host.CPU, function, 0)) = *register(leaf(&m.saved.CPU, function, 0))
		}
	})
}

func registersMutant(id, title, aim string, change func(int, *backend.Portable)) Mutant {
	return Mutant{ID: id, Title: title, Requirements: of("CPU-1"), Aim: of(aim), vm: loading(change)}
}

var cpuMutants = []Mutant{
	registersMutant("general-dropped", "R12 is not restored", "cpu/busy-registers", func(_ int, s *backend.Portable) {
		// The kernel would crash on it, and say nothing of which register it was.
		if r12 := &s.General.Registers[backend.R12]; inUserMode(s) || *r12>>47 != 0 && *r12>>47 != 1<<17-1 {
			*r12 = 0
		}
	}),
	registersMutant("segment-base-dropped", "A thread's GS base is not restored", "cpu/busy-registers", func(vp int, s *backend.Portable) {
		if inUserMode(s) {
			s.Segments.GS.Base = 0
		} else if int64(s.Segments.GS.Base) < 0 {
			withoutMSR(0xc0000102)(vp, s)
		}
	}),
	registersMutant("x87-dropped", "The x87's registers are not restored", "cpu/busy-registers", func(_ int, s *backend.Portable) {
		clear(s.XSAVE[x87Registers:sseRegisters])
	}),
	registersMutant("sse-upper-halves-dropped", "Vector registers go through a 64-bit interface", "cpu/busy-registers", func(_ int, s *backend.Portable) {
		for at := sseRegisters + 8; at < sseEnd; at += 16 {
			clear(s.XSAVE[at : at+8])
		}
	}),
	registersMutant("avx-dropped", "The upper halves of the AVX registers are not restored", "cpu/busy-registers", func(_ int, s *backend.Portable) {
		clear(s.XSAVE[avxHalves:avxEnd])
	}),
	registersMutant("xsave-truncated", "The XSAVE area is cut off before its last components", "cpu/busy-registers", func(_ int, s *backend.Portable) {
		clear(s.XSAVE[avxEnd:])
	}),
	{
		ID: "amx-dropped", Title: "Only 4 KiB of the XSAVE area are restored", Requirements: of("CPU-1"), Aim: of("cpu/amx"),
		vm: loading(func(_ int, s *backend.Portable) { clear(s.XSAVE[min(4096, len(s.XSAVE)):]) }),
	},
	registersMutant("halted-state-dropped", "A halted VP's debug registers are taken to be dead", "cpu/system-state", func(_ int, s *backend.Portable) {
		if s.Activity == backend.Halted {
			s.Debug.Address = [4]uint64{}
		}
	}),
	registersMutant("activity-dropped", "A VP that was never started comes back running", "cpu/halted-and-offline", func(_ int, s *backend.Portable) {
		s.Activity = backend.Running
	}),
	registersMutant("xcr0-dropped", "XCR0 loses its highest component", "cpu/system-state", func(_ int, s *backend.Portable) {
		if s.Activity != backend.AwaitingStartup {
			const stateBitmap = 512
			s.XCR0 &^= 1 << (bits.Len64(s.XCR0) - 1)
			binary.LittleEndian.PutUint64(s.XSAVE[stateBitmap:], binary.LittleEndian.Uint64(s.XSAVE[stateBitmap:])&s.XCR0)
		}
	}),
	registersMutant("control-dropped", "CR0 loses its alignment mask", "cpu/system-state", func(_ int, s *backend.Portable) { s.Control.CR0 &^= 1 << 18 }),
	registersMutant("debug-dropped", "The debug address registers are not restored", "cpu/system-state", func(_ int, s *backend.Portable) {
		s.Debug.Address = [4]uint64{}
	}),
	registersMutant("msr-dropped", "One architectural MSR is missing from a list", "cpu/system-state", withoutMSR(0x2ff)),
	{
		ID: "paravirtual-msr-dropped", Title: "One of KVM's own MSRs is missing from a list", Requirements: of("CPU-1"), Aim: of("cpu/system-state"),
		vm: restoring(func(m *machine) {
			m.onLoad = func(vp *processor, state *backend.VPState) error {
				const pollControl, atReset = 0x4b564d05, 1
				if _, value, found := bytes.Cut(state.Private.Data, binary.LittleEndian.AppendUint32(nil, pollControl)); found {
					value[0] = atReset
				}
				return vp.VP.Load(state)
			}
		}),
	},
	registersMutant("apic-dropped", "An entry of the APIC's vector table is not restored", "cpu/system-state", func(_ int, s *backend.Portable) {
		s.APIC[0x330/16] = 1 << 16
	}),
	registersMutant("pending-interrupt-dropped", "Interrupts of the lowest priorities that were pending are lost", "cpu/system-state", func(vp int, s *backend.Portable) {
		if vp > 0 {
			s.APIC[0x210/16] = 0
		}
	}),
	{
		ID: "second-cpuid-wrong", Title: "The clone of a clone gets another CPUID", Requirements: of("CPU-1", "LIFE-3"), Aim: of("cpu/second-generation"),
		vm: secondGeneration(func(m *machine) {
			m.onNewPartition = func(config *backend.Config) { leaf(&config.CPU, 1, 0).EAX ^= 1 }
		}),
	},
	registersMutant("high-vps-dropped", "An MSR is restored on the first eight VPs only", "cpu/many-vps", func(vp int, s *backend.Portable) {
		if vp >= 8 {
			withoutMSR(0xc0000083)(vp, s)
		}
	}),
	{
		ID: "no-compatibility-check", Title: "Any host is taken to honour the contract", Requirements: of("CPU-2"), Aim: of("cpu/each-mismatch", "cpu/lesser-host"),
		vm: restoring(func(m *machine) { m.onHost = func(host *contract.Host) { host.CPU = m.saved.CPU } }),
	},
	{
		ID: "leaf-7-edx-unchecked", Title: "The check skips the leaf of AMX and the speculation controls", Requirements: of("CPU-2"), Aim: of("cpu/each-mismatch"),
		vm: overlooking(7, func(l *contract.Leaf) *uint32 { return &l.EDX }),
	},
	{
		ID: "extended-leaf-unchecked", Title: "The check skips an extended leaf", Requirements: of("CPU-2"), Aim: of("cpu/lesser-host"),
		vm: overlooking(0x80000001, func(l *contract.Leaf) *uint32 { return &l.EDX }),
	},
	{
		ID: "first-mismatch-only", Title: "The error lists only the first mismatch", Requirements: of("CPU-2"), Aim: of("cpu/each-mismatch"),
		target: onFailedRestore(func(_ adapter.RestoreRequest, failure *adapter.Error) {
			failure.Mismatches = failure.Mismatches[:min(len(failure.Mismatches), 1)]
		}),
	},
	{
		ID: "state-version-unchecked", Title: "Backend state of any version is read as the current one", Requirements: of("CPU-3"), Aim: of("cpu/foreign-state"),
		vm: restoring(func(m *machine) {
			m.onCheckState = func(state *backend.Private) { state.Version = m.saved.VPs[0].State.Private.Version }
			m.onLoad = func(vp *processor, state *backend.VPState) error {
				m.onCheckState(&state.Private)
				return vp.VP.Load(state)
			}
		}),
	},
	{
		ID: "refused-msr-ignored", Title: "An MSR that the host refuses is passed over", Requirements: of("CPU-3"), Aim: of("cpu/foreign-state"),
		vm: restoring(func(m *machine) {
			m.onLoad = func(vp *processor, state *backend.VPState) error {
				state.Portable.MSRs = slices.DeleteFunc(state.Portable.MSRs, func(msr backend.MSR) bool { return !slices.Contains(m.saved.CPU.MSRs, msr.Index) })
				return vp.VP.Load(state)
			}
		}),
	},
	{
		ID: "profile-ignored", Title: "A guest with a profile sees the host's whole CPU", Requirements: of("CPU-4"), Aim: of("cpu/profile-v2", "cpu/profile-v3"),
		vm: func(m *machine) {
			if m.Boot != nil {
				m.Boot.CPUProfile = ""
			}
		},
	},
}
