// Package adapter is the protocol between the suite and a VMM: JSON-RPC 2.0, a message a line, on standard
// input and output or on a Unix socket. docs/adapter-protocol.md specifies it.
package adapter

import (
	"cmp"
	"context"
	"fmt"
	"slices"
)

// Protocol is the version of the adapter protocol.
const Protocol = 1

// The files of a VM, in the directory that its request names.
const (
	// ConsoleFile receives the first serial port.
	ConsoleFile = "console.log"
	// TranscriptFile receives the handshake, if the target has one.
	TranscriptFile = "transcript.jsonl"
	// VsockSocket takes "CONNECT <port>\n" and answers "OK <n>\n".
	VsockSocket = "vsock.sock"
	// AgentSerialSocket and ProbeSerialSocket are the second and third serial ports.
	AgentSerialSocket = "serial2.sock"
	ProbeSerialSocket = "serial3.sock"
)

// OwnFile is where, in a snapshot, an adapter may keep what it needs itself. No case takes it for one of the VMM's files.
const OwnFile = "clonecheck.json"

// Target is a VMM under test. Calls may overlap, and each method is the protocol's method of that name in
// lower case. A failure of the VMM is an *Error.
type Target interface {
	Describe(ctx context.Context) (Description, error)
	// Boot returns once the guest's agent answers, or for a target without Repair once its VPs run.
	Boot(ctx context.Context, request BootRequest) error
	// Prepare has the guest hold its workload, ahead of Snapshot.
	Prepare(ctx context.Context, request Request) error
	Pause(ctx context.Context, request Request) error
	// Resume undoes Pause and Prepare.
	Resume(ctx context.Context, request Request) error
	Snapshot(ctx context.Context, request SnapshotRequest) error
	// Restore returns once the clone is ready. If it fails, nothing of the clone is left but its Status.
	Restore(ctx context.Context, request RestoreRequest) (RestoreResult, error)
	// Cancel asks the VM's operation in progress to end, and returns without waiting for it.
	Cancel(ctx context.Context, request Request) error
	// Destroy ends a VM and forgets it. An unknown VM is no error.
	Destroy(ctx context.Context, request Request) error
	Status(ctx context.Context, request Request) (Status, error)
	// Alter writes a changed copy of a snapshot, with valid checksums.
	Alter(ctx context.Context, request AlterRequest) error
}

// Capability is something that a target claims. A claim that misbehaves fails; one not made is unsupported.
type Capability string

// What a VMM does for its users.
const (
	// GenerationID is a generation ID device.
	GenerationID Capability = "generation-id"
	// VMClock is a VMClock device with a generation counter.
	VMClock Capability = "vmclock"
	// Repair is the host's side of the handshake.
	Repair Capability = "repair"
	// RepairFailures is ending a restore on a deadline, a failed step, a bad acknowledgement or a missing
	// capability of the guest.
	RepairFailures Capability = "repair-failures"
	// Entropy is a seed in each repair.
	Entropy Capability = "entropy"
	// VPTarget is RestoreRequest.VPs.
	VPTarget Capability = "vp-target"
	// NetworkIdentity is RestoreRequest.NICs.
	NetworkIdentity Capability = "network-identity"
	// Cancel is the method of that name.
	Cancel Capability = "cancel"
	// SourceSurvives says that a source can carry on after a snapshot.
	SourceSurvives Capability = "source-survives"
	// HasDisk is a Device of the kind Disk.
	HasDisk Capability = "device:disk"
	// HasReadOnlyDisk is a Device of the kind ReadOnlyDisk.
	HasReadOnlyDisk Capability = "device:read-only-disk"
	// DiskCopies says that each clone can have a disk of its own, beside its source and its siblings.
	DiskCopies Capability = "disk-copies"
	// DiskRate says that a disk keeps to its Device.Rate.
	DiskRate Capability = "disk-rate"
	// CPUProfiles is BootRequest.CPUProfile.
	CPUProfiles Capability = "cpu-profiles"
	// VerifiesSnapshots says that a restore refuses a snapshot in which any byte has changed.
	VerifiesSnapshots Capability = "verifies-snapshots"
	// CapturesClones says that a clone can be captured in its turn. Every target has it, unless it disclaims it.
	CapturesClones Capability = "captures-clones"
	// DiffSnapshots is Machine.Parent and SnapshotRequest.Full.
	DiffSnapshots Capability = "diff-snapshots"
	// OnDemandMemory says that a page server, in the VMM or beside it, loads a clone's memory while the clone runs.
	OnDemandMemory Capability = "on-demand-memory"
	// HasNIC, HasBalloon and HasRNG are those kinds of Device.
	HasNIC     Capability = "device:nic"
	HasBalloon Capability = "device:balloon"
	HasRNG     Capability = "device:rng"
	// BalloonStatistics is Ballooner.BalloonStats.
	BalloonStatistics Capability = "balloon-statistics"
)

