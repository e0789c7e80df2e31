package protocol

import "fmt"

// State is where a guest stands. After a request that failed, it is empty if the agent does not say.
type State string

// The states.
const (
	// StateRunning is a guest that no prepare holds, and that has had no repair since its last one.
	StateRunning State = "running"
	// StateSource is a held guest that has seen no restore since its prepare.
	StateSource State = "source"
	// StateClone is a held guest that was restored, and waits for its repair.
	StateClone State = "clone"
	// StateHeld is a held guest that cannot tell which of those two it is.
	StateHeld State = "held"
	// StateRepaired is a held clone whose repair waits for its commit.
	StateRepaired State = "repaired"
	// StateReady is a repaired clone whose workload runs.
	StateReady State = "ready"
	// StateFailed is a held clone whose one repair failed.
	StateFailed State = "failed"
	// StateUnusable is a clone whose commit failed, or a copy of a repaired one. Its workload may have run.
	StateUnusable State = "unusable"
)

// Earlier is the repair that a clone has already had. It lets a host that lost the answer finish that repair.
type Earlier struct {
	Transaction string       `json:"txn"`
	Generation  Generation   `json:"generation,omitzero"`
	Identity    Identity     `json:"identity,omitzero"`
	VPs         int          `json:"vps"`
	Steps       []StepResult `json:"steps"`
	NICs        []NIC        `json:"nics,omitempty"`
	// SameData says that its hooks got the data that the refused repair carries.
	SameData bool `json:"same_data,omitempty"`
	// SameVM says that the guest has made sure of no restore since that repair.
	SameVM bool `json:"same_vm,omitempty"`
}

// RefusalError is a request that the guest refused.
type RefusalError struct {
	Request Type
	Reason  string
	State   State
	// Earlier is set for a repair that names the same prepare as the clone's first.
	Earlier *Earlier
}

func (e *RefusalError) Error() string {
	return fmt.Sprintf("the guest refused %q: %.500s", e.Request, e.Reason)
}
