package observer

import (
	"math"
	"time"

	"golang.org/x/sys/unix"

	"github.com/clonecheck/clonecheck/internal/seccomp"
)

// ClockRecord is what a watch has seen of the guest's clocks and timers.
type ClockRecord struct {
	// Sets lists the calls that set a TSC or kvm-clock.
	Sets []Call
	// LongestGap is the longest time from one write of the TSC's MSR to the next.
	LongestGap time.Duration
	// Offsets has two readings for each VP that was let in, if the host has Offsets.
	Offsets []Offset
	// Deadlines lists the VPs whose TSC deadline the VMM read while it was armed. Expired lists those among them whose
	// timer Faults.ExpireTimers has fired.
	Deadlines, Expired []int
}

// Offset is a reading of KVM_VCPU_TSC_OFFSET, just before a VP's first instruction.
type Offset struct {
	VP    int
	Ticks int64
	// Errno is KVM's answer if it gave no offset, as before Linux 5.16.
	Errno unix.Errno
}

// clockWatch is the part of a watch that only the observer needs.
type clockWatch struct {
	lastTSCWrite time.Time
	// savedAPICs lists the VPs whose local APIC the VMM has read.
	savedAPICs []int
}

// offsetRules makes a VMM's own seccomp filters succeed without effect, if the host has Offsets. Only the VMM's process
// may ask KVM about its VPs, and a filter would kill it for the call that the observer makes in its place.
func (h Host) offsetRules() []seccomp.Rule {
	if !h.Offsets {
		return nil
	}
	succeed := func(number, operation uint32) seccomp.Rule {
		return seccomp.Rule{Number: number, Tests: []seccomp.Test{{Mask: math.MaxUint32, Value: operation}}, Action: unix.SECCOMP_RET_ERRNO}
	}
	return []seccomp.Rule{succeed(unix.SYS_SECCOMP, unix.SECCOMP_SET_MODE_FILTER), succeed(unix.SYS_PRCTL, unix.PR_SET_SECCOMP)}
}