// Controls that exist for tests. Each enables the field of Controls, or the method, that its comment names.
const (
	InjectGeneration Capability = "inject-generation" // GenerationSource
	InjectEntropy    Capability = "inject-entropy"    // EntropySource
	HoldPhase        Capability = "hold-phase"        // HoldAt
	FailCalls        Capability = "fail-calls"        // FailCall, KeepFailing and Status.Calls
	SkewClock        Capability = "skew-clock"        // SkewVP
	MaskHost         Capability = "mask-host"         // HostWithout, HostMaxVPs and HostFixedTSC
	CountRuns        Capability = "count-runs"        // Status.VPRuns
	AlterSnapshot    Capability = "alter-snapshot"    // Alter
	BootUnattended   Capability = "boot-unattended"   // BootRequest.SkipAgent
	ConsoleInput     Capability = "console-input"     // ConsoleSource
	ShowEvents       Capability = "show-events"       // ShowEvents and Status.Delivering
	BarePaths        Capability = "bare-paths"        // BarePath
)

var (
	// observedControls draw from a socket of the harness, which so sees that they were applied.
	observedControls = []Capability{InjectGeneration, InjectEntropy, ConsoleInput}
	trustedControls  = []Capability{HoldPhase, FailCalls, SkewClock, MaskHost, CountRuns, AlterSnapshot, BootUnattended, ShowEvents, BarePaths}
)

// IsControl says whether the capability exists for tests, and not for a VMM's users.
func (c Capability) IsControl() bool {
	return slices.Contains(observedControls, c) || c.IsTakenOnTrust()
}

// IsTakenOnTrust says whether the capability is a control that the adapter applies out of the harness's sight.
func (c Capability) IsTakenOnTrust() bool { return slices.Contains(trustedControls, c) }

// meanings has every capability that this version knows.
var meanings = map[Capability]string{
	GenerationID: "a generation ID device", VMClock: "a VMClock device", Repair: "the repair handshake",
	RepairFailures: "ending a restore whose repair fails", Entropy: "a seed for each clone", VPTarget: "a choice of VPs at restore",
	Cancel: "cancelling an operation", SourceSurvives: "a source that runs on after its snapshot", CPUProfiles: "CPU profiles",
	VerifiesSnapshots: "checksums of its snapshots", CapturesClones: "snapshots of clones", DiffSnapshots: "diff snapshots",
	OnDemandMemory: "memory that is loaded on demand", NetworkIdentity: "a MAC and addresses for each clone",
	HasNIC: "a NIC", HasBalloon: "a balloon", HasRNG: "an entropy device", BalloonStatistics: "the guest's statistics from the balloon",
	InjectGeneration: "a way to supply the generation ID", InjectEntropy: "a way to supply the seed", HoldPhase: "a way to hold an operation in a phase",
	FailCalls: "a way to fail hypervisor calls", SkewClock: "a way to skew a VP's clock", MaskHost: "a way to hide features of the host",
	CountRuns: "a count of the VPs that ran", AlterSnapshot: "a way to alter a snapshot", BootUnattended: "a boot that does not wait for the agent",
	HasDisk: "a disk", HasReadOnlyDisk: "a read-only disk", DiskCopies: "a disk of its own for each clone", DiskRate: "a limit on a disk's requests",
	ShowEvents: "a view of interrupts in delivery", BarePaths: "a way to leave a snapshot's files wholly to the VMM",
	ConsoleInput: "a way to type on the console",
}

// ProfileCapability stands for one CPU profile in Description.RuledOut.
func ProfileCapability(profile string) Capability { return Capability("cpu-profile:" + profile) }

// Unclaimed says in words that a target lacks the capability.
func (c Capability) Unclaimed() string {
	return fmt.Sprintf("the target does not claim %q (%s)", c, cmp.Or(meanings[c], "a capability that clonecheck does not know"))
}

// WhyInside says why no test from outside the VMM can stand in for a capability. It is empty if one can, or if the
// capability is a feature that there is simply nothing to test without.
func (c Capability) WhyInside() string {
	switch c {
	case InjectGeneration, InjectEntropy:
		return "from outside, that draw cannot be told from the VMM's other random numbers"
	case HoldPhase:
		return "a VMM's phases do not show from outside"
	case AlterSnapshot:
		return "only the VMM's own code can change a field of its snapshot and keep the rest valid"
	case ShowEvents:
		return "only the VMM can pause a guest until an interrupt is in delivery"
	case BarePaths:
		return "where the adapter opens or removes a snapshot's files, the case would judge only the adapter"
	case RepairFailures, Cancel:
		return "if the harness ended restores in the VMM's place, the case would judge only the harness"
	}
	return ""
}

// Transport is how the host reaches the guest.
type Transport string

// The transports.
const (
	Vsock  Transport = "vsock"
	Serial Transport = "serial"
)

