package adapter

import (
	"github.com/clonecheck/clonecheck/guestagent/protocol"
)

// Request names a VM, and is the start of every other request about one.
type Request struct {
	// VM is a name that the harness chose.
	VM string `json:"vm"`
	// TimeoutMS is the operation's deadline. Zero leaves it to the target.
	TimeoutMS int64    `json:"timeout_ms,omitempty"`
	Controls  Controls `json:"controls,omitzero"`
}

func (r Request) vmName() string { return r.VM }

func (r BootRequest) machine() Machine     { return r.Machine }
func (r SnapshotRequest) machine() Machine { return r.Machine }
func (r RestoreRequest) machine() Machine  { return r.Machine }

// Controls injects faults or test inputs into one operation.
type Controls struct {
	// GenerationSource and EntropySource are Unix sockets that stand in for the operating system's
	// generator. One draw is one connection, from which the target reads the bytes that it needs.
	GenerationSource string `json:"generation_source,omitempty"`
	EntropySource    string `json:"entropy_source,omitempty"`
	// ConsoleSource is a Unix socket to which the target connects in a restore. What it reads there is the input of the
	// clone's first serial port.
	ConsoleSource string `json:"console_source,omitempty"`
	// HoldAt makes the operation wait before that phase until it is cancelled or times out.
	HoldAt string `json:"hold_at,omitempty"`
	// FailCall fails the operation's backend call of that number, counting from 1.
	FailCall int `json:"fail_call,omitempty"`
	// KeepFailing fails every call after FailCall too, and so the undo.
	KeepFailing bool `json:"keep_failing,omitempty"`
	// SkewVP makes the hypervisor take a wrong TSC for that VP, without an error.
	SkewVP *int `json:"skew_vp,omitempty"`
	// HostWithout makes the host look like another CPU model that lacks these features, named as in
	// /proc/cpuinfo.
	HostWithout []string `json:"host_without,omitempty"`
	// HostMaxVPs lowers the host's limit of VPs.
	HostMaxVPs int `json:"host_max_vps,omitempty"`
	// HostFixedTSC makes the host look unable to scale the TSC.
	HostFixedTSC bool `json:"host_fixed_tsc,omitempty"`
	// ShowEvents has a pause fill in Status.Delivering.
	ShowEvents bool `json:"show_events,omitempty"`
	// BarePath leaves a snapshot's Path to the VMM. The adapter refuses none, and removes nothing that the VMM has made.
	BarePath bool `json:"bare_path,omitempty"`
	// SwapBuilds has Description.OtherBuild make a boot, and the build that boots make a restore.
	SwapBuilds bool `json:"swap_builds,omitempty"`
	// Unshielded has the adapter leave out its Description.Shields.
	Unshielded bool `json:"unshielded,omitempty"`
}

// BootRequest starts a new guest.
type BootRequest struct {
	Request
	Machine Machine `json:"machine,omitzero"`
	// Dir exists, and is for the VM's console, transcript and sockets.
	Dir string `json:"dir"`
	// Kernel is an uncompressed vmlinux. BzImage is the same kernel, for a VMM that prefers that form.
	Kernel      string `json:"kernel"`
	BzImage     string `json:"bzimage,omitempty"`
	Initramfs   string `json:"initramfs"`
	Cmdline     string `json:"cmdline"`
	MemoryMiB   int    `json:"memory_mib"`
	VPs         int    `json:"vps"`
	ClockPolicy string `json:"clock_policy,omitempty"`
	CPUProfile  string `json:"cpu_profile,omitempty"`
	// SkipAgent returns once the VPs run, without waiting for the agent.
	SkipAgent bool `json:"skip_agent,omitempty"`
}

// SnapshotRequest captures a VM, preparing and pausing it first unless that has been done.
type SnapshotRequest struct {
	Request
	Machine Machine `json:"machine,omitzero"`
	// Path is the directory to create.
	Path string `json:"path"`
	// SkipPrepare captures the guest without its help.
	SkipPrepare bool `json:"skip_prepare,omitempty"`
	// StayPaused leaves the source at the boundary.
	StayPaused bool `json:"stay_paused,omitempty"`
	// Full forbids a diff. Without it or Machine.Parent, a target may take one and merge it, so that the snapshot stands alone.
	Full bool `json:"full,omitempty"`
}

