package mshv

import (
	"encoding/binary"
	"fmt"
	"slices"

	"github.com/clonecheck/clonecheck/vmm/backend"
)

// stateVersion covers the layout of private, and syntheticFeatures.
const stateVersion = 1

// private is the state that only Hyper-V has. Snapshots hold it little-endian, without padding.
type private struct {
	// Partition is GUEST_OS_ID, HYPERCALL and REFERENCE_TSC. Only VP 0 carries them.
	Partition  [3]uint64
	AssistPage uint64
	SINT       [16]uint64
	// SynIC is SCONTROL, SIEFP and SIMP.
	SynIC [3]uint64
	// Interruption also has what backend.Events leaves out, such as a software interrupt's length.
	Interruption  uint64
	PendingEvents [2]value
	// APICErrors is the errors that the guest has not yet latched into the error status register.
	APICErrors  uint32
	MessagePage [pageSize]byte
	EventPage   [pageSize]byte
	Timers      [200]byte
}

func unsupported(format string, args ...any) error {
	return fmt.Errorf("%w: %s", backend.ErrUnsupportedState, fmt.Sprintf(format, args...))
}

func checkPrivate(state backend.Private) error {
	switch size := binary.Size(private{}); {
	case state.Backend != name:
		return unsupported("it is from backend %q, not %q", state.Backend, name)
	case state.Version != stateVersion:
		return unsupported("it has version %d, and this build reads version %d", state.Version, stateVersion)
	case len(state.Data) != size:
		return unsupported("it has %d bytes instead of %d", len(state.Data), size)
	}
	return nil
}

// vpState is a VP's state on its way between the hypervisor and a backend.VPState.
type vpState struct {
	backend.Portable
	private
	activity, interruptState uint64
}

// binding ties a register to its place in a vpState: a *uint64, *value, *backend.Segment or *backend.Table.
type binding struct {
	name  register
	field any
}

// The registers come in three groups, because blobs must be written between them. Within each, the order
// is that of writing.

func (s *vpState) generalRegisters() (list []binding) {
	for i := range s.General.Registers {
		list = append(list, binding{regRAX + register(i), &s.General.Registers[i]})
	}
	return append(list, binding{regRIP, &s.General.RIP}, binding{regRFLAGS, &s.General.RFLAGS})
}

func (s *vpState) segmentRegisters() (list []binding) {
	t := &s.Segments
	for i, segment := range []*backend.Segment{&t.ES, &t.CS, &t.SS, &t.DS, &t.FS, &t.GS, &t.LDT, &t.TR} {
		list = append(list, binding{regES + register(i), segment})
	}
	return list
}

// processorRegisters ends with APIC_BASE, which sets the mode in which the APIC's blob is understood.
func (s *vpState) processorRegisters() []binding {
	t, c := &s.Segments, &s.Control
	list := slices.Concat(s.generalRegisters(), s.segmentRegisters(), []binding{
		{regGDTR, &t.GDT}, {regIDTR, &t.IDT},
		{regCR0, &c.CR0}, {regCR2, &c.CR2}, {regCR3, &c.CR3}, {regCR4, &c.CR4}, {regEFER, &c.EFER},
		{regXCR0, &s.XCR0}, {regDR6, &s.Debug.DR6}, {regDR7, &s.Debug.DR7},
	})
	for i := range s.Debug.Address {
		list = append(list, binding{regDR0 + register(i), &s.Debug.Address[i]})
	}
	for i, msr := range s.MSRs {
		list = append(list, binding{msrRegisters[msr.Index], &s.MSRs[i].Value})
	}
	return append(list, binding{regAPICBase, &c.APICBase})
}

// syntheticRegisters places the SynIC's pages. The hypercall page needs a guest OS ID first.
func (s *vpState) syntheticRegisters(index uint32) []binding {
	var list []binding
	if index == 0 {
		list = []binding{{regGuestOSID, &s.Partition[0]}, {regHypercallPage, &s.Partition[1]}, {regReferenceTSCPage, &s.Partition[2]}}
	}
	list = append(list, binding{regAssistPage, &s.AssistPage})
	for i := range s.SINT {
		list = append(list, binding{regSINT0 + register(i), &s.SINT[i]})
	}
	return append(list, binding{regSynICControl, &s.SynIC[0]}, binding{regEventPage, &s.SynIC[1]}, binding{regMessagePage, &s.SynIC[2]})
}

