package bench

import (
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/clonecheck/clonecheck/harness"
	"github.com/clonecheck/clonecheck/harness/adapter"
	"github.com/clonecheck/clonecheck/suites/internal/resources"
	"github.com/clonecheck/clonecheck/suites/rig"
)

// kvmCounters lists a folder of counters for each VM of the host. Only root can see them.
func kvmCounters() []string {
	folders, _ := filepath.Glob("/sys/kernel/debug/kvm/[0-9]*-[0-9]*")
	return folders
}

// addExits adds KVM's counts for the one VM that has appeared since before. With none or several, it adds nothing.
func (s *Sheet) addExits(before []string) {
	fresh := slices.DeleteFunc(kvmCounters(), func(folder string) bool { return slices.Contains(before, folder) })
	if len(fresh) != 1 {
		return
	}
	for _, counter := range [][2]string{{"exits", "VM exits"}, {"pf_taken", "VM exits: memory faults"}, {"mmio_exits", "VM exits: MMIO"}, {"io_exits", "VM exits: ports"}} {
		text, _ := os.ReadFile(filepath.Join(fresh[0], counter[0]))
		if count, err := strconv.ParseFloat(strings.TrimSpace(string(text)), 64); err == nil {
			s.add(counter[1], "", count)
		}
	}
}

// pageFaults counts those of the target's processes since they started.
func pageFaults(t *harness.T) (count float64) {
	for _, process := range resources.Family(t) {
		stat, err := process.Stat()
		t.Try(err)
		count += float64(stat.MinFlt + stat.MajFlt)
	}
	return count
}

// memoryOf sums up the target's processes. Private is what no other mapping shares, and anonymous what no file holds.
func memoryOf(t *harness.T) (private, anonymous float64) {
	for _, process := range resources.Family(t) {
		memory, err := process.ProcSMapsRollup()
		t.Try(err)
		private, anonymous = private+float64(memory.PrivateClean+memory.PrivateDirty), anonymous+float64(memory.Anonymous)
	}
	return private, anonymous
}

// addRoundTrips counts the host's messages, if the target keeps a transcript.
func (s *Sheet) addRoundTrips(clone *rig.VM) {
	if text, _ := os.ReadFile(filepath.Join(clone.Dir, adapter.TranscriptFile)); len(text) > 0 {
		s.add("handshake round trips", "", float64(strings.Count(string(text), `"from":"host"`)))
	}
}
