package repair

import (
	"context"

	"github.com/clonecheck/clonecheck/guestagent/protocol"
)

// Network is everything that the agent does to its machine's NICs. A source gets Plan, Hold and Release, and a clone
// of it Repair, Commit and Await.
type Network interface {
	// Plan follows the pre-snapshot hooks. The workload still runs, so its daemons can be asked.
	Plan(ctx context.Context) error
	// Hold follows the freeze, and returns the NICs. A prepare that takes over from another calls it again.
	Hold(ctx context.Context) ([]protocol.NIC, error)
	// Release undoes Hold before the thaw, and keeps addresses and connections. After a failed prepare there may have
	// been no Hold.
	Release(ctx context.Context) error

	// Repair is the network step. The order is valid, and each of its NICs has the name of one that Hold returned. Any
	// other NIC gets an identity by default. It returns all NICs, each with all that the order gave it.
	Repair(ctx context.Context, order []protocol.NIC) ([]protocol.NIC, error)
	// Commit comes just before the thaw, once the processes to restart have been killed.
	Commit(ctx context.Context) error
	// Await follows the thaw and the restart of systemd's services. It returns the NICs once they are ready.
	Await(ctx context.Context) ([]protocol.NIC, error)
}
