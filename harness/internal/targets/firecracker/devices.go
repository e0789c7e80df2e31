package firecracker

import (
	"context"
	"net/http"

	"github.com/clonecheck/clonecheck/harness/adapter"
	"github.com/clonecheck/clonecheck/harness/internal/targets/external"
)

const nicID = "clonecheck"

// addDevices configures the NIC, the balloon and the entropy device of a new guest.
func (d driver) addDevices(ctx context.Context, machine adapter.Machine) (err error) {
	for _, device := range machine.Devices {
		var limiter external.Object
		if device.Rate > 0 {
			limiter = external.Object{"ops": external.Object{"size": max(device.Rate/10, 1), "refill_time": 100}}
		}
		switch device.Kind {
		case adapter.NIC:
			err = d.Put(ctx, "network-interfaces/"+nicID, external.Object{"iface_id": nicID, "host_dev_name": external.TapName(device), "tx_rate_limiter": limiter})
		case adapter.Balloon:
			err = d.Put(ctx, "balloon", external.Object{"amount_mib": 0, "deflate_on_oom": false, "stats_polling_interval_s": 1})
		case adapter.RNG:
			err = d.Put(ctx, "entropy", external.Object{"rate_limiter": limiter})
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// networkOverrides gives a clone its own tap.
func networkOverrides(machine adapter.Machine) []external.Object {
	if nic, found := machine.Device(adapter.NIC); found {
		return []external.Object{{"iface_id": nicID, "host_dev_name": external.TapName(nic)}}
	}
	return []external.Object{}
}

func (d driver) SetBalloon(ctx context.Context, size, _ int) error {
	return d.Call(ctx, http.MethodPatch, "balloon", external.Object{"amount_mib": size}, nil)
}

func (d driver) FreeBytes(ctx context.Context) (uint64, error) {
	var statistics struct {
		Free uint64 `json:"free_memory"`
	}
	err := d.Call(ctx, http.MethodGet, "balloon/statistics", nil, &statistics)
	return statistics.Free, err
}
