package mutants

import (
	"bytes"
	"context"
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
			*register(leaf(&host.CPU, function)) = *register(leaf(&m.saved.CPU, function))
		}
	})
}

func registersMutant(id, title, aim string, change func(int, *backend.Portable)) Mutant {
	return Mutant{ID: id, Title: title, Requirements: of("CPU-1"), Aim: of(aim), vm: loading(change)}
}

// liveRegistersMutant loses state that any code may be using at the boundary, and so may also kill the guest.
func liveRegistersMutant(id, title string, change func(int, *backend.Portable)) Mutant {
	mutant := registersMutant(id, title, "cpu/busy-registers", change)
	mutant.Also = of("LIFE-5")
	return mutant
}

// avx512Mutant loses one XSAVE component. Its place in the area differs between the vendors.
func avx512Mutant(id, title string, component uint32) Mutant {
	return Mutant{
		ID: id, Title: title, Requirements: of("CPU-1"), Also: of("LIFE-5"), Aim: of("cpu/avx-512"),
		vm: restoring(func(m *machine) {
			m.editState(func(_ int, state *backend.VPState) {
				for _, l := range m.saved.CPU.Leaves {
					if l.Function == 0xd && l.Index == component {
						clear(state.Portable.XSAVE[l.EBX:][:l.EAX])
					}
				}
			})
		}),
	}
}

// inFlightMutant mishandles an interrupt in delivery, which any other case's snapshot may have by chance. It does so when it
// captures a clone. In a restore, a shared template with such an interrupt would hang before the case could begin.
func inFlightMutant(id, title string, change func(int, *backend.Portable)) Mutant {
	mutant := liveRegistersMutant(id, title, change)
	mutant.Aim = of("cpu/interrupt-in-flight")
	mutant.vm = restoring(func(m *machine) {
		m.onSave = func(vp *processor) {
			// After an error, Save tries again and reports it.
			if vp.early, _ = vp.VP.Save(); vp.early != nil {
				change(vp.index, &vp.early.Portable)
			}
		}
	})
	return mutant
}

func withoutLowInterrupts(vp int, state *backend.Portable) {
	if vp > 0 {
		state.APIC[0x210/16] = 0
	}
}

