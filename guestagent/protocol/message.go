// Package protocol is the handshake between a host and the agent in its guest: the messages, their
// framing, and the host's side of each exchange. docs/wire-protocol.md specifies it.
package protocol

import (
	"encoding/hex"
	"fmt"
	"slices"
)

const (
	// Version is the protocol version that every message carries.
	Version = 1
	// Port is the vsock port on which an agent listens.
	Port = 1024
	// MinSeedBytes is the shortest seed that a host may send.
	MinSeedBytes = 32
)

// Type names a message.
type Type string

// Each request of the host, followed by the agent's reply. Any request may get Refusal in its place.
const (
	Hello    Type = "hello"
	Welcome  Type = "welcome"
	Prepare  Type = "prepare"
	Prepared Type = "prepared"
	Resume   Type = "resume"
	Resumed  Type = "resumed"
	Repair   Type = "repair"
	Repaired Type = "repaired"
	Commit   Type = "commit"
	Ready    Type = "ready"
	Wake     Type = "wake"
	Woken    Type = "woken"
	Query    Type = "query"
	Standing Type = "standing"
	Refusal  Type = "refusal"
)

// Step is one step of a repair. A guest declares the steps that it can do as its capabilities.
type Step string

// The steps.
const (
	StepGeneration Step = "generation"
	StepWallClock  Step = "wall-clock"
	StepIdentity   Step = "identity"
	StepEntropy    Step = "entropy"
	StepVPs        Step = "vps"
	// StepNetwork is in an acknowledgement only if the guest declared it and the host set AskNetwork.
	StepNetwork Step = "network"
	StepHooks   Step = "hooks"
)

// These capabilities are no steps.
const (
	// CanTakeData says that the hooks get a repair's Data.
	CanTakeData Step = "data"
	// CanWake says that the agent knows the request Wake.
	CanWake Step = "wake"
)

// Steps returns every step, in the order in which a repair runs them.
func Steps() []Step {
	return []Step{StepGeneration, StepWallClock, StepIdentity, StepEntropy, StepVPs, StepNetwork, StepHooks}
}

// Status is how a step ended.
type Status string

// The statuses.
const (
	Done   Status = "done"
	Failed Status = "failed"
	// Unsupported is for a step that the guest did not declare.
	Unsupported Status = "unsupported"
	// Skipped is for the entropy step when no seed was sent.
	Skipped Status = "skipped"
)

// StepResult is the agent's account of one step.
type StepResult struct {
	Step         Step   `json:"step"`
	Status       Status `json:"status"`
	Error        string `json:"error,omitempty"`
	Microseconds int64  `json:"us,omitempty"`
	// Notes say what the step had to leave as it was in the source.
	Notes []string `json:"notes,omitempty"`
}

// Span is a part of some work, and the time that it took.
type Span struct {
	Part         string `json:"part"`
	Microseconds int64  `json:"us"`
}

// Message is any message. docs/wire-protocol.md says which fields each type has.
type Message struct {
	Version int  `json:"v"`
	Type    Type `json:"type"`
	// Transaction ties a reply to its request. Resume repeats its prepare's, and commit its repair's.
	Transaction string `json:"txn"`
	// Prepare, in a repair, is the transaction of the prepare that the snapshot holds. In a resume it repeats
	// Transaction, to say that the guest must have answered that prepare. In a wake it is empty for a guest that was
	// paused without one.
	Prepare string `json:"prepare,omitempty"`
	// TimeoutMS is how long the host will wait.
	TimeoutMS int64 `json:"timeout_ms,omitempty"`
	// AskUptime, in a hello, asks for UptimeNS in the welcome.
	AskUptime bool `json:"ask_uptime,omitempty"`
	// UptimeNS is a reading of the agent's monotonic clock. Beside WallClockNS, it is the most that this clock
	// can have shown when the host read its own.
	UptimeNS     int64        `json:"uptime_ns,string,omitempty"`
	Generation   Generation   `json:"generation,omitzero"`
	Capabilities []Step       `json:"capabilities,omitempty"`
	WallClockNS  int64        `json:"wall_clock_ns,string,omitempty"`
	Identity     Identity     `json:"identity,omitzero"`
	Seed         []byte       `json:"seed,omitempty"`
	VPs          int          `json:"vps,omitempty"`
	Steps        []StepResult `json:"steps,omitempty"`
	// AskNetwork, in a repair, says that the host knows StepNetwork.
	AskNetwork bool  `json:"ask_network,omitempty"`
	NICs       []NIC `json:"nics,omitempty"`
	Data       Data  `json:"data,omitempty"`
	// Times is the parts of a commit.
	Times []Span `json:"times,omitempty"`
	Error string `json:"error,omitempty"`
	// Refuses, in a refusal, is the request's type. A prepare and its resume share their transaction.
	Refuses Type `json:"refuses,omitempty"`
	// State is in a standing, in a refusal, and in an acknowledgement with a failed step.
	State   State    `json:"state,omitempty"`
	Earlier *Earlier `json:"earlier,omitempty"`
}

// Declaration is what a guest said of itself before the boundary. It is kept in the snapshot, so that a
// host can refuse a restore before any VP runs.
type Declaration struct {
	// Prepare is the transaction that holds the workload.
	Prepare      string `json:"prepare"`
	Capabilities []Step `json:"capabilities"`
	// Generation is the ID that the guest read. It is zero if the guest has no device.
	Generation Generation `json:"generation"`
	// OnlineVPs says that VPs 0..OnlineVPs-1 were online.
	OnlineVPs int `json:"online_vps"`
	// NICs is the source's, if it declared StepNetwork. A host that does not know that step leaves them out.
	NICs []NIC `json:"nics,omitempty"`
}

// Can says whether the guest declared a capability.
func (d *Declaration) Can(step Step) bool { return slices.Contains(d.Capabilities, step) }

// Generation is a VM generation ID, in the byte order of guest memory. Zero means none.
type Generation [16]byte

// IsZero says whether there is no ID.
func (g Generation) IsZero() bool { return g == Generation{} }

// String returns 32 hex digits.
func (g Generation) String() string { return hex.EncodeToString(g[:]) }

// MarshalText returns 32 hex digits.
func (g Generation) MarshalText() ([]byte, error) { return []byte(g.String()), nil }

// UnmarshalText reads 32 hex digits.
func (g *Generation) UnmarshalText(text []byte) error {
	raw, err := hex.DecodeString(string(text))
	if err != nil || len(raw) != len(g) {
		return fmt.Errorf("a generation ID is 32 hex digits, not %.40q", text)
	}
	*g = Generation(raw)
	return nil
}
