// Package harness runs cases against a target. It knows no case and no VMM by name.
package harness

import (
	"time"

	"github.com/clonecheck/clonecheck/harness/adapter"
	"github.com/clonecheck/clonecheck/harness/platform"
	"github.com/clonecheck/clonecheck/reports"
)

// Suite is a contract with the cases that check it.
type Suite struct {
	Requirements []Requirement
	Bounds       []Bound
	Cases        []Case
}

// Requirement is one clause of the contract.
type Requirement struct {
	ID    string
	Level reports.Level
	Title string
	// Text is the clause in full.
	Text string
	// Harm is that of each check that names no other; see Checker.Risking. Without one, such a check is critical.
	Harm Harm
}

// Bound is a limit of the contract. Unlike a time-out it does not scale with the host.
type Bound struct {
	Name, Meaning      string
	Hardware, Emulated time.Duration
}

// In returns the bound's value on a platform.
func (b Bound) In(p platform.Platform) time.Duration {
	if p.Bounds == platform.EmulatedBounds {
		return b.Emulated
	}
	return b.Hardware
}

// Case is one check of a target.
type Case struct {
	// ID is "group/name".
	ID           string
	Title        string
	Requirements []string
	// Needs is what the target must claim. A case never looks at the target's name. Without a device or diff
	// snapshots that it needs, the case is not applicable.
	Needs []adapter.Capability
	// Architecture, if set, is the only GOARCH on which the case applies.
	Architecture string
	// HostFlag is a CPU flag, as in /proc/cpuinfo, that the host must have. It makes the case optional.
	HostFlag string
	// Optional says that the requirement can pass although this case is unsupported or unavailable.
	Optional bool
	// Long says that the case takes several times as long as most. It starts first, so that no worker ends alone.
	Long bool
	// Waits says that the case is asleep for much of its time. In the lab, cases with Fills use its core meanwhile. Those may check no bound.
	Waits, Fills bool
	// Quick puts the case into `run --quick`.
	Quick bool
	Run   func(*T)
	// Outside, if set, takes Run's place for a target that lacks a test control in Needs. It supplies the controls
	// with T.Observe.
	Outside func(*T)
	// Moved, if set, follows a Run that has passed, on a second host. It finds there what Run has put into T.TransferDir.
	Moved func(*T)
	// MovedTo is how that host differs. By default its CPU is a lesser model.
	MovedTo platform.Difference
}

// IsOptional says whether a requirement can pass without the case.
func (c Case) IsOptional() bool { return c.Optional || c.HostFlag != "" }

// AppliesOn says whether the case is about a VMM of that GOARCH.
func (c Case) AppliesOn(architecture string) bool {
	return c.Architecture == "" || c.Architecture == architecture
}

// Result returns the case's entry in a report, for an outcome that was reached without running it.
func (c Case) Result(outcome reports.Outcome, reason string) reports.Case {
	return reports.Case{
		ID: c.ID, Title: c.Title, Requirements: c.Requirements, Optional: c.IsOptional(),
		Outcome: outcome, Reason: reason, ProvidedBy: reports.ByTarget,
	}
}

// Guest is the files of the guest, as the host that runs the VMM sees them.
type Guest struct {
	// Kernel is an uncompressed vmlinux. BzImage is the same kernel, or empty.
	Kernel, BzImage string
	Initramfs       string
	// Cmdline starts the image. A case adds the agent's and the probe's settings.
	Cmdline string
	// MemoryMiB is the RAM of a guest whose case asks for no other size. Zero means DefaultMemoryMiB.
	MemoryMiB int
	// RootDisk, if set, is the image of the guest's root, for an adapter.ReadOnlyDisk. What the guest writes there goes to an
	// adapter.Disk of LayerBytes.
	RootDisk   string
	LayerBytes int64
}

// GuestsAtOnce is how many guests and snapshots of the usual size the suite keeps at a time.
const GuestsAtOnce = 8

// DefaultMemoryMiB is enough RAM for the reference image.
const DefaultMemoryMiB = 256
