package rig

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/clonecheck/clonecheck/guestagent/probe"
	"github.com/clonecheck/clonecheck/harness"
	"github.com/clonecheck/clonecheck/harness/adapter"
	"github.com/clonecheck/clonecheck/harness/observer"
	"github.com/clonecheck/clonecheck/internal/lazy"
	"github.com/clonecheck/clonecheck/reports"
)

// Watcher judges a target from outside. The adapter is never told of a fault, so it cannot make up the answer to
// one, and the checks here count as the host's. A case must keep only one VM alive while it watches.
type Watcher struct {
	// Control is the record of a restore in which nothing went wrong.
	Control observer.Record

	t    *harness.T
	host observer.Host
	// usual holds the lines, without their digits, that the VMM logs when nothing goes wrong.
	usual map[string]bool
}

// Observe puts the adapter under the observer. Its positive control is a restore of the snapshot whose vCPUs the
// observer sees start. The case must have destroyed its VMs.
func (s *Snapshot) Observe() *Watcher {
	w, obstacle := s.TryObserve(observer.Host{})
	if w == nil {
		s.T.Unsupportedf(reports.LacksControl, "%s", obstacle)
	}
	return w
}

// TryObserve is Observe with a host on which the snapshot restores. It returns nil and the reason if the control fails.
func (s *Snapshot) TryObserve(host observer.Host) (*Watcher, string) {
	t := s.T
	w := NewWatcher(t, host)
	control := w.Restore(s, observer.Faults{})
	var obstacle string
	if control.Failure != nil {
		obstacle = fmt.Sprint("the target does not restore under the observer: ", control.Failure)
	} else if _, err := TryAsk(control.VM, probe.Connections, None); err != nil {
		obstacle = fmt.Sprint("a clone does not answer under the observer: ", err)
	} else if len(control.Refresh().Entered) == 0 {
		obstacle = "the observer sees no VP of a clone that runs, so the VMM is not on KVM or not in its adapter's process tree"
	}
	if obstacle == "" {
		for line := range strings.Lines(control.logs()) {
			w.usual[digits().ReplaceAllString(line, "")] = true
		}
	}
	control.VM.Destroy()
	if obstacle != "" {
		// A target that does no better without the observer fails LIFE-5.
		t.RestartTarget()
		clone := s.Raw()
		Ask(clone, probe.Connections, None)
		clone.Destroy()
		return nil, obstacle
	}
	w.Control = control.Record
	return w, ""
}

// NewWatcher is Observe without the control, for a host on which no restore is expected to work.
func NewWatcher(t *harness.T, host observer.Host) *Watcher {
	w := &Watcher{t: t, usual: map[string]bool{}}
	w.On(host)
	return w
}

// On restarts the adapter and hides from it the KVM features that host names.
func (w *Watcher) On(host observer.Host) {
	w.host = host
	w.t.Observe(host)
}

// Watched is an operation that the observer has seen.
type Watched struct {
	observer.Record
	VM *VM
	// Failure is the operation's error, or else why its VM or its adapter has ended. It is nil for success.
	Failure *adapter.Error
	// Succeeded says that the operation itself returned success, whatever came after.
	Succeeded bool
	// AdapterExited says that the adapter was replaced because it had exited.
	AdapterExited bool

	watcher *Watcher
	// logged is how much the adapter had written to its standard error before, and lastWords what it wrote until it
	// exited, if it did.
	logged    int
	lastWords string
}

// Do watches an operation on a VM, which returns the target's error. Faults stay in force until the next watch, or
// until End.
func (w *Watcher) Do(faults observer.Faults, operation func() (*VM, error)) *Watched {
	t := w.t
	t.Try(t.Observer().Watch(t.Context(), faults))
	o := &Watched{watcher: w, logged: len(t.TargetLog())}
	var err error
	o.VM, err = operation()
	o.Succeeded = err == nil
	if _, reported := errors.AsType[*adapter.Error](err); reported || !o.exited(err) {
		o.Failure = Failure(t, err)
	}
	return o.Refresh()
}

// End takes the faults away.
func (w *Watcher) End() { w.t.Try(w.t.Observer().Watch(w.t.Context(), observer.Faults{})) }

// Restore watches a restore without repair, until it has failed or the vCPUs have started.
func (w *Watcher) Restore(s *Snapshot, faults observer.Faults) *Watched {
	return w.Do(faults, func() (*VM, error) {
		clone := s.Begin(RestoreRequest{SkipRepair: true})
		<-clone.Restoring.done
		return clone, clone.Restoring.err
	}).awaitStart()
}

// Clone returns a repaired clone that answers, with no fault in force.
func (w *Watcher) Clone(s *Snapshot) *VM {
	o := w.Do(observer.Faults{}, func() (*VM, error) {
		clone, _ := s.Attempt(RestoreRequest{})
		return clone, clone.Restoring.err
	})
	o.Reached()
	Ask(o.VM, probe.Work, 1)
	return o.VM
}

// Reached says whether the call that was to fail has come. An operation that failed without one ends the case, and
// blames nobody: tracing delays each call, and the cases of LIFE-5 judge the same operation without it.
func (o *Watched) Reached() bool {
	if !o.Failed && o.Failure != nil {
		o.VM.T.Unavailablef("%s failed under the observer, although no fault was injected: %v", o.VM.Name, o.Failure)
	}
	return o.Failed
}

// Resume watches the resume of a paused VM, as Restore does a restore.
func (w *Watcher) Resume(vm *VM, faults observer.Faults) *Watched {
	return w.Do(faults, func() (*VM, error) { return vm, w.t.Target.Resume(w.t.Context(), vm.Request(0)) }).awaitStart()
}

