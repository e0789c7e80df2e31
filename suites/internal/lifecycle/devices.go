package lifecycle

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/clonecheck/clonecheck/guestagent/probe"
	"github.com/clonecheck/clonecheck/harness"
	"github.com/clonecheck/clonecheck/suites/internal/guestlog"
	"github.com/clonecheck/clonecheck/suites/rig"
)

// firstBreak describes where the console counter's text stops counting up from zero, or returns "none".
func firstBreak(text string) string {
	records, rest := guestlog.ParseCounter(text)
	for i, record := range records {
		if record.Number != i {
			return fmt.Sprintf("record %d in place of %d", record.Number, i)
		}
	}
	if rest != "" || len(records) == 0 {
		return fmt.Sprintf("%.30q after %d records", rest, len(records))
	}
	return "none"
}

// awaitOutput waits for the console counter to write more.
func awaitOutput(vm *rig.VM) {
	written := len(vm.Console())
	if !rig.Eventually(vm.T, stepTimeout(vm.T), func() bool { return len(vm.Console()) > written }) {
		vm.Silentf("the output of %s does not go on", vm.Name)
	}
}

// pauseInTransfer pauses the guest again and again, until its console ends in the middle of a record. It leaves
// the guest paused, and returns the number of pauses and whether the last one hit.
func pauseInTransfer(vm *rig.VM) (pauses int, hit bool) {
	const most = 200
	for pauses = 1; ; pauses++ {
		awaitOutput(vm)
		vm.Pause()
		if hit = !strings.HasSuffix(vm.Console(), "}"); hit || pauses == most {
			return pauses, hit
		}
		vm.Resume()
	}
}

func accessOnce(t *harness.T) {
	const restores, hitsEach = 3, 3
	template, _ := pairTemplate(t)
	vm := template.Source(rig.RestoreRequest{})
	before := vm.Before()
	guestlog.StartCounter(vm, probe.CountGeneration, before)
	var text string
	boundaries, hits := 0, 0
	for range restores {
		// The last of these boundaries is the snapshot's.
		for i := range hitsEach {
			if i > 0 {
				vm.Resume()
			}
			pauses, hit := pauseInTransfer(vm)
			if boundaries += pauses; !hit {
				t.Unprovenf("that an access in flight completes once: %d pauses in a row fell between two transfers", pauses)
				break
			}
			hits++
		}
		snapshot := vm.Snapshot(rig.Capture{Unprepared: true, Last: true, Before: &before})
		text += vm.Console()
		if vm = snapshot.Raw(); !rig.CapturesClones(t) {
			break
		}
	}
	awaitOutput(vm)
	rig.Ask(vm, probe.StopConsoleCounter, rig.None)
	// The VMM may still be writing the last record to its file.
	var whole string
	rig.Eventually(t, t.Patience(time.Second), func() bool {
		whole = text + vm.Console()
		return strings.HasSuffix(whole, "}")
	})
	whole = whole[max(strings.Index(whole, "{0:"), 0):]
	what := fmt.Sprintf("breaks in %d bytes across %d boundaries, %d of them inside a transfer", len(whole), boundaries, hits)
	harness.Equal(t.Concerning("breaks in the console's output"), what, "none", firstBreak(whole))
}

// inputOnce sends numbers before, during and after each pause. A restore ends the input's connection, so only a
// pause can show whether input arrives once.
func inputOnce(t *harness.T) {
	const pauses, each = 4, 8
	template, _ := pairTemplate(t)
	vm := template.Clone()
	ctx, cancel := t.WithTimeout(stepTimeout(t))
	defer cancel()
	client, err := vm.NewProbe(ctx)
	if err != nil {
		vm.Silentf("%s: %v", vm.Name, err)
	}
	defer client.Close()
	// From this answer on, the guest is reading the connection.
	if _, err := takeNumbers(t, client); err != nil {
		vm.Silentf("%s: %v", vm.Name, err)
	}
	for pause := range pauses {
		var sent []int
		for _, then := range []func(){vm.Pause, vm.Resume, func() {}} {
			for range each {
				sent = append(sent, len(sent))
				_ = probe.AddNumber.Send(client, len(sent)-1) // If the connection has ended, the next call says so.
			}
			then()
		}
		what := fmt.Sprint("the numbers that arrived across pause ", pause+1)
		arrived, err := takeNumbers(t, client)
		if err == nil {
			t.Must(harness.Equal(t, what, fmt.Sprint(sent), fmt.Sprint(arrived)))
			continue
		}
		// A guest that answers on no connection fails LIFE-5 here.
		client.Close()
		arrived = rig.Ask(vm, probe.TakeNumbers, rig.None)
		t.Must(t.Check("the connection from before the pause", !errors.Is(err, context.DeadlineExceeded), "an answer, or its end", err))
		t.Notef("A pause ends the guest's connections, so only the input before their end is judged.")
		harness.Equal(t, what, fmt.Sprint(sent[:min(len(arrived), len(sent))]), fmt.Sprint(arrived))
		return
	}
}

func takeNumbers(t *harness.T, client *probe.Client) ([]int, error) {
	ctx, cancel := t.WithTimeout(stepTimeout(t))
	defer cancel()
	return probe.TakeNumbers.Call(ctx, client, rig.None)
}
