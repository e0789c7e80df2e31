package reports

// Severity is what the failure of a check does to an ordinary Linux guest.
type Severity string

// The severities, worst first.
const (
	// Critical: the guest crashes, hangs, loses data, or shares memory, disk or its kernel's random state with another.
	Critical Severity = "critical"
	// Major: the guest runs, but wrongly.
	Major Severity = "major"
	// Minor: the guest suffers only under an unusual condition, or a failure that only injection causes.
	Minor Severity = "minor"
	// Note: the guest sees a different value and nothing else, or the VMM only lacks a precaution. It fails nothing.
	Note Severity = "note"
)
