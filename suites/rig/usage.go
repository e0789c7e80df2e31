package rig

import (
	"cmp"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/prometheus/procfs"

	"github.com/clonecheck/clonecheck/harness"
	"github.com/clonecheck/clonecheck/internal/lazy"
	"github.com/clonecheck/clonecheck/suites/internal/resources"
)

// ResourceUsage is what the target's processes hold, as the host's /proc shows it.
type ResourceUsage struct {
	t *harness.T
	// held counts each kind of thing, such as "descriptor socket".
	held map[string]int
	// Threads counts all threads. Those of a language's runtime come and stay, so only named ones are in held.
	Threads int
	// Descriptors and Mappings count all of each.
	Descriptors, Mappings int
}

// Baseline reads the usage while no VM of the case exists. The target has made a clone before, so what it sets up
// once and for all is counted in.
func (s *Snapshot) Baseline() *ResourceUsage {
	harness.Shared(s.T, fmt.Sprint("warm ", s.T.TargetPID), func(string) bool {
		s.Clone().Destroy()
		return true
	})
	// Wait until two counts agree. Resources that are still being released would raise the baseline and hide a leak.
	baseline := ReadResourceUsage(s.T)
	Eventually(s.T, Teardown.In(s.T.Platform), func() bool {
		previous := baseline
		baseline = ReadResourceUsage(s.T)
		return maps.Equal(previous.held, baseline.held)
	})
	return baseline
}

// CaptureBaseline is Baseline for a case that also captures, so the target has made a snapshot before as well.
func (s *Snapshot) CaptureBaseline() *ResourceUsage {
	harness.Shared(s.T, fmt.Sprint("warm capture ", s.T.TargetPID), func(string) bool {
		s.T.Try(os.RemoveAll(s.Source(RestoreRequest{}).Snapshot(Capture{Last: true}).Path))
		return true
	})
	return s.Baseline()
}

// ReadResourceUsage counts what the target's processes hold at this moment.
func ReadResourceUsage(t *harness.T) *ResourceUsage {
	c := &ResourceUsage{t: t, held: map[string]int{}}
	for _, process := range resources.Family(t) {
		c.count(process)
	}
	if t.TargetTempDir != "" {
		_ = filepath.WalkDir(t.TargetTempDir, func(string, fs.DirEntry, error) error {
			c.held["temporary file"]++
			return nil
		})
	}
	return c
}

var numbers = lazy.Regexp(`:?\[\d+\]|\d+$`)

// count ignores errors, which come from what ends while it is counted.
func (c *ResourceUsage) count(process procfs.Proc) {
	name, _ := process.Comm()
	c.held["process "+name]++
	threads, _ := procfs.AllThreads(process.PID)
	c.Threads += len(threads)
	for _, thread := range threads {
		if threadName, err := thread.Comm(); err == nil && threadName != name {
			c.held["thread "+numbers().ReplaceAllString(threadName, "")]++
		}
	}
	descriptors, _ := process.FileDescriptorTargets()
	c.Descriptors += len(descriptors)
	for _, target := range descriptors {
		if target != "" {
			c.held["descriptor "+numbers().ReplaceAllString(target, "")]++
		}
	}
	const guestSized = 128 << 20
	mappings, _ := process.ProcMaps()
	c.Mappings += len(mappings)
	for _, mapping := range mappings {
		switch {
		case mapping.Pathname != "" && !strings.HasPrefix(mapping.Pathname, "["):
			c.held["mapping of "+mapping.Pathname]++
		case mapping.Perms.Write && mapping.EndAddr-mapping.StartAddr >= guestSized:
			c.held["anonymous mapping of a guest's size"]++
		}
	}
}

// CheckNothingLeft checks, for REP-6, that the target is back to this usage and that the VMs left no sockets. A
// leak ends the case, since each later check would wait for it in vain.
func (c *ResourceUsage) CheckNothingLeft(what string, ended ...*VM) {
	checker := c.t.For(NothingLeft).FromHost()
	if c.t.Description.HarnessTeardown {
		checker.ProvidedByHarness()
	}
	var left, subjects []string
	// lingered is the start of the last look that found something.
	var lingered time.Duration
	began, bound := time.Now(), Teardown.In(c.t.Platform)
	Eventually(c.t, Teardown.Timeout(c.t), func() bool {
		looked := time.Since(began)
		left, subjects = nil, nil
		now := ReadResourceUsage(c.t).held
		for _, kind := range slices.Sorted(maps.Keys(now)) {
			if extra := now[kind] - c.held[kind]; extra > 0 {
				left = append(left, fmt.Sprintf("%d × %s", extra, kind))
				subjects = append(subjects, what+": left: "+kind)
			}
		}
		for _, vm := range ended {
			entries, _ := os.ReadDir(vm.Dir)
			for _, entry := range entries {
				if kind := filepath.Ext(entry.Name()); kind != ".log" && kind != ".jsonl" {
					left = append(left, "file "+filepath.Join(vm.Name, entry.Name()))
					subjects = append(subjects, what+": left: file "+entry.Name())
				}
			}
		}
		if len(left) > 0 {
			lingered = looked
		}
		return len(left) == 0
	})
	observed := cmp.Or(strings.Join(left, ", "), "nothing")
	c.t.Must(harness.Equal(checker.Concerning(subjects...), what+": what is left", "nothing", observed))
	if lingered > bound {
		c.t.Must(checker.Within(what+": the time until nothing was left", Teardown, lingered, began))
	}
}
