// Package reports holds the result of a conformance run and renders it. report.json is the one source:
// every other format is made from it.
package reports

import (
	"strings"
	"time"
)

// Schema is the version of report.json that this package writes.
const Schema = 3

// Outcome is what became of a case or a requirement. The zero value is no outcome, and never a pass.
type Outcome string

// The outcomes. Partial and Uncovered are for requirements alone.
const (
	Pass Outcome = "pass"
	Fail Outcome = "fail"
	// Unsupported means that the target does not claim what the case needs.
	Unsupported Outcome = "unsupported"
	// Unavailable means that this host cannot run the case.
	Unavailable Outcome = "unavailable"
	// Skipped means that the case was not selected, or that the run ended before it.
	Skipped Outcome = "skipped"
	// Error means that the harness broke, so nothing is known about the target.
	Error Outcome = "error"
	// Blocked means that a case was cut short because the target broke another requirement.
	Blocked Outcome = "blocked"
	// Partial means that only a part of the requirement was shown to hold, and nothing failed.
	Partial Outcome = "partial"
	// NotShown means that nothing failed, but no check held either, as when a rare moment never came.
	NotShown Outcome = "not_shown"
	// NotApplicable means that the tested configuration does not have the device or the mode in question.
	NotApplicable Outcome = "not_applicable"
	// Uncovered means that the requirement has no case.
	Uncovered Outcome = "uncovered"
)

// Words is the outcome as people read it.
func (o Outcome) Words() string { return strings.ReplaceAll(string(o), "_", " ") }

// Source says who saw what a check judged.
type Source string

// The sources.
const (
	FromGuest Source = "guest"
	FromHost  Source = "host"
	// FromAdapter marks a check that takes the adapter's word.
	FromAdapter Source = "adapter"
)

// Basis says what a verdict rests on. It is empty where no check says who saw it.
type Basis string

// The bases.
const (
	// Observed means that the guest or the host showed all of it.
	Observed Basis = "observed"
	// Reported means that some of it rests on the adapter's word.
	Reported Basis = "reported"
)

// Lack says what was missing when a case could not run.
type Lack string

// The things that can be missing.
const (
	// LacksFeature means that the VMM does not do what the requirement asks.
	LacksFeature Lack = "feature"
	// LacksControl means that the adapter has no test control with which to provoke or see it.
	LacksControl Lack = "control"
	// LacksHost means that this host cannot run the case.
	LacksHost Lack = "host"
)

// Provider says whose code a result rests on.
type Provider string

// The providers.
const (
	ByTarget Provider = "target"
	// ByHarness marks a result for which the harness played the host's side of the handshake.
	ByHarness Provider = "harness"
)

// Environment says how real the host was.
type Environment string

// The environments.
const (
	BareMetal   Environment = "bare-metal"
	Virtualized Environment = "virtualized"
	Emulated    Environment = "emulated"
)

// Level says how much a requirement matters.
type Level string

// The levels.
const (
	Core     Level = "core"
	Extended Level = "extended"
)

// Report is one run of the suite against one target on one host.
type Report struct {
	Schema int `json:"schema"`
	// MigratedFrom is the schema in which the run was first written, if that is an older one.
	MigratedFrom int `json:"migrated_from,omitempty"`
	// Complete is false if the run was filtered or interrupted.
	Complete bool `json:"complete"`
	// Suite is the version of clonecheck.
	Suite      string    `json:"suite"`
	Started    time.Time `json:"started"`
	DurationMS int64     `json:"duration_ms"`
	// Shard is "I/N" for one part of a sharded run.
	Shard        string        `json:"shard,omitempty"`
	Target       Target        `json:"target"`
	Host         Host          `json:"host"`
	Guest        Guest         `json:"guest"`
	Bounds       []Bound       `json:"bounds"`
	Requirements []Requirement `json:"requirements"`
	Cases        []Case        `json:"cases"`
	// KnownFaults are the published faults of this VMM that the run met.
	KnownFaults []Cause `json:"known_faults,omitempty"`
}

