package rig

import (
	"fmt"

	"github.com/clonecheck/clonecheck/guestagent/probe"
	"github.com/clonecheck/clonecheck/harness"
)

// CheckVPs checks that exactly VPs 0..count-1 are online, each with its own hardware ID, and that each works.
func (vm *VM) CheckVPs(what string, count int) {
	t := vm.T
	want := make([]int, count)
	for vp := range want {
		want[vp] = vp
	}
	t.Must(harness.Equal(t, what+": the online VPs", fmt.Sprint(want), fmt.Sprint(vm.Look().Online)))
	const upTo = 10_000
	const sumOfSquares = upTo * (upTo + 1) * (2*upTo + 1) / 6
	ids, working := map[int]bool{}, 0
	worked, err := TryAsk(vm, probe.Work, upTo)
	t.Must(t.Check(what+": the VPs answer", err == nil, "no error", err))
	for _, w := range worked {
		if id, consistent := w.HardwareID.Number(); consistent {
			ids[id] = true
		}
		if w.Sum == sumOfSquares {
			working++
		}
	}
	t.Check(what+": "+probe.HardwareIDName+"s", len(ids) == count, fmt.Sprint(count, " different ones"), fmt.Sprintf("%+v", worked))
	harness.Equal(t, what+": VPs that worked out the right sum", count, working)
}

// CountOrError returns err if there is one, and count otherwise, for a check's observed value.
func CountOrError(count int, err error) any {
	if err != nil {
		return err
	}
	return count
}
