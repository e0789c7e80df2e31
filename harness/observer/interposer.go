package observer

import (
	"errors"
	"fmt"
	"maps"
	"path/filepath"
	"slices"
	"sync"

	"golang.org/x/sys/unix"
)

// ErrInjected is the error of a failed call. KVM never returns it, so a VMM can take it for no known limit, and a message
// that has it can only come from the call.
const ErrInjected = unix.EUCLEAN

// mostCalls limits Record.Calls.
const mostCalls = 2000

// interposer stands between the VMM and KVM. The tracer's goroutine calls decide, and the server's the rest.
type interposer struct {
	host Host

	mu        sync.Mutex
	archState //nolint:unused // Only arm64 has any.
	watch     *watch
	// vps caches the VP of each thread's descriptor, until KVM next makes one.
	vps map[descriptor]int
	// created counts each VM's VPs, by its descriptor. QEMU on arm64 makes scratch VMs between its own and that one's VPs.
	created map[int]int
	ended   bool
	// adapter is the first process. adapterIsVMM says that it has called KVM itself.
	adapter      int
	adapterIsVMM bool
	// missed is the first call that could not be looked into.
	missed error
}

type descriptor struct {
	thread
	fd int
}

// watch is one record, with its faults.
type watch struct {
	Faults
	Record
	counts map[Call]int
	// lost holds the parts of the failed call's work that no later call has done.
	lost map[string]bool
	// wrongTSC is the value that KVM was last given for SkewVP.
	wrongTSC uint64
	clockWatch
	// tscLoaded lists the VPs whose TSC was written as an MSR.
	tscLoaded []int

	stepCounts map[Step]int
	// transferred counts the bytes of the steps that Faults.File aims at, and cut says that the latest was made short.
	transferred int64
	cut         bool
}

func (k *interposer) begin(faults Faults) {
	k.mu.Lock()
	defer k.mu.Unlock()
	// The kernel names a descriptor's file without links.
	if dir, err := filepath.EvalSymlinks(faults.Dir); err == nil && faults.Dir != "" {
		faults.Dir = dir
	}
	k.watch = &watch{Faults: faults, counts: map[Call]int{}, stepCounts: map[Step]int{}}
}

func (k *interposer) adapterEnded() {
	k.mu.Lock()
	defer k.mu.Unlock()
	k.ended = true
}

// seen shares those of the record's slices that only ever grow.
func (k *interposer) seen() (Record, error) {
	k.mu.Lock()
	defer k.mu.Unlock()
	record := k.watch.Record
	record.AdapterEnded, record.Calls, record.Steps = k.ended, slices.Clone(record.Calls), slices.Clone(record.Steps)
	return record, k.missed
}

// pending is a call that is being decided.
type pending struct {
	ioctl
	Call
	kvm *interposer
	// afters run in order, under the lock, once KVM has answered. They may change the result.
	afters []func(result *int64)
}

// ok notes an error, unless it comes from a VMM that is being killed.
func (p *pending) ok(err error) bool {
	if err != nil && p.kvm.missed == nil && !p.killed() {
		p.kvm.missed = fmt.Errorf("the observer could not look into %s: %w", p.Name, err)
	}
	return err == nil
}

func (p *pending) then(after func(result *int64)) { p.afters = append(p.afters, after) }

func (p *pending) onSuccess(after func()) {
	p.then(func(result *int64) {
		if *result >= 0 {
			after()
		}
	})
}

// replace changes a value in the VMM's memory for as long as the call lasts.
func (p *pending) replace(address uint64, was, with any) {
	if p.ok(p.write(address, with)) {
		p.then(func(*int64) { p.ok(p.write(address, was)) })
	}
}

