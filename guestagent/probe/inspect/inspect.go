// Package inspect reads a user's guest from inside, for an audit: its files, its processes and the output of
// commands. Content leaves the guest only as digests, under a key that no report holds.
package inspect

import (
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"os"
	"time"

	"golang.org/x/sys/unix"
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
	// Patience bounds each run of a command.
	Patience time.Duration
	// SearchMemory asks whether each process still has what it drew.
	SearchMemory bool
}

// Report is one reading of a guest.
type Report struct {
	// Files has what the patterns match, and each other file that was written since the boot and has a key or a field.
	Files []File
	// Outputs has one entry for each command.
	Outputs   []Output
	Processes []Process
	// Cut names the files of which only the start was searched for fields.
	Cut []string
}

// Digest stands for some content. Zero stands for none.
type Digest uint64

// reader is the state of one reading.
type reader struct {
	Plan
	// times are the moments near which a number is a time stamp.
	times []time.Time
}

func (r *reader) digest(content []byte) Digest {
	sum := sha256.Sum256(append([]byte(r.Key), content...))
	return Digest(binary.LittleEndian.Uint64(sum[:]) | 1)
}

// Read makes a report. It changes the root directory of the calling thread, which must be locked and must end afterwards.
func (t *Tracer) Read(plan Plan) (report Report, err error) {
	r := &reader{Plan: plan, times: []time.Time{t.started, time.Now()}}
	// Processes come first, because a command may make them draw.
	if report.Processes, err = t.processes(r); err != nil {
		return report, err
	}
	if err := unix.Unshare(unix.CLONE_FS); err != nil {
		return report, os.NewSyscallError("unshare", err)
	}
	if err := errors.Join(unix.Chroot("/proc/1/root"), unix.Chdir("/")); err != nil {
		return report, os.NewSyscallError("chroot", err)
	}
	if report.Files, report.Cut, err = r.readFiles("/", t.unpacked); err != nil {
		return report, err
	}
	for _, command := range plan.Commands {
		report.Outputs = append(report.Outputs, r.sampleCommand(command))
	}
	return report, nil
}
