package audit

import (
	"cmp"
	"slices"
	"strings"

	"github.com/clonecheck/clonecheck/guestagent/probe/auditprobe"
)

type words = map[uint32]bool

func wordsOf(processes ...auditprobe.Process) words {
	set := words{}
	for _, process := range processes {
		for _, stretch := range process.Memory.Stretches {
			for _, word := range stretch.Words {
				set[word] = true
			}
		}
	}
	return set
}

// hasPair says whether two neighbours in a stretch both meet a condition.
func hasPair(stretch auditprobe.Stretch, meets func(uint32) bool) bool {
	for i := 1; i < len(stretch.Words); i++ {
		if meets(stretch.Words[i-1]) && meets(stretch.Words[i]) {
			return true
		}
	}
	return false
}

// isHashSalt knows the keys that Ruby derives at its start, which are all that is random in its own data.
func isHashSalt(stretch auditprobe.Stretch) bool {
	return isRuby(stretch.In) && len(stretch.Words) <= 4
}

// ownAddresses returns where a process of the source had random bytes that the other boot lacks.
func (s *side) ownAddresses(pid int) map[uint64]bool {
	addresses := map[uint64]bool{}
	for _, stretch := range s.processes[0][pid].Memory.Stretches {
		if !stretch.Text && hasPair(stretch, func(word uint32) bool { return !s.other.words[word] }) {
			addresses[stretch.Address] = true
		}
	}
	return addresses
}

// leftOver returns where a clone's process has random state that the other clone has too, and the other boot has not.
// It must have been in the source, or lie where the source had such state: a handler may load constants of its own.
func (s *side) leftOver(clone int, process auditprobe.Process) (where string) {
	var addresses map[uint64]bool
	if process.Old {
		addresses = s.ownAddresses(process.PID)
	}
	for _, stretch := range process.Memory.Stretches {
		if !isHashSalt(stretch) && hasPair(stretch, func(word uint32) bool {
			return s.memory[2-clone][word] && !s.other.words[word] && (s.memory[0][word] || addresses[stretch.Address])
		}) {
			return cmp.Or(map[string]string{"heap": "its heap", "stack": "its stack"}[stretch.In], "its memory")
		}
	}
	return ""
}

// moving returns the names of the processes whose random state changes although they are not repaired. Such state
// differs between two clones that are read at different moments, even if it gives both the same numbers.
func (s *side) moving() map[string]bool {
	names := map[string]bool{}
	for _, report := range s.clones {
		for _, process := range report.Processes {
			addresses := s.ownAddresses(process.PID)
			if process.Old && slices.ContainsFunc(process.Memory.Stretches, func(stretch auditprobe.Stretch) bool {
				return addresses[stretch.Address] && hasPair(stretch, func(word uint32) bool { return !s.memory[0][word] && !s.other.words[word] })
			}) {
				names[process.Name] = true
			}
		}
	}
	return names
}

func isRuby(file string) bool { return strings.HasPrefix(strings.TrimPrefix(file, "lib"), "ruby") }
