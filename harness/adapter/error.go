package adapter

import "fmt"

// Cause classifies an Error.
type Cause string

// The causes.
const (
	CauseRequest          Cause = "request"           // the request is invalid
	CauseSnapshot         Cause = "snapshot"          // the snapshot is missing, damaged or of an unknown format
	CauseCPU              Cause = "cpu"               // the host cannot honour the saved CPU contract
	CauseBackendState     Cause = "backend-state"     // the backend cannot load the snapshot's state
	CauseTopology         Cause = "topology"          // the VPs do not fit the saved topology or the host
	CauseVPTarget         Cause = "vp-target"         // the VP target is not valid
	CauseCapability       Cause = "capability"        // the guest did not declare a required step
	CauseGenerationSource Cause = "generation-source" // the source of the ID failed, or gave a bad one
	CauseEntropySource    Cause = "entropy-source"    // the source of the seed failed
	CauseClock            Cause = "clock"             // the clocks could not be set or verified
	CauseBackend          Cause = "backend"           // a call to the hypervisor failed
	CauseStorage          Cause = "storage"           // the snapshot could not be written
	CauseGuest            Cause = "guest"             // the guest stopped, or refused a request
	CauseRepairStep       Cause = "repair-step"       // a repair step failed in the guest
	CauseAcknowledgement  Cause = "acknowledgement"   // the acknowledgement was malformed or foreign
	CauseDeadline         Cause = "deadline"          // the operation's deadline passed
	CauseCancelled        Cause = "cancelled"         // the operation was cancelled
	CauseUnavailable      Cause = "unavailable"       // the host cannot give the VM one of its devices
)

// Error is a VMM's failure to do what was asked.
type Error struct {
	Message string `json:"message"`
	Cause   Cause  `json:"cause"`
	Phase   string `json:"phase,omitempty"`
	VP      *int   `json:"vp,omitempty"`
	// Refused claims that no VP has executed an instruction.
	Refused            bool `json:"refused,omitempty"`
	WorkloadMayHaveRun bool `json:"workload_may_have_run,omitempty"`
	// Mismatches lists the kinds of CPU mismatch, which are named as the alterations are.
	Mismatches []string `json:"mismatches,omitempty"`
	// Undo is the failure of the clean-up that followed.
	Undo string `json:"undo,omitempty"`
}

// IsRefusal says whether the VMM itself ended a restore before any VP ran. Running out of time is no refusal.
func (e *Error) IsRefusal() bool {
	return e.Refused && e.Cause != CauseDeadline && e.Cause != CauseCancelled
}

func (e *Error) Error() string { return fmt.Sprintf("%.2000s [%.40s]", e.Message, e.Cause) }