// RestoreRequest makes a clone.
type RestoreRequest struct {
	Request
	Machine  Machine `json:"machine,omitzero"`
	Dir      string  `json:"dir"`
	Snapshot string  `json:"snapshot"`
	// SkipRepair returns once the VPs run, with no handshake.
	SkipRepair  bool   `json:"skip_repair,omitempty"`
	ClockPolicy string `json:"clock_policy,omitempty"`
	VPs         *int   `json:"vps,omitempty"`
	// Identity's empty fields are the target's to choose.
	Identity        protocol.Identity `json:"identity,omitzero"`
	EntropyOptional bool              `json:"entropy_optional,omitempty"`
	// Require lists steps that the guest must have declared. Empty leaves them to the target.
	Require []protocol.Step `json:"require,omitempty"`
	// NICs go into the repair, and need NetworkIdentity. Without them the guest chooses its own network identity.
	NICs []protocol.NIC `json:"nics,omitempty"`
}

// RestoreResult is the target's account of a clone.
type RestoreResult struct {
	// Generation is zero if the target does not know it.
	Generation     protocol.Generation   `json:"generation,omitzero"`
	EntropyLeftOut bool                  `json:"entropy_left_out,omitempty"`
	Steps          []protocol.StepResult `json:"steps,omitempty"`
}

// State is what a VM is doing.
type State string

// The states.
const (
	// Busy is a VM with an operation in progress.
	Busy    State = "busy"
	Running State = "running"
	Paused  State = "paused"
	Stopped State = "stopped"
)

// Status is a VM's state, and the record of its latest operation.
type Status struct {
	State State `json:"state"`
	// Error is why a VM has stopped.
	Error *Error `json:"error,omitempty"`
	// Holding says that the operation waits at Controls.HoldAt.
	Holding bool    `json:"holding,omitempty"`
	Phases  []Phase `json:"phases,omitempty"`
	// Calls counts the backend calls, and FailedCall is the one that Controls.FailCall hit.
	Calls      int   `json:"calls,omitempty"`
	FailedCall *Call `json:"failed_call,omitempty"`
	// VPRuns counts the VPs that were let into the guest, from beneath the lifecycle.
	VPRuns int `json:"vp_runs"`
	// Delivering counts the VPs that a pause with Controls.ShowEvents stopped with an interrupt in delivery.
	Delivering int `json:"delivering,omitempty"`
	// PageServerPID is the process that serves a clone's memory, if that is not the VMM's own. A case may kill it.
	PageServerPID int `json:"page_server_pid,omitempty"`
}

// Phase is a finished phase. Times count from the start of the operation.
type Phase struct {
	Name       string `json:"name"`
	StartUS    int64  `json:"start_us"`
	DurationUS int64  `json:"duration_us"`
}

// Call is a call to the hypervisor.
type Call struct {
	Name string `json:"name"`
	VP   *int   `json:"vp,omitempty"`
	// Live marks a call of the running machine, such as a VP's run or an interrupt. Its failure stops the VM.
	Live bool `json:"live,omitempty"`
}

// Alteration is a change to a snapshot.
type Alteration string

// The alterations.
const (
	AlterVendor         Alteration = "vendor"          // another CPU vendor
	AlterFeatures       Alteration = "features"        // a feature that the host lacks
	AlterXSAVELayout    Alteration = "xsave-layout"    // a component at another offset
	AlterAddressWidths  Alteration = "address-widths"  // wider addresses than the host's
	AlterMSRs           Alteration = "msrs"            // an MSR in the contract that the host lacks
	AlterTSCRate        Alteration = "tsc-rate"        // a TSC rate that is 1% higher
	AlterBackend        Alteration = "backend"         // another backend's name
	AlterBackendVersion Alteration = "backend-version" // an unknown version of the last VP's backend state
	AlterBackendState   Alteration = "backend-state"   // backend state of the last VP that makes no sense
	AlterMSRState       Alteration = "msr-state"       // a value for an MSR that does not exist, on the last VP
	AlterVPMissing      Alteration = "vp-missing"      // no state for the last VP
	AlterVPDuplicated   Alteration = "vp-duplicated"   // VP 0's state in place of the last VP's
	AlterVPExtra        Alteration = "vp-extra"        // a capacity one below the number of saved VPs
	AlterVPSwapped      Alteration = "vp-swapped"      // the states of VP 0 and the last VP exchanged
	AlterFromFuture     Alteration = "from-future"     // a boundary an hour from now
	AlterDeviceState    Alteration = "device-state"    // a device's state that cannot be loaded
)

// AlterRequest copies the snapshot at Snapshot to Path.
type AlterRequest struct {
	Snapshot    string       `json:"snapshot"`
	Path        string       `json:"path"`
	Alterations []Alteration `json:"alterations"`
}
