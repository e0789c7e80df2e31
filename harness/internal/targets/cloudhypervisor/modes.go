package cloudhypervisor

import "github.com/clonecheck/clonecheck/harness/internal/targets/external"

var modes = []external.Mode{
	{
		Name: "private-memory", Summary: "anonymous private memory, which is Cloud Hypervisor's own default",
		Settings: external.Settings{Requests: map[string]external.Object{"vm.create": {"memory": external.Object{"shared": false}}}},
		Apply:    func(v *external.VMM) { v.Description.DenseSnapshots = true },
	},
}
