package cloudhypervisor

import (
	"context"

	"github.com/clonecheck/clonecheck/harness/adapter"
	"github.com/clonecheck/clonecheck/harness/internal/targets/external"
)

const nicID = "clonecheck"

// balloon is that field of vm.create. An entropy device needs none, since every VM has one.
func balloon(machine adapter.Machine) external.Object {
	if _, found := machine.Device(adapter.Balloon); found {
		return external.Object{"size": 0}
	}
	return nil
}

// addNIC passes the tap as a descriptor, since only such a NIC can be given another at a restore.
func (d driver) addNIC(ctx context.Context, machine adapter.Machine) error {
	nic, found := machine.Device(adapter.NIC)
	if !found {
		return nil
	}
	config := external.Object{"id": nicID}
	if nic.Rate > 0 {
		config["rate_limiter_config"] = external.Object{"ops": external.Object{"size": max(nic.Rate/10, 1), "refill_time": 100}}
	}
	return d.PutWithTap(ctx, d.process, "vm.add-net", config)
}

// restore sends vm.restore, with the clone's own tap if it has a NIC.
func (d driver) restore(ctx context.Context, machine adapter.Machine, config external.Object) error {
	if _, found := machine.Device(adapter.NIC); !found {
		return d.Put(ctx, "vm.restore", config)
	}
	config["net_fds"] = []external.Object{{"id": nicID, "num_fds": 1}}
	return d.PutWithTap(ctx, d.process, "vm.restore", config)
}

func (d driver) SetBalloon(ctx context.Context, size, _ int) error {
	return d.Put(ctx, "vm.resize", external.Object{"desired_balloon": size << 20})
}
