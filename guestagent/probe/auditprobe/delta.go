package auditprobe

import (
	"fmt"
	"slices"

	"github.com/clonecheck/clonecheck/internal/scan"
)

// A serial line is slow, and most of a report is what the host has already: a clone has the probe's memory of its
// source's report, and a fork has its parent's memory. Shrink leaves that out, and Expand puts it back.

// Shrink returns a report in which each stretch that came before, here or in earlier, is only its number, and in which a
// file that has the same fields as in earlier has none.
func (r Report) Shrink(earlier Report) Report {
	type key struct {
		address uint64
		first   uint32
	}
	all, numbers := earlier.stretches(), map[key]int{}
	for i, stretch := range all {
		numbers[key{stretch.Address, stretch.Words[0]}] = i
	}
	r.Processes = slices.Clone(r.Processes)
	for i := range r.Processes {
		memory, last := &r.Processes[i].Memory, 0
		var fresh []Stretch
		for _, stretch := range memory.Stretches {
			at := key{stretch.Address, stretch.Words[0]}
			if number, known := numbers[at]; known && slices.Equal(all[number].Words, stretch.Words) {
				// Steps compress better than numbers.
				memory.Repeated, last = append(memory.Repeated, number-last), number
			} else {
				fresh = append(fresh, stretch)
			}
		}
		for _, stretch := range fresh {
			numbers[key{stretch.Address, stretch.Words[0]}], all = len(all), append(all, stretch)
		}
		memory.Stretches = fresh
	}
	fields := earlier.fieldsByName()
	r.Files = slices.Clone(r.Files)
	for i, file := range r.Files {
		if len(file.Fields) > 0 && slices.Equal(file.Fields, fields[[2]string{file.Holder, file.Name}]) {
			r.Files[i].Fields, r.Files[i].Unchanged = nil, true
		}
	}
	return r
}

// Expand undoes Shrink, apart from the order of stretches. Earlier must be expanded, as it was for Shrink.
func (r *Report) Expand(earlier Report) error {
	all := earlier.stretches()
	for i := range r.Processes {
		memory, number := &r.Processes[i].Memory, 0
		known := len(all)
		all = append(all, memory.Stretches...)
		for _, step := range memory.Repeated {
			if number += step; number < 0 || number >= known {
				return fmt.Errorf("the guest's report refers to stretch %d of %d", number, known)
			}
			memory.Stretches = append(memory.Stretches, all[number])
		}
		memory.Repeated = nil
	}
	fields := earlier.fieldsByName()
	for i, file := range r.Files {
		if file.Unchanged {
			r.Files[i].Fields, r.Files[i].Unchanged = fields[[2]string{file.Holder, file.Name}], false
		}
	}
	return nil
}

func (r Report) stretches() (all []Stretch) {
	for _, process := range r.Processes {
		all = append(all, process.Memory.Stretches...)
	}
	return all
}

func (r Report) fieldsByName() map[[2]string][]scan.Field {
	fields := map[[2]string][]scan.Field{}
	for _, file := range r.Files {
		fields[[2]string{file.Holder, file.Name}] = file.Fields
	}
	return fields
}
