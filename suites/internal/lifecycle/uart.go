package lifecycle

import (
	"cmp"
	"fmt"
	"io"
	"net"
	"strings"
	"time"

	"github.com/clonecheck/clonecheck/guestagent/probe"
	"github.com/clonecheck/clonecheck/harness"
	"github.com/clonecheck/clonecheck/harness/adapter"
	"github.com/clonecheck/clonecheck/reports"
	"github.com/clonecheck/clonecheck/suites/internal/guestlog"
	"github.com/clonecheck/clonecheck/suites/internal/inject"
	"github.com/clonecheck/clonecheck/suites/rig"
)

// burstBytes is at least the length of a burst of the console counter.
const burstBytes = probe.BurstRecords * len("{00000:00000000}")

var outputStops = harness.Major("The serial port's output stops for good, and programs that write to it block.")

// inBurst says whether the console's driver holds more of a burst than two FIFOs take. It has then enabled the
// interrupt of an empty transmitter (THRE), and cannot finish without it.
func inBurst(console string) bool {
	number := -1
	if start := strings.LastIndex(console, "}{"); start >= 0 && !strings.HasSuffix(console, "}") {
		// The last record may be cut anywhere, so its number comes from the one before.
		records, _ := guestlog.ParseCounter(console[max(strings.LastIndex(console[:start], "{"), 0):])
		if len(records) > 0 {
			number = records[0].Number + 1
		}
	}
	return number >= 0 && number%probe.BurstRecords < probe.BurstRecords-4
}

// outputGoesOn waits for the console counter to write more than its driver can have held.
func outputGoesOn(vm *rig.VM) bool {
	written := len(vm.Console())
	return rig.Eventually(vm.T, stepTimeout(vm.T), func() bool { return len(vm.Console()) > written+burstBytes })
}

// pauseWhere pauses the guest again and again, until its console's text meets a condition. It leaves the guest paused.
func pauseWhere(vm *rig.VM, holds func(console string) bool) (hit bool) {
	for pauses := 1; ; pauses++ {
		written := len(vm.Console())
		if !rig.Eventually(vm.T, stepTimeout(vm.T), func() bool { return len(vm.Console()) > written }) {
			vm.Silentf("the output of %s does not go on", vm.Name)
		}
		if vm.Pause(); holds(vm.Console()) {
			// The VMM may still be writing to its file.
			rig.Sleep(vm.T, vm.T.Patience(10*time.Millisecond))
		}
		if hit = holds(vm.Console()); hit || pauses == 100 {
			return hit
		}
		vm.Resume()
	}
}

// busyUART crosses each boundary while the console's driver waits for its transmitter's interrupt.
func busyUART(t *harness.T) {
	template, _ := pairTemplate(t)
	vm := template.Source(rig.RestoreRequest{})
	before := vm.Before()
	guestlog.StartCounter(vm, probe.CountInBursts, before)
	vm.Stake(rig.Liveness, rig.Death)
	for _, boundary := range boundariesOf(t) {
		if !pauseWhere(vm, inBurst) {
			t.Unprovenf("that a busy UART works after %s: no pause fell inside a burst of output", boundary.name)
		}
		vm = boundary.cross(vm, &before)
		observed := "it goes on"
		goesOn := outputGoesOn(vm)
		if !goesOn {
			vm.Look() // A silent guest ends the case here.
			console := vm.Console()
			observed = fmt.Sprintf("it stops after %q, although the guest runs: the UART no longer says that its transmitter is empty", console[max(0, len(console)-30):])
		}
		t.Must(t.Risking(outputStops).Check(boundary.name+": the output of a busy UART", goesOn, "it goes on", observed))
	}
}

// keyboard is the host's end of a clone's console input.
type keyboard struct {
	t      *harness.T
	accept func() (net.Conn, error)
	conn   net.Conn
}

