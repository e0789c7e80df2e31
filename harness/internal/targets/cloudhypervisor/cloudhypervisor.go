// Package cloudhypervisor puts Cloud Hypervisor behind the adapter protocol, through its HTTP API.
// docs/other-vmms.md describes its configuration.
package cloudhypervisor

import (
	"context"
	"runtime"

	"github.com/clonecheck/clonecheck/guestagent/protocol"
	"github.com/clonecheck/clonecheck/harness/adapter"
	"github.com/clonecheck/clonecheck/harness/internal/targets/external"
	"github.com/clonecheck/clonecheck/internal/arch"
)

// VMM is Cloud Hypervisor.
var VMM = external.VMM{
	Description: adapter.Description{
		Name: "cloud-hypervisor", Capabilities: []adapter.Capability{adapter.SourceSurvives, adapter.HasNIC, adapter.HasBalloon, adapter.HasRNG},
		// Its vCPUs stop first, and the device's thread then takes its events in order, the pause last.
		DrainsVsock: true,
		Transport:   adapter.Vsock, GenerationDevice: "none", Cmdline: external.SerialConsole, MaxVPs: 254,
		// A resume sets kvm-clock with KVM_CLOCK_REALTIME, and leaves the other clocks running.
		ClockPolicies: []adapter.ClockPolicy{{Name: "advance", Advances: []string{"kvm-clock"}, PauseAdvances: []string{"*"}}},
	},
	// Earlier versions have another clock policy.
	Banner: "cloud-hypervisor", Oldest: [2]int{53, 0}, Upgrade: "get a release from github.com/cloud-hypervisor/cloud-hypervisor",
	OnHost: func(d *adapter.Description) error {
		if runtime.GOARCH == arch.ARM64 {
			// A restore adds the time since the snapshot to the counter, which a pause leaves running.
			d.Cmdline, d.ClockPolicies = external.PL011Console, []adapter.ClockPolicy{{Name: "advance", Advances: []string{"*"}}}
		}
		return nil
	},
	Modes:       modes,
	UserDevices: `vm.create ((disks|pmem|generic_vhost_user)=.*|(ivshmem|tpm|pvmemcontrol)[.=]|(watchdog|pvpanic|iommu)=true|(debug_)?console\.mode="(Tty|Pty|File|Socket|Null)")`,
	Disks:       &external.Disks{Throttles: true, ReadOnly: true},
	NeedsTap:    true,
	Limits: []external.Limit{
		{Pattern: `vm.create (cpus(\.(boot_vcpus|max_vcpus|topology\.\w+))?|memory(\.size|\.zones)?|payload(\.\w+)?)=`, Why: external.SetByCases},
		{Pattern: `vm.create memory.hugepages=true`, Why: external.NoHugePages},
		{Pattern: `vm.create net=`, Why: external.NoNetwork},
		{Pattern: `vm.create disks=.*"readonly":true`},
		{Pattern: `vm.create disks=`, Why: external.NoOwnDisk},
		{Pattern: `vm.create (fs|devices|user_devices|vdpa)=`, Why: "cases run several VMs at once, and only one can use that device's back end"},
		{Pattern: `vm.create (serial(\.\w+)?|vsock(\.socket)?)=|--api-socket `, Why: external.SetByAdapter},
		{Pattern: `vm.restore (resume=false|memory_restore_mode="Copy")`},
		{Pattern: `vm.restore memory_restore_mode="OnDemand"`, Why: external.UseMode(onDemandMode)},
		{Pattern: `vm.restore memory_restore_mode=`, Why: external.NoSuchMode},
		{Pattern: `vm.(snapshot|restore) (destination_url|source_url|resume|net_fds)=`, Why: external.SetByAdapter},
	},
	TakesRequest: func(name string) bool { return name == "vm.create" || name == "vm.snapshot" || name == "vm.restore" },
	Args:         func(external.Launch) []string { return []string{"--api-socket", external.ControlSocket} },
	Attach: func(ctx context.Context, process *external.Process, settings external.Settings) (external.Driver, error) {
		api, err := external.DialAPI(ctx, process, "/api/v1/", settings)
		return driver{api, process}, err
	},
}

type driver struct {
	*external.API
	process *external.Process
}

func (d driver) Boot(ctx context.Context, r adapter.BootRequest) error {
	if err := d.Put(ctx, "vm.create", external.Object{
		"cpus": external.Object{"boot_vcpus": r.VPs, "max_vcpus": r.VPs},
		// Only shared memory gives a sparse snapshot. Each clone still gets a copy of its own.
		"memory":  external.Object{"size": r.MemoryMiB << 20, "shared": true},
		"payload": external.Object{"kernel": r.Kernel, "initramfs": r.Initramfs, "cmdline": r.Cmdline},
		"serial":  external.Object{"mode": "Tty"},
		"console": external.Object{"mode": "Off"},
		// The snapshot keeps this path. It is relative, so each clone listens in its own directory.
		"vsock":   external.Object{"cid": 3, "socket": adapter.VsockSocket},
		"balloon": balloon(r.Machine),
	}); err != nil {
		return err
	}
	if err := d.addDisk(ctx, r.Machine); err != nil {
		return err
	}
	if err := d.addReadOnlyDisk(ctx, r.Machine); err != nil {
		return err
	}
	if err := d.addNIC(ctx, r.Machine); err != nil {
		return err
	}
	return d.Put(ctx, "vm.boot", nil)
}

func (d driver) Pause(ctx context.Context) error  { return d.Put(ctx, "vm.pause", nil) }
func (d driver) Resume(ctx context.Context) error { return d.Put(ctx, "vm.resume", nil) }

func (d driver) Save(ctx context.Context, r adapter.SnapshotRequest) error {
	return onceLoaded(ctx, func() error {
		return d.Put(ctx, "vm.snapshot", external.Object{"destination_url": "file://" + r.Path})
	})
}

func (d driver) Load(ctx context.Context, r adapter.RestoreRequest) (protocol.Generation, error) {
	return protocol.Generation{}, d.restore(ctx, r.Machine, external.Object{"source_url": "file://" + r.Snapshot})
}
