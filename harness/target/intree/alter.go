package intree

import (
	"bytes"
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/clonecheck/clonecheck/harness/adapter"
	"github.com/clonecheck/clonecheck/internal/lazy"
	"github.com/clonecheck/clonecheck/vmm/backend"
	"github.com/clonecheck/clonecheck/vmm/contract"
	"github.com/clonecheck/clonecheck/vmm/snapshot"
)

// noSuchMSR is in the architectural range, and no processor has it.
const noSuchMSR = 0x1fff

var descriptorTable = lazy.Regexp(`"descriptors":[1-9]\d*`)

var alterations = map[adapter.Alteration]func(*snapshot.State){
	adapter.AlterVendor: func(s *snapshot.State) {
		editLeaf(&s.CPU, 0, 0, func(leaf *contract.Leaf) { leaf.EBX, leaf.EDX, leaf.ECX = 0x746e6543, 0x48727561, 0x736c7561 }) // CentaurHauls
	},
	adapter.AlterFeatures: func(s *snapshot.State) {
		// AVX512_4VNNIW existed on one discontinued accelerator alone.
		editLeaf(&s.CPU, 7, 0, func(leaf *contract.Leaf) { leaf.EDX |= 1 << 2 })
	},
	adapter.AlterXSAVELayout: func(s *snapshot.State) {
		editLeaf(&s.CPU, 0xd, 2, func(leaf *contract.Leaf) { leaf.EBX += 64 })
	},
	adapter.AlterAddressWidths: func(s *snapshot.State) {
		// Bits 16-23, where they are set, take the place of the physical width in bits 0-7.
		editLeaf(&s.CPU, 0x80000008, 0, func(leaf *contract.Leaf) { leaf.EAX += 1 + min(leaf.EAX>>16&0xff, 1)<<16 })
	},
	adapter.AlterMSRs: func(s *snapshot.State) {
		s.CPU.MSRs = append(s.CPU.MSRs, noSuchMSR)
		slices.Sort(s.CPU.MSRs)
	},
	adapter.AlterTSCRate: func(s *snapshot.State) { s.CPU.TSCKilohertz += s.CPU.TSCKilohertz / 100 },
	adapter.AlterBackend: func(s *snapshot.State) {
		s.Backend = "another"
		for i := range s.VPs {
			s.VPs[i].State.Private.Backend = s.Backend
		}
	},
	adapter.AlterBackendVersion: func(s *snapshot.State) { lastVP(s).State.Private.Version += 1000 },
	adapter.AlterBackendState:   func(s *snapshot.State) { lastVP(s).State.Private.Data = []byte("not state") },
	adapter.AlterMSRState: func(s *snapshot.State) {
		portable := &lastVP(s).State.Portable
		portable.MSRs = append(portable.MSRs, backend.MSR{Index: noSuchMSR, Value: 1})
	},
	adapter.AlterVPMissing:    func(s *snapshot.State) { s.VPs = s.VPs[:len(s.VPs)-1] },
	adapter.AlterVPDuplicated: func(s *snapshot.State) { *lastVP(s) = s.VPs[0] },
	adapter.AlterVPExtra:      func(s *snapshot.State) { s.Topology.Capacity-- },
	adapter.AlterVPSwapped:    func(s *snapshot.State) { s.VPs[0].State, lastVP(s).State = lastVP(s).State, s.VPs[0].State },
	adapter.AlterFromFuture:   func(s *snapshot.State) { s.Clock.Host = time.Now().Add(time.Hour) },
	adapter.AlterDeviceState: func(s *snapshot.State) {
		// A virtqueue outside RAM shows only when its device is loaded, and so after the VPs have been.
		if moved := descriptorTable().ReplaceAll(s.Devices, []byte(`"descriptors":4503599627370496`)); !bytes.Equal(moved, s.Devices) {
			s.Devices = moved
		} else {
			s.Devices = []byte("{}")
		}
	},
}

func lastVP(s *snapshot.State) *snapshot.VP { return &s.VPs[len(s.VPs)-1] }

func editLeaf(cpu *contract.CPU, function, index uint32, edit func(*contract.Leaf)) {
	for i, leaf := range cpu.Leaves {
		if leaf.Function == function && leaf.Index == index {
			edit(&cpu.Leaves[i])
		}
	}
}

// Alter implements adapter.Target.
func (t *Target) Alter(_ context.Context, r adapter.AlterRequest) error {
	saved, err := snapshot.Open(r.Snapshot)
	if err != nil {
		return err
	}
	defer saved.Close()
	for _, name := range r.Alterations {
		alter, ok := alterations[name]
		if !ok || len(saved.State.VPs) == 0 {
			return fmt.Errorf("cannot apply the alteration %q", name)
		}
		alter(&saved.State)
	}
	return saved.SaveAs(r.Path)
}
