package mshv

import (
	"math/bits"

	"github.com/clonecheck/clonecheck/vmm/backend"
)

// Bits of INTERNAL_ACTIVITY_STATE, INTERRUPT_STATE and PENDING_INTERRUPTION.
const (
	activityAwaitingStartup = 1 << 0
	activityHalted          = 1 << 1
	activityIdle            = 1 << 2

	interruptShadow = 1 << 0
	nmiMasked       = 1 << 1

	// The first three include the bit that says that something is pending.
	pendingInterrupt = 0<<1 | 1
	pendingNMI       = 2<<1 | 1
	pendingException = 3<<1 | 1
	pendingKind      = 0xf
	pendingErrorCode = 1 << 4
	// pendingDetail is the instruction's length and the flag of a nested event.
	pendingDetail = 0x1f << 5

	nmiVector = 2
)

func (s *vpState) decodeEvents() {
	switch {
	case s.activity&activityAwaitingStartup != 0:
		s.Activity = backend.AwaitingStartup
	case s.activity&(activityHalted|activityIdle) != 0:
		s.Activity = backend.Halted
	default:
		s.Activity = backend.Running
	}
	s.Events.InterruptShadow = s.interruptState&interruptShadow != 0
	s.Events.NMIMasked = s.interruptState&nmiMasked != 0

	switch vector := uint8(s.Interruption >> 16); s.Interruption & pendingKind {
	case pendingInterrupt:
		s.Events.Interrupt = &vector
	case pendingNMI:
		s.Events.NMIInjected = true
	case pendingException:
		s.Events.Exception = &backend.Exception{Vector: vector}
		if s.Interruption&pendingErrorCode != 0 {
			s.Events.Exception.ErrorCode = new(uint32(s.Interruption >> 32))
		}
	default:
		// A software interrupt has no portable form, so it stays here whole.
		if s.Interruption&1 != 0 {
			return
		}
		s.Interruption = 0
	}
	s.Interruption &= pendingDetail
}

func (s *vpState) encodeEvents() error {
	switch s.Activity {
	case backend.Running:
	case backend.Halted:
		s.activity = activityHalted
	case backend.AwaitingStartup:
		s.activity = activityAwaitingStartup
	default:
		return unsupported("unknown activity %q", s.Activity)
	}
	events := s.Events
	if events.InterruptShadow {
		s.interruptState |= interruptShadow
	}
	if events.NMIMasked {
		s.interruptState |= nmiMasked
	}

	delivering := s.Interruption & 1
	if events.Interrupt != nil {
		delivering++
		s.Interruption |= pendingInterrupt | uint64(*events.Interrupt)<<16
	}
	if events.NMIInjected {
		delivering++
		s.Interruption |= pendingNMI | nmiVector<<16
	}
	if e := events.Exception; e != nil {
		delivering++
		s.Interruption |= pendingException | uint64(e.Vector)<<16
		if e.ErrorCode != nil {
			s.Interruption |= pendingErrorCode | uint64(*e.ErrorCode)<<32
		}
	}
	if delivering > 1 {
		return unsupported("%d events are being delivered at once", delivering)
	}
	return nil
}

// apicLayout gives, for each word of struct hv_local_interrupt_controller_state, its xAPIC offset divided
// by 16.
var apicLayout = [...]int{
	0x02, 0x03, 0x0d, 0x0e, 0x0f, // ID, version, logical destination, destination format, spurious vector
	0x10, 0x11, 0x12, 0x13, 0x14, 0x15, 0x16, 0x17, // in service
	0x18, 0x19, 0x1a, 0x1b, 0x1c, 0x1d, 0x1e, 0x1f, // trigger mode
	0x20, 0x21, 0x22, 0x23, 0x24, 0x25, 0x26, 0x27, // requested
	0x28, 0x31, 0x30, // error status, and the command register's high half before its low one
	0x32, 0x33, 0x34, 0x35, 0x36, 0x37, 0x2f, // local vector table
	apicUnlatchedErrors,
	0x38, 0x39, 0x3e, 0x0c, // initial count, current count, divider, remote read
}

const (
	apicBlobSize        = 4 * len(apicLayout)
	apicUnlatchedErrors = -1
	apicTaskPriority    = 0x08
	apicRequested       = 0x20
)

// decodeAPIC needs CR8, since the blob has no task priority. Hyper-V keeps a pending NMI among the
// requested interrupts.
func (s *vpState) decodeAPIC(data []byte) {
	for word, index := range apicLayout {
		if index == apicUnlatchedErrors {
			s.APICErrors = le.Uint32(data[4*word:])
		} else {
			s.APIC[index] = le.Uint32(data[4*word:])
		}
	}
	s.APIC[apicTaskPriority] = uint32(s.Control.CR8) << 4
	s.Events.NMIPending = s.APIC[apicRequested]&(1<<nmiVector) != 0
	s.APIC[apicRequested] &^= 1 << nmiVector
}

func (s *vpState) encodeAPIC() []byte {
	apic := s.APIC
	if s.Events.NMIPending {
		apic[apicRequested] |= 1 << nmiVector
	}
	var data []byte
	for _, index := range apicLayout {
		if index == apicUnlatchedErrors {
			data = le.AppendUint32(data, s.APICErrors)
		} else {
			data = le.AppendUint32(data, apic[index])
		}
	}
	return data
}

// wake asserts a VP's pending NMI and its highest pending interrupt again. Writing an APIC's state does not wake a
// halted VP, and an interrupt that was sent while time was frozen may not. The VP is stopped, so neither is doubled.
func (v *vp) wake() error {
	blob, err := v.getBlob(blobAPIC, apicBlobSize)
	if err != nil {
		return err
	}
	var s vpState
	s.decodeAPIC(blob)
	send := func(data uint32) error {
		return v.partition.SendMSI(backend.MSI{Address: apicAddress | uint64(v.index)<<12, Data: data})
	}
	if s.Events.NMIPending {
		if err := send(deliverNMI << 8); err != nil {
			return err
		}
	}
	for word := 7; word >= 0; word-- {
		if requested := s.APIC[apicRequested+word]; requested != 0 {
			return send(uint32(32*word + bits.Len32(requested) - 1))
		}
	}
	return nil
}
