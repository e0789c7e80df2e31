package clocks

import (
	"fmt"
	"regexp"
	"slices"

	"github.com/clonecheck/clonecheck/guestagent/probe"
	"github.com/clonecheck/clonecheck/harness"
	"github.com/clonecheck/clonecheck/suites/internal/rig"
)

var kernelComplaint = regexp.MustCompile(`(?i)\bstall|lockup|unstable|blocked for more than|skew is too large`)

// witnessGuest runs Linux's clock source watchdog, which timerGuest must do without. Linux would turn it off
// on a CPU that has both an invariant TSC and TSC_ADJUST.
var witnessGuest = rig.Guest{VPs: 4, Cmdline: "clearcpuid=tsc_adjust"}

// witness is a guest whose kernel must find nothing wrong with a boundary.
type witness struct {
	what string
	vm   *rig.VM
	// logged is the length of the kernel's log before the boundary.
	logged int
}

func logLength(vm *rig.VM) int { return len(rig.Ask(vm, probe.KernelLog, rig.None)) }

func (w witness) check() {
	log := rig.Ask(w.vm, probe.KernelLog, rig.None)
	complaints := slices.DeleteFunc(log[min(w.logged, len(log)):], func(line string) bool { return !kernelComplaint.MatchString(line) })
	harness.Equal(w.vm.T, w.what+": complaints in the kernel's log", "[]", fmt.Sprint(complaints))
}