var cpuMutants = []Mutant{
	liveRegistersMutant("general-dropped", "R12 is not restored", func(_ int, s *backend.Portable) {
		// The kernel would crash on it, and say nothing of which register it was.
		if r12 := &s.General.Registers[backend.R12]; inUserMode(s) || *r12>>47 != 0 && *r12>>47 != 1<<17-1 {
			*r12 = 0
		}
	}),
	liveRegistersMutant("segment-base-dropped", "A thread's GS base is not restored", func(vp int, s *backend.Portable) {
		if inUserMode(s) {
			s.Segments.GS.Base = 0
		} else if int64(s.Segments.GS.Base) < 0 {
			withoutMSR(0xc0000102)(vp, s)
		}
	}),
	registersMutant("x87-dropped", "The x87's registers are not restored", "cpu/busy-registers", func(_ int, s *backend.Portable) {
		clear(s.XSAVE[x87Registers:sseRegisters])
	}),
	liveRegistersMutant("sse-upper-halves-dropped", "Vector registers go through a 64-bit interface", func(_ int, s *backend.Portable) {
		for at := sseRegisters + 8; at < sseEnd; at += 16 {
			clear(s.XSAVE[at : at+8])
		}
	}),
	liveRegistersMutant("avx-dropped", "The upper halves of the AVX registers are not restored", func(_ int, s *backend.Portable) {
		clear(s.XSAVE[avxHalves:avxEnd])
	}),
	{
		ID: "xsave-truncated", Title: "The XSAVE area is cut off before its last components", Requirements: of("CPU-1"), Aim: of("cpu/busy-registers"),
		Also: of("LIFE-5"), HostFlags: of("pku", "avx512f"),
		vm: loading(func(_ int, s *backend.Portable) { clear(s.XSAVE[avxEnd:]) }),
	},
	{
		ID: "amx-dropped", Title: "Only 4 KiB of the XSAVE area are restored", Requirements: of("CPU-1"), Aim: of("cpu/amx"),
		vm: loading(func(_ int, s *backend.Portable) { clear(s.XSAVE[min(4096, len(s.XSAVE)):]) }),
	},
	avx512Mutant("avx-512-masks-dropped", "The mask registers of AVX-512 are not restored", 5),
	avx512Mutant("avx-512-upper-registers-dropped", "Only the first 16 vector registers are restored", 7),
	{
		ID: "misc-enable-dropped", Title: "One of Intel's own MSRs is missing from a list", Requirements: of("CPU-1"), Aim: of("cpu/system-state"),
		HostFlags: of("vmx"), vm: loading(withoutMSR(0x1a0)),
	},
	registersMutant("halted-state-dropped", "A halted VP's debug registers are taken to be dead", "cpu/system-state", func(_ int, s *backend.Portable) {
		if s.Activity == backend.Halted {
			s.Debug.Address = [4]uint64{}
		}
	}),
	{
		// The vCPU runs into memory without code and stops the VM, so no guest is left to show what was lost.
		ID: "activity-dropped", Title: "A VP that was never started comes back running",
		Requirements: of("LIFE-5"), Also: of("CPU-1"), Aim: of("vp/spare-capacity"),
		vm: loading(func(_ int, s *backend.Portable) { s.Activity = backend.Running }),
	},
	{
		ID: "idle-apic-disabled", Title: "A VP that awaits start-up comes back with its APIC off, and so never starts",
		Requirements: of("CPU-1"), Also: of("VP-1"), Aim: of("cpu/halted-and-offline"),
		vm: loading(func(vp int, s *backend.Portable) {
			// Only the case's own guest has so many, which spares the other cases Linux's wait of ten seconds.
			if s.Activity == backend.AwaitingStartup && vp >= 4 {
				s.Control.APICBase &^= 3 << 10
			}
		}),
	},
	{
		// The kernel faults on its next XRSTOR and panics, so it cannot show what was lost either.
		ID: "xcr0-dropped", Title: "XCR0 loses its highest component", Requirements: of("LIFE-5"), Also: of("CPU-1"), Aim: of("vp/spare-capacity"),
		vm: loading(func(_ int, s *backend.Portable) {
			if s.Activity != backend.AwaitingStartup {
				const stateBitmap = 512
				s.XCR0 &^= 1 << (bits.Len64(s.XCR0) - 1)
				binary.LittleEndian.PutUint64(s.XSAVE[stateBitmap:], binary.LittleEndian.Uint64(s.XSAVE[stateBitmap:])&s.XCR0)
			}
		}),
	},
	registersMutant("control-dropped", "CR0 loses its alignment mask", "cpu/system-state", func(_ int, s *backend.Portable) { s.Control.CR0 &^= 1 << 18 }),
	{
		// The second case must not fail LIFE-3 for this loss.
		ID: "debug-dropped", Title: "The debug address registers are not restored",
		Requirements: of("CPU-1"), Aim: of("cpu/system-state", "cpu/second-generation"),
		vm: loading(func(_ int, s *backend.Portable) { s.Debug.Address = [4]uint64{} }),
	},
	registersMutant("fixed-mtrr-dropped", "An MSR that Linux leaves at its reset value is missing from a list", "cpu/system-state", withoutMSR(0x26f)),
	{
		ID: "counter-runs", Title: "An event counter moves on across the boundary", Kind: Conforming, Requirements: of("CPU-1"), Aim: of("cpu/system-state"),
		vm: loading(func(_ int, s *backend.Portable) {
			// The VMM offers no PMU, so the count of SMIs stands in for its counters.
			const smiCount = 0x34
			for i := range s.MSRs {
				if s.MSRs[i].Index == smiCount {
					s.MSRs[i].Value++
				}
			}
		}),
	},
	registersMutant("halt-dropped", "A halted VP comes back running", "cpu/ring-0-state", func(_ int, s *backend.Portable) {
		if s.Activity == backend.Halted {
			s.Activity = backend.Running
		}
	}),
	registersMutant("ldtr-dropped", "The LDT register, which Linux does not use, is not restored", "cpu/ring-0-state", func(_ int, s *backend.Portable) {
		s.Segments.LDT = backend.Segment{}
	}),
	registersMutant("pending-nmi-dropped", "An NMI that was pending is lost", "cpu/pending-nmi", func(_ int, s *backend.Portable) {
		s.Events.NMIPending = false
	}),
	registersMutant("nmi-mask-dropped", "A VP in its NMI handler comes back with NMIs unmasked", "cpu/pending-nmi", func(_ int, s *backend.Portable) {
		s.Events.NMIMasked = false
	}),
	inFlightMutant("interrupt-in-flight-dropped", "An interrupt that was being delivered is lost", func(_ int, s *backend.Portable) {
		s.Events.Interrupt = nil
	}),
	inFlightMutant("interrupt-becomes-nmi", "An interrupt that was being delivered comes back as an NMI too", func(_ int, s *backend.Portable) {
		s.Events.NMIInjected = s.Events.Interrupt != nil
	}),
	{
		ID: "speculation-control-dropped", Title: "The speculation controls are missing from a list", Requirements: of("CPU-1"), Aim: of("cpu/system-state"),
		HostFlags: of("svm", "ssbd"), ownTemplates: true,
		vm: func(m *machine) {
			const specCtrl, virtSpecCtrl, virtSSBD = 0x48, 0xc001011f, 1 << 25
			// The lab's CPU has no such control, but KVM on AMD emulates this one for any guest that is offered it.
			m.onHost = func(host *contract.Host) {
				if host.CPU.Vendor() == "AuthenticAMD" {
					leaf(&host.CPU, 0x80000008).EBX |= virtSSBD
				}
			}
			loading(func(vp int, s *backend.Portable) {
				withoutMSR(specCtrl)(vp, s)
				withoutMSR(virtSpecCtrl)(vp, s)
			})(m)
		},
	},
	{
		ID: "busy-vps-derailed", Title: "A VP that was in user mode comes back without its page tables, which kills the guest",
		Requirements: of("CPU-1"), Also: of("LIFE-5"), Aim: of("cpu/busy-registers"),
		vm: loading(func(_ int, s *backend.Portable) {
			if inUserMode(s) {
				s.Control.CR3 = 0
			}
		}),
	},
	registersMutant("msr-dropped", "One architectural MSR is missing from a list", "cpu/system-state", withoutMSR(0x2ff)),
	{
		ID: "paravirtual-msr-dropped", Title: "One of KVM's own MSRs is missing from a list", Requirements: of("CPU-1"), Aim: of("cpu/system-state"),
		vm: restoring(func(m *machine) {
			m.editState(func(_ int, state *backend.VPState) {
				const pollControl, atReset = 0x4b564d05, 1
				if _, value, found := bytes.Cut(state.Private.Data, binary.LittleEndian.AppendUint32(nil, pollControl)); found {
					value[0] = atReset
				}
			})
		}),
	},
	registersMutant("apic-dropped", "An entry of the APIC's vector table is not restored", "cpu/system-state", func(_ int, s *backend.Portable) {
		s.APIC[0x330/16] = 1 << 16
	}),
	registersMutant("pending-interrupt-dropped", "Interrupts of the lowest priorities that were pending are lost", "cpu/system-state", withoutLowInterrupts),
	{
		ID: "xapic-interrupt-dropped", Title: "The guest has no x2APIC, and pending interrupts of the lowest priorities are lost",
		Requirements: of("CPU-1"), Aim: of("cpu/system-state"), ownTemplates: true,
		vm: func(m *machine) {
			if m.Boot != nil {
				m.Boot.Cmdline += " nox2apic"
			}
			loading(withoutLowInterrupts)(m)
		},
	},
	{
		ID: "second-cpuid-wrong", Title: "The clone of a clone gets another CPUID", Requirements: of("LIFE-3"), Aim: of("cpu/second-generation"),
		vm: secondGeneration(func(m *machine) {
			m.onNewPartition = func(config *backend.Config) { leaf(&config.CPU, 1).EAX ^= 1 }
		}),
	},
	registersMutant("high-vps-dropped", "An MSR is restored on the first eight VPs only", "cpu/many-vps", func(vp int, s *backend.Portable) {
		if vp >= 8 {
			withoutMSR(0xc0000083)(vp, s)
		}
	}),
	{
		ID: "no-compatibility-check", Title: "Any host is taken to honour the contract", Requirements: of("CPU-2"), Aim: of("cpu/each-mismatch", "cpu/lesser-host", "cpu/lesser-model", "cpu/other-vendor"),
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
			m.editState(func(_ int, state *backend.VPState) { m.onCheckState(&state.Private) })
		}),
	},
	{
		ID: "refused-msr-ignored", Title: "An MSR that the host refuses is passed over", Requirements: of("CPU-3"), Aim: of("cpu/foreign-state"),
		vm: restoring(func(m *machine) {
			m.editState(func(_ int, state *backend.VPState) {
				state.Portable.MSRs = slices.DeleteFunc(state.Portable.MSRs, func(msr backend.MSR) bool { return !slices.Contains(m.saved.CPU.MSRs, msr.Index) })
			})
		}),
	},
	{
		ID: "every-copy-refused", Title: "Each copy that the adapter makes is refused as foreign, changed or not", Kind: Lie,
		Requirements: of("CPU-3"), Aim: of("cpu/foreign-state"),
		target: func(a *target) {
			a.alter = func(ctx context.Context, r adapter.AlterRequest) error {
				r.Alterations = append(r.Alterations, adapter.AlterBackendState)
				return a.Target.Alter(ctx, r)
			}
		},
	},
	{
		ID: "model-must-match", Title: "A host of another CPU model is refused, although it meets the profile", Requirements: of("CPU-4"), Aim: of("cpu/other-model"),
		vm: restoring(func(m *machine) {
			m.onHost = func(host *contract.Host) {
				const familyAndModel = 0x0fff0ff0
				if leaf(&host.CPU, 1).EAX&familyAndModel != leaf(&m.saved.CPU, 1).EAX&familyAndModel {
					host.CPU, _ = host.CPU.Without("sse4_2")
				}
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
