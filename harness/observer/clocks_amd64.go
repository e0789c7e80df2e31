package observer

import (
	"slices"
	"time"

	"golang.org/x/sys/unix"
)

const msrTSCDeadline = 0x6e0 // IA32_TSC_DEADLINE

// noteClockSet records a call that sets a clock, whether or not it is to fail.
func (w *watch) noteClockSet(p *pending) {
	if p.Effect != Loads {
		return
	}
	writesTSC := p.Subject == "msr" && slices.ContainsFunc(p.msrs(), func(e msrEntry) bool { return e.Index == msrTSC && e.Data != 0 })
	if writesTSC {
		if !w.lastTSCWrite.IsZero() {
			w.Clocks.LongestGap = max(w.Clocks.LongestGap, time.Since(w.lastTSCWrite))
		}
		w.lastTSCWrite = time.Now()
	}
	if (writesTSC || p.Subject == "tsc" || p.Subject == "clock") && len(w.Clocks.Sets) < mostCalls {
		w.Clocks.Sets = append(w.Clocks.Sets, p.Call)
	}
}

// readOffset turns a VP's first run into a KVM_GET_DEVICE_ATTR, after which the thread makes its own call again. It
// does so twice, because on a host with an unstable TSC KVM changes the offset in every call. It returns false if the
// call is to go ahead as it is.
func (w *watch) readOffset(p *pending) bool {
	if !p.kvm.host.Offsets || p.Effect != Runs || p.VP == NoVP || slices.Contains(w.Entered, p.VP) {
		return false
	}
	readings := slices.DeleteFunc(slices.Clone(w.Clocks.Offsets), func(o Offset) bool { return o.VP != p.VP })
	if len(readings) >= 2 {
		return false
	}
	var own unix.PtraceRegs
	if atOnce, err := p.exitsAtOnce(p.fd); !p.ok(err) || atOnce || !p.ok(unix.PtraceGetRegs(int(p.thread), &own)) {
		return false
	}
	// This is struct kvm_device_attr and the value that it points at. KVM_VCPU_TSC_CTRL and KVM_VCPU_TSC_OFFSET are both 0.
	type question struct {
		Flags, Group       uint32
		Attribute, Address uint64
		Answer             int64
	}
	const getDeviceAttr, redZone, size, answerAt, syscallBytes = 0x4018aee2, 128, 32, 24, 2
	at := own.Rsp - redZone - size
	var was question
	if !p.ok(p.read(at, &was)) {
		return false
	}
	p.then(func(result *int64) {
		offset := Offset{VP: p.VP, Errno: unix.Errno(max(-*result, 0))}
		if p.ok(p.read(at+answerAt, &offset.Ticks)) {
			w.Clocks.Offsets = append(w.Clocks.Offsets, offset)
		}
		again := own
		again.Rip -= syscallBytes
		p.ok(unix.PtraceSetRegs(int(p.thread), &again))
		*result = unix.SYS_IOCTL // The result's register is also the call's number.
	})
	p.replace(at, was, question{Address: at + answerAt})
	asking := own
	asking.Rsi, asking.Rdx = getDeviceAttr, at
	p.ok(unix.PtraceSetRegs(int(p.thread), &asking))
	return true
}

// expireTimer applies Faults.ExpireTimers. It shows the VMM what KVM does when it delivers a timer: the deadline
// becomes zero, and the timer's vector is set in the IRR. See kvm_apic_inject_pending_timer_irqs in Linux.
func (w *watch) expireTimer(p *pending) {
	if !w.ExpireTimers || p.Effect != Saves {
		return
	}
	add := func(vps *[]int) {
		if !slices.Contains(*vps, p.VP) {
			*vps = append(*vps, p.VP)
		}
	}
	switch p.Subject {
	case "apic":
		p.onSuccess(func() {
			if add(&w.savedAPICs); slices.Contains(w.Clocks.Expired, p.VP) {
				p.raiseTimerVector()
			}
		})
	case "msr":
		p.then(func(read *int64) {
			entries := p.msrs()
			at := slices.IndexFunc(entries, func(e msrEntry) bool { return e.Index == msrTSCDeadline && e.Data != 0 })
			if at < 0 || int64(at) >= *read {
				return
			}
			if add(&w.Clocks.Deadlines); slices.Contains(w.savedAPICs, p.VP) {
				add(&w.Clocks.Expired)
				entries[at].Data = 0
				p.ok(p.write(p.argument+arrayHeader, entries))
			}
		})
	}
}

// raiseTimerVector edits the struct kvm_lapic_state that KVM_GET_LAPIC has filled.
func (p *pending) raiseTimerVector() {
	const irr, lvtTimer, registerBytes = 0x200, 0x320, 16
	var vector uint8
	var bits uint32
	if p.ok(p.read(p.argument+lvtTimer, &vector)) {
		at := p.argument + irr + uint64(vector/32)*registerBytes
		_ = p.ok(p.read(at, &bits)) && p.ok(p.write(at, bits|1<<(vector%32)))
	}
}
