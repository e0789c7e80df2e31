// Package firecracker puts Firecracker behind the adapter protocol, through its HTTP API.
// docs/other-vmms.md describes its configuration.
package firecracker

import (
	"context"
	"fmt"
	"maps"
	"net/http"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"

	"github.com/clonecheck/clonecheck/guestagent/protocol"
	"github.com/clonecheck/clonecheck/harness/adapter"
	"github.com/clonecheck/clonecheck/harness/internal/targets/external"
	"github.com/clonecheck/clonecheck/internal/arch"
	"github.com/clonecheck/clonecheck/internal/lazy"
)

// realtime is the policy of a restore with the option of that name.
const realtime = "clock_realtime"

const standardError = "/proc/self/fd/2"

// The files of a snapshot.
const (
	stateFile  = "state"
	memoryFile = "memory"
)

// extraDevice matches the requests that the adapter sends only if the user's settings have them.
var extraDevice = lazy.Regexp(`^(cpu-config|entropy|balloon|serial|hotplug/memory|(drives|pmem)/\w+)$`)

// VMM is Firecracker.
var VMM = external.VMM{
	Description: adapter.Description{
		Name: "firecracker", Capabilities: []adapter.Capability{adapter.GenerationID, adapter.VMClock, adapter.SourceSurvives, adapter.ConsoleInput,
			adapter.HasNIC, adapter.HasBalloon, adapter.BalloonStatistics, adapter.HasRNG},
		Transport: adapter.Vsock, GenerationDevice: "acpi", Cmdline: external.SerialConsole, MaxVPs: 32, DenseSnapshots: true,
		// A pause touches no clock.
		ClockPolicies: []adapter.ClockPolicy{
			{Name: "frozen", Advances: []string{}, PauseAdvances: []string{"*"}},
			{Name: realtime, Advances: []string{"kvm-clock"}, PauseAdvances: []string{"*"}},
		},
	},
	Banner: "Firecracker", Oldest: [2]int{1, 16}, Upgrade: "get a release from github.com/firecracker-microvm/firecracker",
	NeedsTap: true,
	OnHost: func(d *adapter.Description) error {
		if runtime.GOARCH == arch.ARM64 {
			// The UART is in memory space, and clock_realtime is an option of x86-64.
			d.Cmdline, d.ClockPolicies = "console=ttyS0", d.ClockPolicies[:1]
			return nil
		}
		source, err := os.ReadFile("/sys/devices/system/clocksource/clocksource0/current_clocksource")
		limitPolicies(d, strings.TrimSpace(string(source)))
		return err
	},
	Modes:       modes,
	Profiles:    slices.Sorted(maps.Keys(profiles)),
	RulesOut:    rulesOut,
	UserDevices: `(drives|pmem)/\w+|hotplug/memory`,
	Disks:       &external.Disks{Throttles: true, ReadOnly: true},
	Limits: []external.Limit{
		{Pattern: `network-interfaces/`, Why: external.NoNetwork},
		{Pattern: `machine-config (vcpu_count|mem_size_mib)=|boot-source (kernel_image_path|initrd_path|boot_args)=`, Why: external.SetByCases},
		{Pattern: `machine-config smt=true`, Why: "some cases need an odd number of VPs"},
		{Pattern: `(machine-config|snapshot/load) huge_pages="(None|Transparent|Snapshot)"`},
		{Pattern: `(machine-config|snapshot/load) huge_pages=`, Why: external.UseMode(hugeMode)},
		{Pattern: `snapshot/create snapshot_type="Full"`},
		{Pattern: `snapshot/create snapshot_type="Diff"`, Why: external.UseMode(diffMode)},
		{Pattern: `snapshot/load (mem_backend.backend_type="File"|resume_vm=false)`},
		{Pattern: `snapshot/load mem_backend.backend_type="Uffd"`, Why: external.UseMode(uffdMode)},
		{Pattern: `snapshot/\w+ (snapshot_(path|type)|mem_file_path|mem_backend|resume_vm|clock_realtime|vsock_override|network_overrides)\b`, Why: external.SetByAdapter},
		{Pattern: `vsock uds_path=|serial serial_out_path=|--(api-sock|no-api|config-file|log-path) `, Why: external.SetByAdapter},
	},
	TakesRequest: func(name string) bool {
		return slices.Contains([]string{"machine-config", "boot-source", "vsock", "snapshot/create", "snapshot/load"}, name) || extraDevice().MatchString(name)
	},
	Args: func(external.Launch) []string {
		// Its log would otherwise be mixed into the console.
		return []string{"--api-sock", external.ControlSocket, "--log-path", standardError, "--level", "Warning"}
	},
	Attach: func(ctx context.Context, process *external.Process, settings external.Settings) (external.Driver, error) {
		api, err := external.DialAPI(ctx, process, "/", settings)
		return driver{api, settings, process, &chain{}}, err
	},
}

