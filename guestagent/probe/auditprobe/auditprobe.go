// Package auditprobe reads a user's guest from inside, for an audit: its files, its processes and the output of
// commands. Content leaves the guest only as digests, under a key that no report holds.
package auditprobe

import (
	"bytes"
	"maps"
	"os"
	"slices"
	"strconv"
	"time"

	"github.com/cespare/xxhash/v2"
	"github.com/prometheus/procfs"

	"github.com/clonecheck/clonecheck/internal/scan"
)

// Plan says what to read under the root directory of PID 1, which is the workload's too.
type Plan struct {
	// Key is mixed into every digest. Reports can be compared if they have the same.
	Key string
	// Patterns are as for filepath.Glob. One that matches a folder takes in the files beneath it.
	Patterns []string
	// Commands are for /bin/sh, or are split at spaces if there is none. They run in Dir, with Env added.
	Commands, Env []string
	Dir           string
	// WarmUps run once more in a clone, after the commands.
	WarmUps []string
	// Patience bounds each run of a command, and WarmUpPatience that of a warm-up.
	Patience, WarmUpPatience time.Duration
	// SearchMemory asks for the memory of each process of a clone, and not only of those that have read something.
	SearchMemory bool
}

// Report is one reading of a guest.
type Report struct {
	// Files has what the patterns match, and each other file that was written since the boot and has a key or a field.
	Files []File
	// Outputs has one entry for each command.
	Outputs   []scan.Output
	Processes []Process
	// WarmUps has one entry for each warm-up, in a clone. Cold has those, and the commands, that failed in the source.
	WarmUps []Attempt
	Cold    []string
	Alive   []Live
	// Deaths is empty before the boundary.
	Deaths []Death
	// KernelBootID is what a new mount of /proc shows in a clone.
	KernelBootID scan.Digest
	Network      Network
	// Unread names what holds data that cannot be read without taking it.
	Unread []string
	// Compat names the processes, living or not, that made calls in a 32-bit ABI. Those are not examined.
	Compat []string
}

// reader is the state of one reading.
type reader struct {
	Plan
	scan.Scanner
	// hostname is the source's.
	hostname string
	// budget is the number of fields that files may still add.
	budget int
	// mapped has the files that were written through a mapping, which leaves their times as they were.
	mapped map[fileID]bool
	// secrets has the end of each credential in the files that patterns match, and sought has those of the source.
	secrets, sought map[scan.Digest][]byte
	// writable has the files that are open for writing.
	writable map[fileID]bool
	changes
}

func newReader(plan Plan, times ...time.Time) *reader {
	seed := xxhash.Sum64String(plan.Key)
	keyed := func(content []byte) uint64 {
		var hash xxhash.Digest
		hash.ResetWithSeed(seed)
		_, _ = hash.Write(content) // It takes every write.
		return hash.Sum64()
	}
	return &reader{
		secrets: map[scan.Digest][]byte{},
		Plan:    plan, Scanner: scan.Scanner{Hash: keyed, Times: times}, budget: maxFields,
		mapped: map[fileID]bool{}, writable: map[fileID]bool{}, changes: changes{events: map[fileID]uint64{}, inRAM: map[uint64]bool{}},
	}
}

// Read makes a report, which is shrunk by that of the source if this is a clone. It changes the root directory and the namespaces of the calling thread, which must be locked and
// must end afterwards.
func (t *Tracer) Read(plan Plan) (report Report, err error) {
	began := t.now()
	tasks, deaths, past, err := t.living()
	if err != nil {
		return report, err
	}
	r := newReader(plan, t.started, time.Now())
	r.booting, r.disk = t.booting, t.diary.device
	if !past {
		t.hostname, _ = os.Hostname()
	}
	load, _ := os.ReadFile("/proc/loadavg")
	r.LastPID, _ = strconv.Atoi(string(bytes.TrimSpace(load[bytes.LastIndexByte(load, ' ')+1:])))
	r.hostname, r.Uptime, r.sought, report.Deaths = t.hostname, sinceBoot(), t.secrets, deaths
	// Processes come first, because a command may make them draw.
	for _, known := range tasks {
		if process, ok := r.describe(known, past); ok {
			report.Processes = append(report.Processes, process)
		}
	}
	if past {
		// The kernel draws it at the first reading, so one in the source would make it repeat.
		report.KernelBootID = r.kernelBootID()
	}
	if report.Network, err = r.readNetwork(report.Processes, past); err != nil {
		return report, err
	}
	report.Files, report.Unread = r.readPlaces(report.Processes)
	t.mu.Lock()
	report.Compat, report.Cold = slices.Sorted(maps.Keys(t.compat)), slices.Sorted(maps.Keys(t.cold))
	t.mu.Unlock()
	mounts, err := procfs.GetProcMounts(1)
	if err == nil {
		err = enterRoot()
	}
	if err == nil {
		err = r.locate(t.diary, mounts)
	}
	if err != nil {
		return report, err
	}
	files, err := r.readFiles()
	if err != nil {
		return report, err
	}
	report.Files = append(report.Files, files...)
	if past {
		t.runCommands(r, &report)
	}
	report.Alive = t.alive(began)
	report = report.Shrink(t.source)
	if !past {
		// Both sides must number the stretches alike.
		t.source, t.secrets = report, r.secrets
		t.source.Processes = slices.Clone(report.Processes)
		err = t.source.Expand(Report{})
	}
	return report, err
}
