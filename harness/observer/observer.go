// Package observer watches and disturbs the KVM ioctls and the file calls of a VMM's whole process tree, with no help
// from the VMM or its adapter. A seccomp filter stops each of those calls for a tracer, which is a process of its own.
package observer

import "fmt"

// NoVP is the VP of a call that is made on the system or on a VM.
const NoVP = -1

// Host lists the KVM features to hide from the VMM. It applies from the adapter's start, because a VMM may ask once.
type Host struct {
	// Without lists CPU features, named as in /proc/cpuinfo, that KVM does not report.
	Without []string
	// WithoutMSR, unless it is zero, is an MSR that KVM neither lists nor takes.
	WithoutMSR uint32
	// MaxVPs, unless it is zero, is KVM's limit of VPs in a VM.
	MaxVPs int
	// Clocks also stops the calls with which a VMM pairs its clocks: KVM_GET_CLOCK, KVM_SET_CLOCK and KVM_GET_MSRS.
	// The delay can spoil that pairing, so they are otherwise neither seen nor failed.
	Clocks bool
	// Offsets reads each VP's TSC offset before its first instruction. The VMM's own seccomp filters are then void.
	Offsets bool
	// Files also stops the calls on files and Unix sockets, for Faults.Dir.
	Files bool
	// Tamper, if set, makes a mutant of the VMM.
	Tamper Tamper
}

// Faults is what goes wrong during one watch.
type Faults struct {
	// Fail is a call of an earlier watch. The call with its name, VP and Nth fails with ErrInjected.
	Fail *Call
	// KeepFailing fails every call after that one too.
	KeepFailing bool
	// SkewVP takes every TSC that is written to that VP as SkewTicks more, without an error.
	SkewVP *int
	// KeepOut ends each KVM_RUN as a signal would, just before the VM entry. An interrupt that comes due then stays in flight.
	KeepOut bool
	// ExpireTimers has each VP's TSC deadline pass just after the VMM has read its local APIC. It needs Host.Clocks.
	ExpireTimers bool
	// FailCounter has each write of arm64's counter fail with ErrInjected.
	FailCounter bool

	// Dir, if set, has the VMM's file calls on it and beneath it recorded as steps. It needs Host.Files.
	Dir string
	// File is what goes wrong with one of those steps.
	File *FileFault
}

// SkewTicks is seconds on any CPU. KVM itself evens out TSCs that are written less than a second apart.
const SkewTicks = 1 << 34

// Call is one ioctl.
type Call struct {
	Request
	// VP is KVM's ID of the vCPU, or NoVP.
	VP int
	// Nth counts the watch's calls with this title and VP, from 1.
	Nth int
	// Late marks a call that came after its VP was let in, or for NoVP after any was.
	Late bool `json:",omitempty"`
}

// Record is what a watch has seen so far.
type Record struct {
	// Calls leaves out interrupts, and the runs of a VP that has been let in. Of each Part it has a VP's first and last call.
	Calls []Call
	// Entered lists the VPs that were let into the guest: those with a KVM_RUN that was not told to exit at once.
	Entered []int
	// Entries counts those runs. Inside counts the ones that have not returned, if the watch has a Fail.
	Entries, Inside int
	// MSRs lists the MSRs that were written.
	MSRs []uint32
	// InFlight lists the interrupts that KVM reported to the VMM as injected and not yet delivered, under Faults.KeepOut.
	InFlight []Interrupt

	// Steps lists the file calls, and is complete only without a Faults.File. An adapter's own count only if it is
	// the VMM, and so has called KVM.
	Steps []Step

	// Failed says that Faults.Fail or Faults.File was reached. Live says that it was a call of the running machine: a run, or a late one.
	Failed, Live bool
	// Repeated says that later calls have done the work of the failed one.
	Repeated bool
	// Adjusts says that the failed call would only have adjusted a TSC, which an earlier call has loaded.
	Adjusts bool
	// Skewed says that Faults.SkewVP was given a wrong TSC, and ReadBack that the VMM then read its offset, or gave
	// the wrong value to another VP.
	Skewed, ReadBack bool
	Clocks           ClockRecord

	// AdapterEnded says that the adapter's own process is gone.
	AdapterEnded bool
}

// Interrupt is a vector on a VP.
type Interrupt struct {
	VP     int
	Vector uint8
}

func (i Interrupt) String() string { return fmt.Sprintf("vector %#x on VP %d", i.Vector, i.VP) }

// Effect is what a request does to the guest.
type Effect string

// The effects. A request without one asks about KVM or configures it, and a VMM may have a fallback for it.
const (
	Runs       Effect = "runs"
	Interrupts Effect = "interrupts"
	Saves      Effect = "saves"
	Loads      Effect = "loads"
)

// Request is a KVM ioctl.
type Request struct {
	Name   string
	Effect Effect `json:",omitempty"`
	// Subject is the state that is saved or loaded. Requests that can stand in for each other share it.
	Subject string `json:",omitempty"`
	// Part is the class of register, where one request serves hundreds of them, each in a call of its own.
	Part string `json:",omitempty"`
}

// Title tells requests apart.
func (r Request) Title() string {
	if r.Part == "" {
		return r.Name
	}
	return r.Name + " (" + r.Part + ")"
}

// kvmType is the byte of an ioctl's number that marks it as KVM's.
const kvmType = 0xae

func requestOf(number uint32) Request {
	if request, known := requests[number]; known {
		return request
	}
	return Request{Name: fmt.Sprintf("KVM ioctl %#x", number)}
}