// awaitStart allows for a VMM that answers before its vCPUs' threads have made their calls.
func (o *Watched) awaitStart() *Watched {
	t := o.VM.T
	Eventually(t, t.Patience(time.Second), func() bool {
		o.Refresh()
		return o.Failure != nil || o.Failed && o.Live || len(o.Entered) >= o.VM.Guest.VPs
	})
	return o
}

// Refresh reads the record again, and whether the VM has ended since.
func (o *Watched) Refresh() *Watched {
	t := o.VM.T
	if o.AdapterExited {
		return o
	}
	status, err := t.Target.Status(t.Context(), adapter.Request{VM: o.VM.Name})
	if o.exited(err) {
		return o
	}
	if t.Try(err); status.State == adapter.Stopped {
		o.Failure = cmp.Or(o.Failure, status.Error, &adapter.Error{Message: "the VM has stopped", Cause: adapter.CauseBackend})
	}
	o.Record, err = t.Observer().Record(t.Context())
	t.Try(err)
	return o
}

// exited says whether err comes from an adapter that has exited, as one that is itself the VMM may. It then keeps
// what was seen, and starts another.
func (o *Watched) exited(err error) bool {
	t := o.watcher.t
	if err == nil || t.Context().Err() != nil || !Eventually(t, t.Patience(time.Second), func() bool {
		o.Record, err = t.Observer().Record(t.Context())
		return err != nil || o.AdapterEnded
	}) {
		return false
	}
	t.Try(err)
	o.lastWords, o.AdapterExited = o.adapterLog(), true
	o.Failure = &adapter.Error{Message: "the adapter exited", Cause: adapter.CauseBackend}
	// This kills whatever the adapter left running.
	o.watcher.On(o.watcher.host)
	o.Inside = 0
	return true
}

func (o *Watched) adapterLog() string {
	if o.AdapterExited {
		return o.lastWords
	}
	log := o.watcher.t.TargetLog()
	return string(log[min(o.logged, len(log)):])
}

// logs returns what the VMM has logged, on the adapter's standard error or in the VM's directory.
func (o *Watched) logs() string {
	text := o.adapterLog()
	entries, _ := os.ReadDir(o.VM.Dir)
	for _, entry := range entries {
		if name := entry.Name(); filepath.Ext(name) == ".log" && name != adapter.ConsoleFile {
			log, _ := os.ReadFile(filepath.Join(o.VM.Dir, name))
			text += "\n" + string(log)
		}
	}
	return text
}

var (
	digits     = lazy.Regexp(`\d+`)
	separators = strings.NewReplacer("_", "", "-", "", ".", "", " ", "")
)

// Said returns the operation's error, and the lines that the VMM does not log when all goes well.
func (o *Watched) Said() string {
	var said []string
	logs := o.logs()
	if o.Failure != nil {
		message := o.Failure.Message
		// An adapter's quotation of the log has the usual lines too.
		if strings.TrimSpace(logs) != "" {
			message, _, _ = strings.Cut(message, "; it said: ")
		}
		said = append(said, message, o.Failure.Undo)
	}
	for line := range strings.Lines(logs) {
		if !o.watcher.usual[digits().ReplaceAllString(line, "")] {
			said = append(said, line)
		}
	}
	return strings.Join(strings.Fields(strings.Join(said, " ")), " ")
}

// Names says whether the VMM said one of the words.
func (o *Watched) Names(words ...string) bool { return names(o.Said(), words) }

// names allows for the ways in which VMMs spell a name, as in sse4_1, SSE4.1 and "SSE 4.1". A name that spans a space must start
// a word, or "of machine" would name fma.
func names(said string, words []string) bool {
	plain := func(text string) string { return separators.Replace(strings.ToLower(text)) }
	fields := strings.Fields(said)
	for i := range fields {
		fields[i] = plain(fields[i])
	}
	return slices.ContainsFunc(words, func(word string) bool {
		word = plain(word)
		for i, field := range fields {
			phrase := strings.Join(fields[i:min(i+len(word), len(fields))], "")
			if strings.Contains(field, word) || strings.HasPrefix(strings.TrimLeft(phrase, `"'([{`), word) {
				return true
			}
		}
		return false
	})
}

// Ended says whether the VMM itself gave the operation up. One that only ran out of time did not.
func (o *Watched) Ended() bool { return GaveUp(o.Failure) }

// Outcome describes how the operation went, for a check's observed value.
func (o *Watched) Outcome() string {
	started := "no VP ran"
	if len(o.Entered) > 0 {
		started = fmt.Sprintf("VPs %v ran", slices.Sorted(slices.Values(o.Entered)))
	}
	return fmt.Sprintf("%s, and the result is %s", started, harness.Clip(Describe(o.Failure), 400))
}

// CheckRefused checks that the VMM reported a failure or exited, and that no vCPU ran, and returns whether both held.
// That the VMM names the cause, by one of the words if there are any, is a check of its own.
func (o *Watched) CheckRefused(what string, words ...string) (refused bool) {
	t := o.VM.T
	refused = t.FromHost().Check(what+": the VMM refuses", o.Ended() && len(o.Entered) == 0, "a failure, and no VP runs", o.Outcome())
	if !refused || len(words) == 0 {
		return refused
	}
	t.Risking(Wording).FromHost().Check(what+": the VMM names the cause", o.Names(words...), fmt.Sprintf("one of %q", words), harness.Clip(o.Said(), 600))
	return true
}