// Description is what a target says of itself.
type Description struct {
	Protocol int    `json:"protocol"`
	Name     string `json:"name"`
	Version  string `json:"version"`
	Backend  string `json:"backend"`
	// Binary is the digest of the VMM's program, as "sha256:HEX", for an adapter that is not itself the VMM.
	Binary string `json:"binary,omitempty"`
	// OtherBuild, if set, is the version of a second build of the VMM, which makes the restores; see Controls.SwapBuilds.
	OtherBuild string `json:"other_build,omitempty"`
	// Note qualifies every result.
	Note string `json:"note,omitempty"`
	// Unavailable, if set, is why this host cannot run the target, with the fix.
	Unavailable  string       `json:"unavailable,omitempty"`
	Capabilities []Capability `json:"capabilities"`
	// HarnessProvides is those capabilities that the harness adds to a VMM which lacks them.
	HarnessProvides []Capability `json:"harness_provides,omitempty"`
	// Disclaims lists those capabilities that a target has unless it says so here. There is one, CapturesClones.
	Disclaims []Capability `json:"disclaims,omitempty"`
	// RuledOut has, for each capability or ProfileCapability that the user's settings leave no room for, the reason.
	// A case that needs it is not applicable.
	RuledOut map[Capability]string `json:"ruled_out,omitempty"`
	// UntestedDevices names the devices that the user's settings add, and that no case drives.
	UntestedDevices []string `json:"untested_devices,omitempty"`
	// Shields lists the faults of the VMM that the adapter works round.
	Shields []Shield `json:"shields,omitempty"`
	// HarnessTeardown says that the adapter, and not the VMM, removes what an ended VM leaves.
	HarnessTeardown bool      `json:"harness_teardown,omitempty"`
	Transport       Transport `json:"transport"`
	// VirtioConsoles says that the Serial transport's ports are the guest's first two virtio consoles, and not COM2 and COM3.
	VirtioConsoles bool `json:"virtio_consoles,omitempty"`
	// DrainsVsock says that a pause returns only when the vsock device has taken every packet that it was notified of.
	DrainsVsock bool `json:"drains_vsock,omitempty"`
	// GenerationDevice is how the guest reads the ID: "acpi", "ports:FIRST" or "none".
	GenerationDevice string `json:"generation_device"`
	// Cmdline is added to the kernel command line of every guest.
	Cmdline string `json:"cmdline,omitempty"`
	// Modes names the configurations, besides the default, that Machine.Mode may ask for.
	Modes []string `json:"modes,omitempty"`
	// ClockPolicies has the default first.
	ClockPolicies []ClockPolicy `json:"clock_policies"`
	SeedBytes     int           `json:"seed_bytes,omitempty"`
	MaxVPs        int           `json:"max_vps"`
	// MaxMemoryMiB, unless zero, is the most RAM that a guest can have on this host.
	MaxMemoryMiB int `json:"max_memory_mib,omitempty"`
	// VPCounts lists the valid VP targets. Empty means all.
	VPCounts []int `json:"vp_counts,omitempty"`
	// DenseSnapshots says that a snapshot takes as much room as the guest has memory, used or not.
	DenseSnapshots bool `json:"dense_snapshots,omitempty"`
	// RestorePhases and SnapshotPhases name, in order, the phases that Controls.HoldAt takes.
	RestorePhases  []string `json:"restore_phases,omitempty"`
	SnapshotPhases []string `json:"snapshot_phases,omitempty"`
}

// Shield is work of the adapter's that hides a fault of the VMM, which would otherwise spoil every case.
type Shield struct {
	// Requirement is the one that the fault breaks. It cannot pass in full.
	Requirement string `json:"requirement"`
	What        string `json:"what"`
}

// Has says whether the target claims a capability.
func (d Description) Has(capability Capability) bool {
	if capability == CapturesClones {
		return !slices.Contains(d.Disclaims, capability)
	}
	return slices.Contains(d.Capabilities, capability)
}

// UnknownCapabilities returns the claims that this version of the protocol has no name for.
func (d Description) UnknownCapabilities() (unknown []string) {
	for _, claim := range slices.Concat(d.Capabilities, d.HarnessProvides, d.Disclaims) {
		if meanings[claim] == "" && !slices.Contains(unknown, string(claim)) {
			unknown = append(unknown, string(claim))
		}
	}
	return unknown
}

// ClockPolicy is one way in which a target can treat paused time.
type ClockPolicy struct {
	Name string `json:"name"`
	// Advances lists the guest's clock sources, by their names in Linux, that count the time from the boundary to
	// a restore. The others are frozen. "tsc" also stands for the raw TSC, and "*" for all.
	Advances []string `json:"advances"`
	// PauseAdvances is the same for a plain pause. Nil means as Advances, and an empty list means none.
	PauseAdvances []string `json:"pause_advances,omitzero"`
}

// InPause returns the policy whose Advances are those of a plain pause.
func (p ClockPolicy) InPause() ClockPolicy {
	if p.PauseAdvances != nil {
		p.Advances = p.PauseAdvances
	}
	return p
}

// Counts says whether a clock source is one of Advances.
func (p ClockPolicy) Counts(clockSource string) bool {
	return slices.Contains(p.Advances, clockSource) || slices.Contains(p.Advances, "*")
}