// Target is the VMM under test.
type Target struct {
	Name    string `json:"name"`
	Version string `json:"version"`
	// Backend is the hypervisor or accelerator, such as kvm, mshv or tcg.
	Backend      string   `json:"backend"`
	Capabilities []string `json:"capabilities,omitempty"`
	// UnknownCapabilities are claims that clonecheck has no name for. They enable no case.
	UnknownCapabilities []string `json:"unknown_capabilities,omitempty"`
	// Binary is the digest of the VMM's program, as "sha256:HEX". For an adapter that gives none, it is the adapter's.
	Binary string `json:"binary,omitempty"`
	// Commit is the revision that the VMM was built from, by the word of --vmm-commit.
	Commit string `json:"commit,omitempty"`
	// RestoreVersion and RestoreBinary are those of another build, which made the restores.
	RestoreVersion string `json:"restore_version,omitempty"`
	RestoreBinary  string `json:"restore_binary,omitempty"`
	// Mode is the value of --mode. It is empty for the target's default configuration.
	Mode string `json:"mode,omitempty"`
	// Settings is the content of --vmm-config, as JSON with its keys in order.
	Settings string `json:"settings,omitempty"`
	// UntestedDevices are those in the user's settings that no case drives.
	UntestedDevices []string `json:"untested_devices,omitempty"`
	// Note qualifies every result, as for a backend that is only unit-tested.
	Note string `json:"note,omitempty"`
}

// Host is the machine on which the VMM ran. For a run in the lab, that is the lab.
type Host struct {
	CPU string `json:"cpu"`
	// Vendor is the CPUID vendor string.
	Vendor      string      `json:"vendor,omitempty"`
	Kernel      string      `json:"kernel"`
	Environment Environment `json:"environment"`

	// Older reports lack the remaining fields.

	// Architecture is a GOARCH, such as amd64.
	Architecture string `json:"architecture,omitempty"`
	// Emulator names the program that emulates the CPU, such as qemu.
	Emulator string `json:"emulator,omitempty"`
	// Lab says that clonecheck started that emulator itself, as a host with KVM.
	Lab bool `json:"lab,omitempty"`
	// Slowdown is the factor by which timeouts are longer than on hardware.
	Slowdown int `json:"slowdown,omitempty"`
	// Bounds names the set of bounds that applies: hardware or emulated.
	Bounds  string   `json:"bounds,omitempty"`
	Defects []Defect `json:"defects,omitempty"`
}

// Defect is a known way in which a host differs from hardware. Package harness/platform lists them.
type Defect string

// Guest is what was cloned.
type Guest struct {
	Kernel string `json:"kernel"`
	// Image is the initramfs's digest, as "sha256:HEX".
	Image string `json:"image"`
	// Agent says whose agent was tested: "reference", or the file that the user named.
	Agent string `json:"agent"`
}

// Bound is a limit of the contract, with the value that this run applied.
type Bound struct {
	Name    string  `json:"name"`
	Meaning string  `json:"meaning"`
	ValueMS float64 `json:"value_ms"`
}

// Requirement is the verdict on one clause of the contract.
type Requirement struct {
	ID         string   `json:"id"`
	Level      Level    `json:"level"`
	Title      string   `json:"title"`
	Outcome    Outcome  `json:"outcome"`
	ProvidedBy Provider `json:"provided_by"`
	Basis      Basis    `json:"basis,omitempty"`
	// BlockedBy is set on a blocked requirement.
	BlockedBy string `json:"blocked_by,omitempty"`
	// Lacks is set if a case that the requirement needs could not run.
	Lacks Lack `json:"lacks,omitempty"`
	// Severity and Harm are those of the worst missed check. A requirement that did not fail may have a Note.
	Severity Severity `json:"severity,omitempty"`
	Harm     string   `json:"harm,omitempty"`
}