// eventRegisters has CR8, which is the APIC's task priority and so must follow the APIC.
func (s *vpState) eventRegisters() []binding {
	return []binding{
		{regCR8, &s.Control.CR8},
		{regPendingInterruption, &s.Interruption}, {regInterruptState, &s.interruptState}, {regActivity, &s.activity},
		{regPendingEvent0, &s.PendingEvents[0]}, {regPendingEvent1, &s.PendingEvents[1]},
	}
}

func segmentOf(v value) backend.Segment {
	return backend.Segment{Base: v[0], Limit: uint32(v[1]), Selector: uint16(v[1] >> 32), Attributes: uint16(v[1] >> 48)}
}

func (v *vp) read(list []binding) error {
	names := make([]register, len(list))
	for i, b := range list {
		names[i] = b.name
	}
	values, err := v.get(names...)
	for i, got := range values {
		switch field := list[i].field.(type) {
		case *uint64:
			*field = got[0]
		case *value:
			*field = got
		case *backend.Segment:
			*field = segmentOf(got)
		case *backend.Table:
			*field = backend.Table{Limit: uint16(got[0] >> 48), Base: got[1]}
		}
	}
	return err
}

func (v *vp) write(list []binding) error {
	assignments := make([]assignment, len(list))
	for i, b := range list {
		a := &assignments[i]
		a.Name = b.name
		switch field := b.field.(type) {
		case *uint64:
			a.Value = value{*field}
		case *value:
			a.Value = *field
		case *backend.Segment:
			a.Value = value{field.Base, uint64(field.Limit) | uint64(field.Selector)<<32 | uint64(field.Attributes)<<48}
		case *backend.Table:
			a.Value = value{uint64(field.Limit) << 48, field.Base}
		}
	}
	return v.set(assignments...)
}

func (v *vp) Save() (*backend.VPState, error) {
	var s vpState
	for _, index := range v.partition.config.CPU.MSRs {
		s.MSRs = append(s.MSRs, backend.MSR{Index: index})
	}
	err := v.read(slices.Concat(s.processorRegisters(), s.syntheticRegisters(v.index), s.eventRegisters()))
	if err != nil {
		return nil, err
	}
	s.decodeEvents()
	if s.XSAVE, err = v.saveXSAVE(); err != nil {
		return nil, err
	}
	apic, err := v.getBlob(blobAPIC, apicBlobSize)
	if err != nil {
		return nil, err
	}
	s.decodeAPIC(apic)
	for _, b := range s.syntheticBlobs() {
		data, err := v.getBlob(b.kind, len(b.data))
		if err != nil {
			return nil, err
		}
		copy(b.data, data)
	}
	return &backend.VPState{
		Portable: s.Portable,
		Private:  backend.Private{Backend: name, Version: stateVersion, Data: encode(nil, &s.private)},
	}, nil
}

type boundBlob struct {
	kind blob
	data []byte
}

// syntheticBlobs ends with the timers, which post their messages to the page before them.
func (s *vpState) syntheticBlobs() []boundBlob {
	return []boundBlob{{blobMessagePage, s.MessagePage[:]}, {blobEventPage, s.EventPage[:]}, {blobTimers, s.Timers[:]}}
}

func (v *vp) Load(state *backend.VPState) error {
	if err := checkPrivate(state.Private); err != nil {
		return err
	}
	s := vpState{Portable: state.Portable}
	decode(state.Private.Data, &s.private)
	sameMSR := func(msr backend.MSR, index uint32) bool { return msr.Index == index }
	if !slices.EqualFunc(s.MSRs, v.partition.config.CPU.MSRs, sameMSR) {
		return unsupported("its MSRs are not those of the CPU contract")
	}
	if err := s.encodeEvents(); err != nil {
		return err
	}
	xsave, err := v.xsaveBlob(s.XSAVE)
	if err != nil {
		return err
	}

	if err := v.write(slices.Concat(s.processorRegisters(), s.syntheticRegisters(v.index))); err != nil {
		return err
	}
	for _, b := range append([]boundBlob{{blobXSAVE, xsave}, {blobAPIC, s.encodeAPIC()}}, s.syntheticBlobs()...) {
		if err := v.setBlob(b.kind, b.data); err != nil {
			return err
		}
	}
	return v.write(s.eventRegisters())
}
