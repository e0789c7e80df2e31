package cloudhypervisor

import (
	"context"
	"strings"
	"time"

	"github.com/clonecheck/clonecheck/harness/adapter"
	"github.com/clonecheck/clonecheck/harness/internal/targets/external"
)

const onDemandMode = "on-demand"

var modes = []external.Mode{
	{
		Name: onDemandMode, Summary: "a clone's memory is loaded on demand and in the background, through userfaultfd",
		Capabilities: []adapter.Capability{adapter.OnDemandMemory},
		Settings:     external.Settings{Requests: map[string]external.Object{"vm.restore": {"memory_restore_mode": "OnDemand"}}},
		OnHost:       func(*adapter.Description) error { return external.CheckUserfaultfd(true) },
		// A clone fills all of its memory, holes included.
		Apply: func(v *external.VMM) { v.Description.DenseSnapshots = true },
	},
	{
		Name: "private-memory", Summary: "anonymous private memory, which is Cloud Hypervisor's own default",
		Settings: external.Settings{Requests: map[string]external.Object{"vm.create": {"memory": external.Object{"shared": false}}}},
		Apply:    func(v *external.VMM) { v.Description.DenseSnapshots = true },
	},
}

// onceLoaded repeats a request for as long as Cloud Hypervisor puts it off because a clone's memory is still being
// loaded. Its API has no other way to wait for that.
func onceLoaded(ctx context.Context, request func() error) error {
	for {
		err := request()
		if err == nil || !strings.Contains(err.Error(), "on-demand memory restore is still in progress") {
			return err
		}
		select {
		case <-ctx.Done():
			return err
		case <-time.After(50 * time.Millisecond):
		}
	}
}