// Case is the result of one case.
type Case struct {
	ID           string   `json:"id"`
	Title        string   `json:"title"`
	Requirements []string `json:"requirements"`
	// Optional cases need hardware beyond their requirement. One that cannot run leaves a pass alone.
	Optional   bool     `json:"optional,omitempty"`
	Outcome    Outcome  `json:"outcome"`
	Reason     string   `json:"reason"`
	ProvidedBy Provider `json:"provided_by"`
	// ProvidedFor, if set, limits the harness's share to those of the case's requirements.
	ProvidedFor []string `json:"provided_for,omitempty"`
	DurationMS  int64    `json:"duration_ms"`
	// BlockedBy is the requirement whose missed check cut the case short. A failed case has it too,
	// if it did not run to its end.
	BlockedBy string `json:"blocked_by,omitempty"`
	Basis     Basis  `json:"basis,omitempty"`
	// OnTrust marks a case whose set-up the adapter applied unseen. Its basis is Reported, whoever saw its checks.
	OnTrust bool `json:"on_trust,omitempty"`
	// Lacks is set on an unsupported or unavailable case.
	Lacks Lack `json:"lacks,omitempty"`
	// Unproven is what the case could not show. It makes those requirements partial.
	Unproven []Unproven `json:"unproven,omitempty"`
	// Runs, Passes and Errors count the repetitions.
	Runs   int `json:"runs"`
	Passes int `json:"passes"`
	Errors int `json:"errors,omitempty"`
	// FailedRuns counts those whose outcome was Fail, and ConcludedRuns those that ran to their end.
	FailedRuns    int `json:"failed_runs,omitempty"`
	ConcludedRuns int `json:"concluded_runs,omitempty"`
	// SeenIn counts, if there were several, the repetitions that showed each finding, as "REQUIREMENT: SUBJECT".
	SeenIn map[string]int `json:"seen_in,omitempty"`
	// Intermittent are those findings that a repetition did not show, although it ran to its end.
	Intermittent []string `json:"intermittent,omitempty"`
	Evidence     Evidence `json:"evidence"`
}

// Unproven is a part of a requirement that a case neither showed to hold nor to be broken.
type Unproven struct {
	Requirement string `json:"requirement"`
	What        string `json:"what"`
}

// Evidence is what a verdict rests on. Its text may come from a guest or an adapter, and is untrusted.
type Evidence struct {
	Checks []Check `json:"checks,omitempty"`
	// Notes are measurements and caveats that were not judged.
	Notes []string `json:"notes,omitempty"`
	// Timeline is the phases of the case's restores.
	Timeline []Span `json:"timeline,omitempty"`
	// Clocks is readings of guest clocks on both sides of a pause.
	Clocks []ClockSeries `json:"clocks,omitempty"`
	// Files are console logs and transcripts, relative to the report's folder.
	Files []string `json:"files,omitempty"`
	// Rerun is the command that runs this case alone.
	Rerun string `json:"rerun,omitempty"`
}

// Check is one assertion.
type Check struct {
	// Requirement is the one requirement that fails if the check is missed. The case need not list it.
	Requirement string `json:"requirement,omitempty"`
	Source      Source `json:"source,omitempty"`
	What        string `json:"what"`
	Expected    string `json:"expected"`
	Observed    string `json:"observed"`
	Held        bool   `json:"held"`
	// Severity says what a guest suffers if the check is missed. One that was has it in words too, as Harm.
	Severity Severity `json:"severity,omitempty"`
	Harm     string   `json:"harm,omitempty"`
	// Subjects name what failed, such as each register, in words that are the same in every run.
	Subjects []string `json:"subjects,omitempty"`
	// VM, on a failed check, names the VM that the case had last dealt with.
	VM string `json:"vm,omitempty"`
}

// Span is one phase of a restore. Times count from the start of that restore.
type Span struct {
	VM string `json:"vm"`
	// Name is a restore phase, or "repair/STEP" for a step that the guest timed.
	Name       string  `json:"name"`
	StartMS    float64 `json:"start_ms"`
	DurationMS float64 `json:"duration_ms"`
}

// ClockSeries is one guest clock against the host's. Times count from the first reading.
type ClockSeries struct {
	Clock        string       `json:"clock"`
	Policy       string       `json:"policy"`
	PauseStartMS float64      `json:"pause_start_ms"`
	PauseEndMS   float64      `json:"pause_end_ms"`
	Points       []ClockPoint `json:"points"`
	// Allowed, if set, is where the last reading had to lie.
	Allowed *ClockRange `json:"allowed,omitempty"`
}

// ClockRange is the guest readings that a check accepts.
type ClockRange struct {
	LeastMS float64 `json:"least_ms"`
	MostMS  float64 `json:"most_ms"`
	// Counts says that the clock had to count the pause.
	Counts bool `json:"counts"`
	Held   bool `json:"held"`
}

// ClockPoint is one reading.
type ClockPoint struct {
	HostMS  float64 `json:"host_ms"`
	GuestMS float64 `json:"guest_ms"`
}
