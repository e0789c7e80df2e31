package handshake

import (
	"context"
	"fmt"

	"github.com/clonecheck/clonecheck/guestagent/protocol"
)

// Standing spells out the state in the answer to a status.
type Standing struct {
	// Workload is running, held, or unknown in a clone that is to be destroyed.
	Workload string `json:"workload"`
	// Repaired says that the guest has had a repair since its last prepare.
	Repaired bool   `json:"repaired"`
	Meaning  string `json:"meaning"`
	// Prepare is the one that holds the workload, or from whose snapshot a repaired clone came.
	Prepare string `json:"prepare,omitempty"`
}

// Status asks where a guest stands, and changes nothing.
func Status(ctx context.Context, host *protocol.Host) Result {
	if err := host.AwaitAgent(ctx); err != nil {
		return unanswered(err)
	}
	reply, err := host.Query(ctx)
	if err == nil && standings[reply.State] == "" {
		err = fmt.Errorf("the guest is in the state %.40q, which this release does not know", reply.State)
	}
	if err != nil {
		return requestFailure(err, "Nothing has changed")
	}
	standing := &Standing{Workload: "held", Meaning: standings[reply.State], Prepare: reply.Prepare}
	switch reply.State {
	case protocol.StateRunning, protocol.StateReady:
		standing.Workload = "running"
	case protocol.StateUnusable:
		standing.Workload = "unknown"
	}
	standing.Repaired = reply.State == protocol.StateRepaired || reply.State == protocol.StateReady
	return Result{
		Outcome: Answered, State: reply.State, Standing: standing, Destroy: isLost(reply.State), Identity: reply.Identity, NICs: reply.NICs,
	}
}
