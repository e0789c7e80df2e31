package soak

import (
	"fmt"
	"slices"
	"strings"

	"github.com/clonecheck/clonecheck/harness"
	"github.com/clonecheck/clonecheck/suites/internal/resources"
	"github.com/clonecheck/clonecheck/suites/rig"
)

// tracked has what a language's runtime may add without a leak: it keeps the threads and the heap of its
// busiest moment.
var tracked = [...]struct {
	name  string
	slack int
}{{"threads", 4}, {"descriptors", 0}, {"mappings", 16}, {"KiB of memory", 4096}}

// reading has a count for each resource, taken while no VM exists.
type reading [len(tracked)]int

func read(t *harness.T) reading {
	var anonymous uint64
	for _, process := range resources.Family(t) {
		status, err := process.NewStatus()
		t.Try(err)
		anonymous += status.RssAnon
	}
	baseline := rig.ReadResourceUsage(t)
	return reading{baseline.Threads, baseline.Descriptors, baseline.Mappings, int(anonymous >> 10)}
}

func (r reading) String() string {
	var parts []string
	for i, resource := range tracked {
		parts = append(parts, fmt.Sprint(r[i], " ", resource.name))
	}
	return strings.Join(parts, ", ")
}

// growth names each resource whose lowest count in the last quarter is past its highest in the first. A heap
// that rises and falls between collections is thus flat.
func growth(readings []reading) (grown []string) {
	quarter := (len(readings) + 3) / 4
	for i, resource := range tracked {
		var counts []int
		for _, r := range readings {
			counts = append(counts, r[i])
		}
		if early, late := slices.Max(counts[:quarter]), slices.Min(counts[len(counts)-quarter:]); late > early+resource.slack {
			grown = append(grown, fmt.Sprintf("%s from %d to %d", resource.name, early, late))
		}
	}
	return grown
}
