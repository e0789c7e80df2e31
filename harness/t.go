package harness

import (
	"context"
	"fmt"
	"path/filepath"
	"runtime"
	"sync/atomic"
	"time"
	"unicode/utf8"

	"github.com/clonecheck/clonecheck/harness/adapter"
	"github.com/clonecheck/clonecheck/harness/platform"
	"github.com/clonecheck/clonecheck/reports"
)

// T is one run of a case. Its methods are for the case's own goroutine.
type T struct {
	Checker
	// Target ends an operation whose request has no deadline once it has hung; see CauseHang.
	Target      adapter.Target
	Description adapter.Description
	Guest       Guest
	Platform    platform.Platform
	// TargetPID is the adapter's process, and TargetTempDir its TMPDIR, which is empty for an adapter that
	// the harness did not start.
	TargetPID     int
	TargetTempDir string
	// TargetStartup is the time from the start of that process to its description.
	TargetStartup time.Duration

	ctx      context.Context
	session  *Session
	target   *targetProcess
	dir      string
	dirs     map[string]int
	cleanups []func()
	load     *loadWatch
	builds   *buildRun
	result   reports.Case
	// command says that this is the work of Session.Do.
	command bool
	// prefix tells the VMs of a second host from those of the first.
	prefix string
	// fills is Case.Fills.
	fills bool
	// examined names the VM for the next failed check.
	examined atomic.Pointer[string]
	// ownChecks counts the checks that were made before the clean-ups.
	ownChecks int
	// ended is set by whatever cut the case short.
	ended *ending
	// returned says that the case ran to its end.
	returned bool
}

// Context ends when the case's time is up.
func (t *T) Context() context.Context { return t.ctx }

// Notef records a measurement or a caveat.
func (t *T) Notef(format string, args ...any) {
	t.result.Evidence.Notes = append(t.result.Evidence.Notes, clip(fmt.Sprintf(format, args...)))
}

// Examine names the VM that the next checks are about, so that a failure keeps its logs. It returns the one before.
func (t *T) Examine(vm string) (previous string) {
	if before := t.examined.Swap(&vm); before != nil {
		return *before
	}
	return ""
}

// Evidence is for adding a timeline or clock readings.
func (t *T) Evidence() *reports.Evidence { return &t.result.Evidence }

// Brokenf ends the case because the harness, the adapter or the host is at fault.
func (t *T) Brokenf(format string, args ...any) { t.end(reports.Error, "", format, args...) }

// Unsupportedf ends the case because the VMM lacks a feature, or its adapter a test control.
func (t *T) Unsupportedf(lacks reports.Lack, format string, args ...any) {
	t.end(reports.Unsupported, lacks, format, args...)
}

// NotApplicablef ends the case because the tested configuration does not have the device or the mode that it is about.
func (t *T) NotApplicablef(format string, args ...any) {
	t.end(reports.NotApplicable, "", format, args...)
}

// Unavailablef ends the case because this host cannot run it. It is never for a failure.
func (t *T) Unavailablef(format string, args ...any) {
	t.end(reports.Unavailable, reports.LacksHost, format, args...)
}

func (t *T) end(outcome reports.Outcome, lacks reports.Lack, format string, args ...any) {
	if t.ended == nil {
		t.ended = &ending{outcome, lacks, clip(fmt.Sprintf(format, args...))}
	}
	runtime.Goexit()
}

// Try ends the case as broken if the harness's own work failed.
func (t *T) Try(err error) {
	if err != nil {
		t.Brokenf("%v", err)
	}
}

// RestartTarget replaces the adapter by a new process. The case must have destroyed its VMs.
func (t *T) RestartTarget() {
	t.session.StopTarget()
	_, err := t.session.Describe(t.ctx)
	t.Try(err)
	t.useTarget()
}

func (t *T) useTarget() {
	t.target = t.session.target
	t.Target = timeoutTarget{t.target.client, t.Platform, t.load.meter, t.session.Mode, t.builds}
	t.TargetPID, t.TargetTempDir, t.TargetStartup = t.target.pid, t.target.tempDir, t.target.startup
}

// TargetLog returns what the adapter has written to its standard error.
func (t *T) TargetLog() []byte { return t.target.stderr.Bytes() }

// Cleanup runs at the end of the case, the last one first.
func (t *T) Cleanup(cleanup func()) { t.cleanups = append(t.cleanups, cleanup) }

// NewPath returns an unused path, "KIND-N", that is removed after the case. If it becomes a VM's directory,
// its logs are kept as evidence.
func (t *T) NewPath(kind string) string {
	kind = t.prefix + kind
	t.dirs[kind]++
	return filepath.Join(t.dir, fmt.Sprintf("%s-%d", kind, t.dirs[kind]))
}

// Clip formats a value and cuts it after limit characters, with a mark.
func Clip(value any, limit int) string {
	text := fmt.Sprint(value)
	if utf8.RuneCountInString(text) <= limit {
		return text
	}
	return fmt.Sprintf("%.*s…", limit, text)
}

func clip(text string) string { return Clip(text, 3000) }
