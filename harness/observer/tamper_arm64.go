package observer

import (
	"bytes"
	"encoding/binary"
)

// latestVM is what a Tamper has seen of the VM that was made last.
type latestVM struct {
	// restored says that a VP was loaded with its MMU on, which no boot does.
	restored bool
	// counter is the first that was loaded and is no boot's.
	counter uint64
	// firstGIC has what VP 0 was given, by group and offset.
	firstGIC map[[2]uint32][]byte
}

// edit changes a value of the VMM's for as long as the call lasts.
func (p *pending) edit(address uint64, size int, change func(value []byte)) {
	was := make([]byte, size)
	if p.ok(p.read(address, was)) {
		with := bytes.Clone(was)
		if change(with); !bytes.Equal(was, with) {
			p.replace(address, was, with)
		}
	}
}

func (t Tamper) apply(p *pending, r oneRegister) {
	vm := &p.kvm.latest
	switch {
	case p.Name == "KVM_CREATE_VM":
		*vm = latestVM{firstGIC: map[[2]uint32][]byte{}}
	case p.Name == "KVM_SET_ONE_REG":
		t.applyToRegister(p, r, vm)
	case p.Name == "KVM_SET_MP_STATE" && t == PowerOn && vm.restored:
		p.edit(p.argument, 4, func(state []byte) { clear(state) }) // KVM_MP_STATE_RUNNABLE
	case p.Name == "KVM_SET_DEVICE_ATTR" && t == CopyFirstGIC && p.VP == NoVP:
		attr := p.attribute()
		if attr.Group != redistributor && attr.Group != cpuInterface {
			return
		}
		p.edit(attr.Address, map[uint32]int{redistributor: 4, cpuInterface: 8}[attr.Group], func(value []byte) {
			if key := [2]uint32{attr.Group, attr.Offset}; attr.Affinity == 0 {
				vm.firstGIC[key] = value
			} else {
				copy(value, vm.firstGIC[key])
			}
		})
	}
}

func (t Tamper) applyToRegister(p *pending, r oneRegister, vm *latestVM) {
	// These are the upper bits of the IDs of V0 to V31 and of Z0 to Z31.
	const vectors, sveVectors = 0x6040_0000_0010, 0x6080_0000_0015
	// DBGBVRn_EL1, DBGBCRn_EL1, DBGWVRn_EL1 and DBGWCRn_EL1 differ in the bits of this mask.
	const debugBits = 0xf<<3 | 3
	zero := func(from, size int) { p.edit(r.Address+uint64(from), size, func(value []byte) { clear(value) }) }
	word := func(change func(uint64) uint64) {
		p.edit(r.Address, 8, func(value []byte) { binary.LittleEndian.PutUint64(value, change(binary.LittleEndian.Uint64(value))) })
	}
	switch {
	case t == HalveVectors && (r.ID>>16 == vectors || r.ID>>16 == sveVectors):
		zero(8, 8)
	case t == NarrowSVE && r.ID>>16 == sveVectors:
		zero(16, 240)
	case t == ZeroGenericKey && r.ID == systemRegister(3, 0, 2, 3, 0),
		t == ZeroDebug && r.ID&^debugBits == systemRegister(2, 0, 0, 0, 4),
		t == DisableTimers && r.ID == systemRegister(3, 3, 14, 3, 1):
		zero(0, 8)
	case t == IgnoreIDError && r.ID == isar0, t == IgnoreCounterError && r.ID == counter:
		p.then(func(result *int64) { *result = 0 })
	case r.ID == systemRegister(3, 0, 1, 0, 0): // SCTLR_EL1
		word(func(control uint64) uint64 {
			vm.restored = vm.restored || control&1 != 0
			return control
		})
	case t == RewindCounter && r.ID == counter && vm.restored:
		word(func(ticks uint64) uint64 { return ticks - ticks/8 })
	case t == KeepFirstCounter && r.ID == counter && vm.restored:
		word(func(ticks uint64) uint64 {
			if vm.counter == 0 {
				vm.counter = ticks
			}
			return vm.counter
		})
	}
}