func (k *interposer) decide(call ioctl) verdict {
	k.mu.Lock()
	defer k.mu.Unlock()
	p := &pending{ioctl: call, Call: Call{Request: call.request}, kvm: k}
	if call.compat {
		// The record's reader gets this error, so no verdict rests on a VMM whose calls were misread.
		p.ok(errors.New("it was made in a 32-bit ABI, and the observer reads only native calls"))
		return verdict{}
	}
	k.adapterIsVMM = k.adapterIsVMM || k.host.Files && p.Effect == "" && p.belongsTo(k.adapter)
	p.VP = k.vpOf(p)
	p.classify()
	if errno := k.watch.see(p); errno != 0 {
		return verdict{fail: errno}
	}
	if errno := k.limitVPs(p); errno != 0 {
		return verdict{fail: errno}
	}
	k.host.hide(p)
	if len(p.afters) == 0 {
		return verdict{}
	}
	return verdict{after: func(result int64) int64 {
		k.mu.Lock()
		defer k.mu.Unlock()
		for _, after := range p.afters {
			after(&result)
		}
		return result
	}}
}

func (k *interposer) vpOf(p *pending) int {
	if p.Name == "KVM_CREATE_VM" || p.Name == "KVM_CREATE_VCPU" {
		p.then(func(*int64) { k.vps = nil })
	}
	key := descriptor{p.thread, p.fd}
	if vp, cached := k.vps[key]; cached && (p.Effect == Runs || p.Effect == Interrupts) {
		return vp
	}
	vp, err := p.vpOf(p.fd)
	p.ok(err)
	if k.vps == nil {
		k.vps = map[descriptor]int{}
	}
	k.vps[key] = vp
	return vp
}

// see records a call and applies the faults. It returns the error with which the call is to fail, or zero.
func (w *watch) see(p *pending) unix.Errno {
	if w.readOffset(p) {
		return 0
	}
	p.Late = slices.Contains(w.Entered, p.VP) || p.VP == NoVP && len(w.Entered) > 0
	enters := p.Effect == Runs && p.VP != NoVP
	if enters && !p.Late {
		atOnce, err := p.exitsAtOnce(p.fd)
		enters = p.ok(err) && !atOnce
	}
	if p.Effect != Interrupts && (p.Effect != Runs || !p.Late) {
		kind := Call{Request: p.Request, VP: p.VP}
		w.counts[kind]++
		if p.Nth = w.counts[kind]; p.Part != "" && p.Nth > 2 {
			w.Calls = slices.DeleteFunc(w.Calls, func(c Call) bool { return c.Request == p.Request && c.VP == p.VP && c.Nth > 1 })
		}
		if len(w.Calls) < mostCalls {
			w.Calls = append(w.Calls, p.Call)
		}
	}
	w.noteClockSet(p)
	if w.fails(p, enters) {
		return ErrInjected
	}
	if enters {
		w.enter(p)
	}
	w.noteRepeat(p)
	w.watchClocks(p)
	w.expireTimer(p)
	w.keepOut(p)
	return 0
}

func (w *watch) fails(p *pending, enters bool) bool {
	if w.Failed || w.Fail == nil {
		return w.Failed && w.KeepFailing
	}
	if p.Name == w.Fail.Name && p.Part == w.Fail.Part && p.VP == w.Fail.VP && p.Nth == w.Fail.Nth {
		w.Failed, w.Live, w.lost = true, enters || p.Late, p.work()
		w.Adjusts = p.Subject == "tsc" && slices.Contains(w.tscLoaded, p.VP)
	}
	return w.Failed
}

func (w *watch) enter(p *pending) {
	if w.Entries++; !p.Late {
		w.Entered = append(w.Entered, p.VP)
	}
	// Seeing each return doubles the cost of an exit.
	if w.Fail != nil {
		w.Inside++
		p.then(func(*int64) { w.Inside-- })
	}
}

// noteRepeat lets a VMM try a failed call again, or another that does the same.
func (w *watch) noteRepeat(p *pending) {
	if len(w.lost) == 0 || p.VP != w.Fail.VP || p.Effect != w.Fail.Effect {
		return
	}
	work := p.work()
	done := func() {
		maps.DeleteFunc(w.lost, func(part string, _ bool) bool { return work[part] })
		w.Repeated = len(w.lost) == 0
	}
	if p.Effect == Runs {
		done()
		return
	}
	p.onSuccess(done)
}
