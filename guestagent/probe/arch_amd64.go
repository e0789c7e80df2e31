package probe

import "github.com/clonecheck/clonecheck/guestagent/internal/x86"

// The _amd64 files cite the Intel 64 and IA-32 Architectures Software Developer's Manual as SDM:
// https://www.intel.com/content/www/us/en/developer/articles/technical/intel-sdm.html

// archState is the part of the server that the x86 operations use.
type archState struct{ patterns *patternRun }

func consoleDevice() string { return "/dev/ttyS0" }

// readCounter executes RDTSC.
func readCounter() uint64 { return x86.TSC() }
