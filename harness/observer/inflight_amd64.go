package observer

import "golang.org/x/sys/unix"

// keepOut applies Faults.KeepOut. KVM injects an interrupt before it last looks for a signal, and PTRACE_INTERRUPT counts
// as one that no mask blocks and the VMM never sees. See vcpu_enter_guest in Linux's arch/x86/kvm/x86.c.
func (w *watch) keepOut(p *pending) {
	switch {
	case !w.KeepOut:
	case p.Effect == Runs:
		p.ok(ptrace(unix.PTRACE_INTERRUPT, int(p.thread), 0))
	case p.Name == "KVM_GET_VCPU_EVENTS":
		p.onSuccess(func() {
			const interruptOffset = 8 // in struct kvm_vcpu_events
			var interrupt struct{ Injected, Vector uint8 }
			if p.ok(p.read(p.argument+interruptOffset, &interrupt)) && interrupt.Injected != 0 {
				w.InFlight = append(w.InFlight, Interrupt{p.VP, interrupt.Vector})
			}
		})
	}
}
