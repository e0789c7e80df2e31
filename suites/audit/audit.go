// Package audit is `clonecheck audit`: what repeats in clones of the user's own guest.
package audit

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"path"
	"path/filepath"
	"strings"
	"time"

	"github.com/clonecheck/clonecheck/guestagent/probe"
	"github.com/clonecheck/clonecheck/guestagent/probe/auditprobe"
	"github.com/clonecheck/clonecheck/harness"
	"github.com/clonecheck/clonecheck/harness/adapter"
	"github.com/clonecheck/clonecheck/reports"
	"github.com/clonecheck/clonecheck/reports/auditreport"
	"github.com/clonecheck/clonecheck/suites/rig"
)

// HookQuery is how long Run may outlast its time, to ask the guest which hook is running.
const HookQuery = 3 * time.Second

// Half asks for one of an audit's two boots.
type Half struct {
	Plan
	// Key is that of the digests, and the same in both.
	Key string
	// Repair says whether the clones are repaired.
	Repair bool
}

type auditor struct {
	Half
	session *harness.Session
	request auditprobe.Plan
	answer  Readings
	// cause is why a step broke, in words of our own. Hook is the one that was running when time ran out.
	cause, hook string
}

// Run boots the user's guest, and reads it and two clones of it. Plan.Judge takes the readings.
func Run(ctx context.Context, session *harness.Session, half Half, progress func(string)) (Readings, error) {
	ctx, cancel := half.Bound(ctx, 0)
	defer cancel()
	a := &auditor{Half: half, session: session, answer: Readings{Answer: Answer{Logs: map[string][]byte{}}}}
	a.request = auditprobe.Plan{Key: half.Key, Dir: half.Dir, Env: half.Env, WarmUps: half.WarmUps}
	for _, s := range half.subjects() {
		a.request.Patterns = append(a.request.Patterns, s.pattern)
	}
	a.clone(ctx, half.Repair, progress)
	return a.answer, nil
}

func (a *auditor) clone(ctx context.Context, repair bool, progress func(string)) {
	folder, how := "no-repair", "without repair"
	if repair {
		folder, how = "repaired", "with repair"
	}
	step := func(name, doing string, work func(*harness.T)) bool {
		progress(strings.ToUpper(doing[:1]) + doing[1:] + ".")
		return a.step(ctx, path.Join(folder, name), doing, work)
	}

	var snapshot *rig.Snapshot
	dir := filepath.Join(a.session.Dir, "audit-"+folder)
	defer os.RemoveAll(dir)
	ok := step("source", "booting the guest, to clone it "+how, func(t *harness.T) {
		source := a.start(t)
		a.warmUp(source)
		a.answer.Source = a.read(source, a.request)
		snapshot = a.capture(source, dir, repair)
	})
	for i := range a.answer.Clones {
		ok = ok && step(fmt.Sprint("clone-", i+1), fmt.Sprintf("reading clone %d %s", i+1, how), func(t *harness.T) {
			clone := snapshot.For(t).Begin(adapter.RestoreRequest{Request: adapter.Request{TimeoutMS: a.timeout(t).Milliseconds()}})
			a.withHooks(clone, clone.AwaitReady)
			rig.Sleep(t, a.Settle)
			// Signals from hooks are handled now, and what they ended starts again.
			a.awaitIdle(clone, 10*time.Second)
			request := a.request
			request.Commands, request.SearchMemory = a.Commands, repair
			a.answer.Clones[i] = a.read(clone, request)
		})
	}
}

// step runs work, keeps its logs in folder, and makes a failure the audit's result.
func (a *auditor) step(ctx context.Context, folder, doing string, work func(*harness.T)) bool {
	done, logs := a.session.Do(ctx, []adapter.Capability{adapter.Repair}, func(t *harness.T) {
		defer func() {
			if t.Context().Err() != nil {
				a.cause = "the step ran out of time"
			}
		}()
		work(t)
	})
	for log, content := range logs {
		a.answer.Logs[path.Join(folder, path.Base(log))] = content
	}
	result := &a.answer.Result
	console := a.answer.Logs[path.Join(folder, adapter.ConsoleFile)]
	switch done.Outcome {
	case reports.Pass:
		if !diskFault().Match(console) {
			return true
		}
	case reports.Unsupported, reports.Unavailable:
		result.Outcome, result.Error = auditreport.Unavailable, done.Reason
		return false
	}
	if ctx.Err() != nil {
		a.cause = context.Cause(ctx).Error()
	}
	if a.hook != "" {
		a.cause += fmt.Sprintf(", and the hook %.300s was still running", a.hook)
	}
	a.answer.Logs[path.Join(folder, "error.log")] = []byte(done.Reason + "\n")
	result.Outcome = auditreport.Broken
	cause, said := failure{doing: doing, cause: a.cause, reason: done.Reason, console: string(console), ownInit: a.OwnInit}.explain()
	result.Error, result.Said = cause, append(result.Said, said...)
	return false
}

