// Package openvmm puts OpenVMM behind the adapter protocol, through its prompt, since its RPC interfaces can neither
// save nor restore. docs/other-vmms.md describes its configuration.
package openvmm

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"

	"github.com/clonecheck/clonecheck/guestagent/protocol"
	"github.com/clonecheck/clonecheck/harness/adapter"
	"github.com/clonecheck/clonecheck/harness/internal/targets/external"
	"github.com/clonecheck/clonecheck/internal/lazy"
	"github.com/clonecheck/clonecheck/internal/sparse"
)

// The entries of a VM's scratch folder.
const (
	memoryFile  = "memory"
	restoredDir = "restored"
	savedLink   = "saved"
)

// VMM is OpenVMM.
var VMM = external.VMM{
	Description: adapter.Description{
		Name: "openvmm", Capabilities: []adapter.Capability{adapter.HasNIC, adapter.HasRNG},
		Disclaims: []adapter.Capability{adapter.CapturesClones},
		Shields:   []adapter.Shield{{Requirement: "LIFE-3", What: "a clone writes into its snapshot's memory, so each gets a copy of the snapshot"}},
		Transport: adapter.Serial, GenerationDevice: "none", Cmdline: external.SerialConsole, MaxVPs: 255,
		// A pause stops the clocks that OpenVMM emulates. KVM's run on, since virt_kvm cannot freeze time.
		ClockPolicies: []adapter.ClockPolicy{{
			Name: "frozen", Advances: []string{}, PauseAdvances: []string{"tsc", "hyperv_clocksource_tsc_page", "hyperv_clocksource_msr"},
		}},
	},
	Banner: "openvmm", Oldest: [2]int{0, 1}, Upgrade: "build it from github.com/microsoft/openvmm",
	Prompted:    true,
	UserDevices: `--(disk|nvme|ide|floppy|nic|net|mana|virtio-(blk|net|9p|fs|pmem|rng|console|vsock-path)|vhost-user|gfx|tpm|battery|guest-watchdog|device|vfio) .*`,
	Disks:       &disks,
	NeedsTap:    true,
	Limits: []external.Limit{
		{Pattern: `(--processors|-p|--memory|-m|--kernel|-k|--initrd|-r) `, Why: external.SetByCases},
		{Pattern: `--(restore-snapshot|memory-backing-file|com[123]) `, Why: external.SetByAdapter},
		{Pattern: `--(net|virtio-net) .*\btap\b`, Why: external.NoNetwork},
	},
	// The prompt would otherwise edit lines, and add to the user's own history. Commands are answered at this level.
	Env:   []string{"TERM=dumb", "XDG_STATE_HOME=/proc/self/cwd/" + external.ScratchDir, "OPENVMM_LOG=info"},
	Stage: stage,
	Args:  args,
	Attach: func(_ context.Context, process *external.Process, _ external.Settings) (external.Driver, error) {
		return driver{process}, nil
	},
}

func stage(scratch string, r adapter.RestoreRequest) error {
	if r.Controls.Unshielded {
		return os.Symlink(r.Snapshot, filepath.Join(scratch, restoredDir))
	}
	return sparse.CopyTree(r.Snapshot, filepath.Join(scratch, restoredDir))
}

// args builds the same machine for a clone as for its source, since a snapshot does not describe it.
func args(l external.Launch) []string {
	list := []string{
		// A restore always turns --hv on, so without it CPUID would change.
		"--hypervisor", "kvm", "--hv", "--no-vmbus", "--single-process", "--paused", "--processors", strconv.Itoa(l.Boot.VPs),
		// A virtio console or vsock would make a save fail.
		"--com1", "file=/proc/self/fd/3", "--com2", "listen=" + adapter.AgentSerialSocket, "--com3", "listen=" + adapter.ProbeSerialSocket,
	}
	list = append(list, deviceArgs(l)...)
	memory := fmt.Sprintf("size=%dM", l.Boot.MemoryMiB)
	if l.Restore != nil {
		return append(list, "--memory", memory, "--restore-snapshot", filepath.Join(external.ScratchDir, restoredDir))
	}
	return append(list, "--memory", memory+",file="+filepath.Join(external.ScratchDir, memoryFile),
		"--kernel", l.Boot.Kernel, "--initrd", l.Boot.Initramfs, "--cmdline", l.Boot.Cmdline)
}

type driver struct{ process *external.Process }

// The log lines that end each command.
var (
	paused  = lazy.Regexp(`pause complete|already paused|^error:`)
	resumed = lazy.Regexp(`resumed complete|already running|^error:`)
	saved   = lazy.Regexp(`snapshot saved|^error:`)
)

func (d driver) command(ctx context.Context, command string, answer *regexp.Regexp) error {
	line, err := d.process.Type(ctx, command, answer)
	if reason, failed := strings.CutPrefix(line, "error: "); failed {
		return errors.New(reason)
	}
	return err
}

func (d driver) Boot(ctx context.Context, _ adapter.BootRequest) error { return d.Resume(ctx) }
func (d driver) Pause(ctx context.Context) error                       { return d.command(ctx, "pause", paused()) }
func (d driver) Resume(ctx context.Context) error                      { return d.command(ctx, "resume", resumed()) }
func (d driver) Close()                                                {}

// Load waits for the prompt, which comes once the snapshot that the arguments name is loaded.
func (d driver) Load(ctx context.Context, _ adapter.RestoreRequest) (protocol.Generation, error) {
	return protocol.Generation{}, d.Pause(ctx)
}

// Save names the folder by a link, which needs no quoting at the prompt.
func (d driver) Save(ctx context.Context, r adapter.SnapshotRequest) error {
	link := filepath.Join(external.ScratchDir, savedLink)
	if err := os.Symlink(r.Path, filepath.Join(d.process.Dir, link)); err != nil {
		return err
	}
	defer os.Remove(filepath.Join(d.process.Dir, link))
	return d.command(ctx, "save-snapshot "+link, saved())
}
