// Package crosvm puts crosvm behind the adapter protocol, through the control socket that its own commands use.
// docs/other-vmms.md describes its configuration.
package crosvm

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"strconv"

	"github.com/clonecheck/clonecheck/guestagent/protocol"
	"github.com/clonecheck/clonecheck/harness/adapter"
	"github.com/clonecheck/clonecheck/harness/internal/targets/external"
)

// stateDir is crosvm's own snapshot inside ours, since it makes the folder itself. A clone's scratch folder has a link to it.
const stateDir = "state"

// VMM is crosvm.
var VMM = external.VMM{
	Description: adapter.Description{
		Name: "crosvm", Capabilities: []adapter.Capability{adapter.SourceSurvives,
			adapter.HasNIC, adapter.HasBalloon, adapter.BalloonStatistics, adapter.HasRNG},
		Transport: adapter.Serial, VirtioConsoles: true, GenerationDevice: "none", Cmdline: external.SerialConsole, MaxVPs: 255,
		// A resume sets kvm-clock back, and leaves the TSC running.
		ClockPolicies: []adapter.ClockPolicy{{Name: "frozen", Advances: []string{}, PauseAdvances: []string{"tsc"}}},
	},
	VersionCommand: "version", Banner: "crosvm", Oldest: [2]int{0, 1}, Upgrade: "build it from github.com/google/crosvm",
	DialsSerial: true,
	UserDevices: `(-b|--(block|disk|root|scsi-block|pmem[\w-]*|pflash|pstore|shared-dir|gpu|input|evdev|keyboard|mouse|sound|virtio-snd|battery|pvclock|vhost-user|vtpm-proxy|vfio)) .*`,
	Disks:       &disks,
	NeedsTap:    true,
	Limits: []external.Limit{
		{Pattern: `(--cpus|-c|--mem|-m|--initrd|-i) `, Why: external.SetByCases},
		{Pattern: `(--restore|--socket|-s) `, Why: external.SetByAdapter},
		{Pattern: `(--block|-b) .*,(ro(=true)?|lock=false)(,|$)`},
		{Pattern: `(--block|-b|--rwdisk|--rwroot) `, Why: external.NoOwnDisk},
		{Pattern: `--(net|tap-name|tap-fd|host-ip) `, Why: external.NoNetwork},
		{Pattern: `--(vsock|cid) `, Why: "cases run several VMs at once, and only one can have a context ID"},
		{Pattern: `--swap `, Why: external.NoSuchMode},
	},
	Stage: func(scratch string, r adapter.RestoreRequest) error {
		return os.Symlink(filepath.Join(r.Snapshot, stateDir), filepath.Join(scratch, stateDir))
	},
	Args: args,
	Attach: func(ctx context.Context, process *external.Process, _ external.Settings) (external.Driver, error) {
		d := &driver{process: process}
		return d, d.connect(ctx)
	},
}

// args builds the same machine for a clone as for its source, since a snapshot does not describe it.
func args(l external.Launch) []string {
	list := []string{
		"--no-syslog", "--log-level", "warn", "run",
		// The sandbox needs a root that can be pivoted, which a lab's is not. The USB controller cannot be saved.
		"--disable-sandbox", "--no-usb", "--suspended", "--socket", external.ControlSocket,
		"--cpus", strconv.Itoa(l.Boot.VPs), "--mem", strconv.Itoa(l.Boot.MemoryMiB), "--serial", "type=stdout,num=1",
	}
	// Its vsock device is the host kernel's, and so has no Unix socket. Its UARTs stall on more than 256 bytes at once.
	for i, socket := range []string{adapter.AgentSerialSocket, adapter.ProbeSerialSocket} {
		list = append(list, "--serial", fmt.Sprintf("hardware=virtio-console,num=%d,type=unix-stream,path=%s,input-unix-stream", i+1, external.SerialLine(socket)))
	}
	list = append(list, deviceArgs(l)...)
	if l.Restore != nil {
		list = append(list, "--restore", filepath.Join(external.ScratchDir, stateDir))
	}
	return append(list, "--initrd", l.Boot.Initramfs, "--params", l.Boot.Cmdline, l.Boot.Kernel)
}

func (d *driver) Boot(ctx context.Context, _ adapter.BootRequest) error { return d.Resume(ctx) }

// Pause is `crosvm suspend --full`. Without --full, a snapshot would lack kvm-clock.
func (d *driver) Pause(ctx context.Context) error  { return d.request(ctx, "SuspendVm", nil) }
func (d *driver) Resume(ctx context.Context) error { return d.request(ctx, "ResumeVm", nil) }

// Load asks for what already holds. No request is answered until the snapshot that the arguments name is loaded.
func (d *driver) Load(ctx context.Context, _ adapter.RestoreRequest) (protocol.Generation, error) {
	return protocol.Generation{}, d.request(ctx, "SuspendVcpus", nil)
}

func (d *driver) Save(ctx context.Context, r adapter.SnapshotRequest) error {
	return d.request(ctx, "Snapshot", external.Object{
		"Take": external.Object{"snapshot_path": filepath.Join(r.Path, stateDir), "compress_memory": false, "encrypt": false},
	})
}