// failf ends a step, with a cause that must hold nothing which the guest wrote.
func (a *auditor) failf(t *harness.T, format string, args ...any) {
	a.cause = fmt.Sprintf(format, args...)
	t.Brokenf("%s", a.cause)
}

// withHooks runs an operation that runs hooks. If time runs out meanwhile, it asks the guest which one is running.
func (a *auditor) withHooks(vm *rig.VM, operation func()) {
	defer func() {
		if vm.T.Context().Err() == nil {
			return
		}
		ctx, cancel := context.WithTimeout(context.WithoutCancel(vm.T.Context()), HookQuery)
		defer cancel()
		vm.Disconnect()
		if client, err := vm.NewProbe(ctx); err == nil {
			defer client.Close()
			a.hook, _ = probe.RunningHook.Call(ctx, client, rig.None) // A guest that is silent names none.
		}
	}()
	operation()
}

func (a *auditor) hookTimeout(t *harness.T) time.Duration {
	return cmp.Or(a.HookTimeout, t.Patience(45*time.Second))
}

// timeout bounds a boot, a snapshot, a restore or a reading, each of which may go through all of the guest's memory.
func (a *auditor) timeout(t *harness.T) time.Duration {
	const mebibytesPerSecond = 30
	return t.Patience(time.Duration(30+t.Guest.MemoryMiB/mebibytesPerSecond)*time.Second) + a.hookTimeout(t)
}

func (a *auditor) start(t *harness.T) *rig.VM {
	cmdline := fmt.Sprintf("%s clonecheck.hook-timeout=%dms", probe.AuditParameter, a.hookTimeout(t).Milliseconds())
	if len(a.Restart) > 0 {
		cmdline += " clonecheck.restart=" + strings.Join(a.Restart, ",")
	}
	if a.OwnInit {
		// The root is mounted, and the other disks in the image's fstab are not there to wait for,
		// and a login prompt would take the console from the agent.
		cmdline += " fstab=no systemd.getty_auto=no"
	}
	devices := nicOf(t)
	if t.Guest.RootDisk != "" {
		devices = append(devices, adapter.ReadOnlyDisk, adapter.Disk)
	}
	source := rig.Boot(t, rig.Guest{VPs: 1, Devices: devices, Cmdline: cmdline, BootTimeout: a.timeout(t)})
	stopped := func() bool { return source.Status().State == adapter.Stopped }
	if !rig.Eventually(t, t.Patience(time.Minute), func() bool { return strings.Contains(source.Console(), a.Until) || stopped() }) {
		a.failf(t, "the workload never wrote the text of --until; its output is a pipe, so it may have to flush")
	}
	if a.Until == "" {
		a.awaitIdle(source, 45*time.Second)
	}
	if rig.Eventually(t, a.Delay, stopped) {
		a.failf(t, "the guest stopped before its snapshot")
	}
	return source
}

func (a *auditor) awaitIdle(vm *rig.VM, onHardware time.Duration) {
	patience := vm.T.Patience(onHardware)
	a.answer.Restless = !ask(vm, patience+vm.T.Patience(15*time.Second), probe.AwaitIdle, patience) || a.answer.Restless
}

// capture marks the boundary while the workload is held, where there is a repair.
func (a *auditor) capture(source *rig.VM, dir string, repair bool) *rig.Snapshot {
	t := source.T
	if repair {
		a.withHooks(source, func() {
			if failure := rig.Failure(t, t.Target.Prepare(t.Context(), source.Request(a.timeout(t)))); failure != nil {
				t.Brokenf("preparing the guest for its snapshot failed: %v", failure)
			}
		})
	}
	ask(source, a.timeout(t), probe.MarkBoundary, rig.None)
	return source.Snapshot(rig.Capture{Unprepared: !repair, Last: true, Before: &rig.Before{}, Path: dir, Timeout: a.timeout(t)})
}

func (a *auditor) read(vm *rig.VM, request auditprobe.Plan) (read reading) {
	t := vm.T
	request.Patience, request.WarmUpPatience = t.Patience(checkRun), t.Patience(warmUpRun)
	packed, err := probe.Pack(request)
	t.Try(err)
	ask(vm, a.timeout(t)+time.Duration(3*len(request.Commands))*request.Patience+time.Duration(len(a.WarmUps))*t.Patience(warmUpRun), probe.Audit, packed)
	for part := []byte{0}; len(part) > 0; read.Packed = append(read.Packed, part...) {
		part = ask(vm, a.timeout(t), probe.TakeAudit, rig.None)
	}
	if vm.Link != nil {
		read.DHCPClient = vm.Link.Peer.Lease().Client
	}
	return read
}

// ask gives up once the guest has stopped, as it does when its workload exits.
func ask[Argument, Result any](vm *rig.VM, patience time.Duration, op probe.Op[Argument, Result], argument Argument) Result {
	result, err := rig.TryAskRunning(vm, patience, op, argument)
	if err != nil {
		vm.T.Brokenf("reading %s: %v; its console ends with %q", vm.Name, err, lastWords(vm.Console()))
	}
	return result
}