// newKeyboard also returns the request of the clone that is to get its input.
func newKeyboard(t *harness.T) (*keyboard, rig.RestoreRequest) {
	path := t.NewPath("keyboard")
	return &keyboard{t: t, accept: acceptOne(t, path)}, inject.Controlled(adapter.Controls{ConsoleSource: path})
}

func (k *keyboard) enter(text string) {
	var err error
	if k.conn == nil {
		k.conn, err = k.accept()
	}
	if err == nil {
		_, err = io.WriteString(k.conn, text)
	}
	if err != nil {
		k.t.Brokenf("the adapter claims %q, but does not read the console's source: %v", adapter.ConsoleInput, err)
	}
}

// consoleInput types on the console after each kind of boundary, and during a pause.
func consoleInput(t *harness.T) {
	template, _ := pairTemplate(t)
	keys, request := newKeyboard(t)
	vm := template.Restore(request)
	before, typed := vm.Before(), ""
	rig.Ask(vm, probe.ConsoleInput, rig.None)
	enter := func(text string) {
		keys.enter(text)
		typed += text
	}
	check := func(what string) {
		enter("[" + what + "]")
		var received string
		rig.Eventually(t, stepTimeout(t), func() bool {
			received = rig.Ask(vm, probe.ConsoleInput, rig.None)
			return len(received) >= len(typed)
		})
		t.Must(harness.Equal(t.Risking(harness.Major("What is typed on the console does not reach the guest intact.")), what+": the console's input", typed, received))
	}
	t.About(rig.Liveness)
	check("a restore")
	vm.Pause()
	enter("[paused]")
	vm.Resume()
	check("a pause")
	if !rig.CapturesClones(t) {
		return
	}
	survives := t.Description.Has(adapter.SourceSurvives)
	snapshot := vm.Snapshot(rig.Capture{Unprepared: true, Last: !survives, Before: &before})
	beforeSnapshot := typed
	if survives {
		check("a snapshot")
		vm.Destroy()
	}
	t.About(rig.SecondGeneration)
	keys, request = newKeyboard(t)
	vm, typed = snapshot.Restore(request), beforeSnapshot
	check("a restore of a clone's snapshot")
}

// unreadInput crosses each boundary with input in the UART's FIFO. It comes from the host if the adapter can type, and
// else from the UART's own loopback.
func unreadInput(t *harness.T) {
	const text = "held"
	template, _ := pairTemplate(t)
	var vm *rig.VM
	fill := func() { rig.Ask(vm, probe.LoopInput, text) }
	if t.Description.Has(adapter.ConsoleInput) && t.Description.Has(adapter.CapturesClones) {
		keys, request := newKeyboard(t)
		vm, fill = template.Restore(request), func() { keys.enter(text) }
	} else {
		vm = template.Source(rig.RestoreRequest{})
	}
	before := vm.Before()
	rig.Ask(vm, probe.MaskConsole, rig.None)
	waits := func() bool {
		fill()
		return rig.Eventually(t, stepTimeout(t), func() bool { return rig.Ask(vm, probe.InputWaits, rig.None) })
	}
	// Each answer takes longer than the rest of the text needs to follow its first byte.
	if !waits() || string(rig.Ask(vm, probe.TakeWaitingInput, rig.None)) != text {
		t.Unsupportedf(reports.LacksFeature, "the console's UART does not hold %d bytes of input before any boundary", len(text))
	}
	vm.Stake("LIFE-4", rig.Death)
	t.Weigh(harness.Minor("A few bytes of serial input are lost."))
	for _, boundary := range boundariesOf(t) {
		t.Must(harness.Equal(t, "before "+boundary.name+": input waits in the UART", true, waits()))
		vm.Pause()
		vm = boundary.cross(vm, &before)
		input := string(rig.Ask(vm, probe.TakeWaitingInput, rig.None))
		harness.Equal(t, boundary.name+": the input that waited in the UART", text, cmp.Or(input, "none"))
	}
}
