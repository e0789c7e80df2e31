package guest

import (
	"errors"

	"github.com/clonecheck/clonecheck/internal/lease"
)

// provideLease gives the workload an address, as a container would have one. An init takes its own, and the audit
// lists a guest without a NIC as not examined.
func (r *rootPlan) provideLease() error {
	if r.OwnInit {
		return nil
	}
	if err := lease.Take(); !errors.Is(err, lease.ErrNoNIC) {
		return err
	}
	return nil
}