// limitPolicies drops the policy that needs KVM_CLOCK_REALTIME, which KVM offers only while the host's clock source is TSC-based.
func limitPolicies(d *adapter.Description, clockSource string) {
	if clockSource != "tsc" && clockSource != "hyperv_clocksource_tsc_page" {
		d.ClockPolicies = d.ClockPolicies[:1]
		d.Note = fmt.Sprintf("The policy %s is unavailable and was not tested, since the host's clock source is %s.", realtime, clockSource)
	}
}

type driver struct {
	*external.API
	settings external.Settings
	process  *external.Process
	chain    *chain
}

func (d driver) Boot(ctx context.Context, r adapter.BootRequest) error {
	type request struct {
		name string
		body external.Object
	}
	requests := []request{
		{"machine-config", external.Object{"vcpu_count": r.VPs, "mem_size_mib": r.MemoryMiB}},
		{"boot-source", external.Object{"kernel_image_path": r.Kernel, "initrd_path": r.Initramfs, "boot_args": r.Cmdline}},
		// The snapshot keeps this path. It is relative, so each clone listens in its own directory.
		{"vsock", external.Object{"guest_cid": 3, "uds_path": adapter.VsockSocket}},
	}
	for _, name := range slices.Sorted(maps.Keys(d.settings.Requests)) {
		if extraDevice().MatchString(name) {
			requests = append(requests, request{name: name})
		}
	}
	if err := d.addDisk(ctx, r.Machine); err != nil {
		return err
	}
	if err := d.addReadOnlyDisk(ctx, r.Machine); err != nil {
		return err
	}
	if r.CPUProfile != "" {
		requests = append(requests, request{"cpu-config", template(r.CPUProfile)})
	}
	for _, next := range requests {
		if err := d.Put(ctx, next.name, next.body); err != nil {
			return err
		}
	}
	if err := d.addDevices(ctx, r.Machine); err != nil {
		return err
	}
	return d.Put(ctx, "actions", external.Object{"action_type": "InstanceStart"})
}

func (d driver) Pause(ctx context.Context) error {
	return d.Send(ctx, http.MethodPatch, "vm", external.Object{"state": "Paused"})
}

func (d driver) Resume(ctx context.Context) error {
	return d.Send(ctx, http.MethodPatch, "vm", external.Object{"state": "Resumed"})
}

func (d driver) Load(ctx context.Context, r adapter.RestoreRequest) (protocol.Generation, error) {
	memory, err := d.memoryBackend(ctx, r)
	if err != nil {
		return protocol.Generation{}, err
	}
	return protocol.Generation{}, d.Put(ctx, "snapshot/load", external.Object{
		"snapshot_path":     filepath.Join(r.Snapshot, stateFile),
		"mem_backend":       memory,
		realtime:            r.ClockPolicy == realtime,
		"network_overrides": networkOverrides(r.Machine),
	})
}
