package lifecycle

import (
	"cmp"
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

// inRecord says whether the console counter was stopped between two bytes of a record.
func inRecord(console string) bool { return !strings.HasSuffix(console, "}") }

// accessOnce takes its snapshots in the middle of short transfers. No guest can tell whether a port write was then still
// with the VMM, so there are many. In the lab, long bursts meet that moment less often.
func accessOnce(t *harness.T) {
	const restores, pauses = 10, 3
	template, _ := pairTemplate(t)
	vm := template.Source(rig.RestoreRequest{})
	before := vm.Before()
	guestlog.StartCounter(vm, probe.CountRecords, before)
	vm.Stake("LIFE-4", outputStops)
	var text string
	hits := 0
	pause := func() {
		if pauseWhere(vm, inRecord) {
			hits++
		} else {
			t.Unprovenf("that an access in flight completes once: no pause fell inside a transfer")
		}
	}
	// records returns the console's text from the first record to the last whole one, and whether that is all.
	records := func() (_ string, ended bool) {
		whole := guestlog.WithoutKernel(text + vm.Console())
		whole = whole[max(strings.Index(whole, "{0:"), 0):]
		return whole[:strings.LastIndex(whole, "}")+1], strings.HasSuffix(whole, "}")
	}
	for range pauses {
		pause()
		vm.Resume()
	}
	for range restores {
		pause()
		snapshot := vm.Snapshot(rig.Capture{Unprepared: true, Last: true, Before: &before})
		text += vm.Console()
		if vm = snapshot.Raw(); !outputGoesOn(vm) {
			vm.Silentf("the output of %s does not go on", vm.Name)
		}
		if sofar, _ := records(); findBreaks(sofar).slips != nil || !rig.CapturesClones(t) {
			break
		}
	}
	rig.Ask(vm, probe.StopConsoleCounter, rig.None)
	// The VMM may still be writing the last record to its file.
	var breaks counterBreaks
	rig.Eventually(t, t.Patience(time.Second), func() bool {
		whole, ended := records()
		if breaks = findBreaks(whole); !ended && breaks.worse == "" {
			breaks.worse = "the last record is cut short"
		}
		return breaks.worse == ""
	})
	t.Notef("%d boundaries fell inside a transfer.", hits)
	slips := t.Risking(harness.Minor("One byte of serial output is repeated or lost.")).Concerning("breaks in the console's output")
	slips.Check("single bytes of the console's output that were repeated or lost", breaks.slips == nil, "none", cmp.Or(strings.Join(breaks.slips, "; "), "none"))
	harness.Equal(t.Risking(harness.Major("Serial output is lost or garbled.")), "larger breaks in the console's output", "none", cmp.Or(breaks.worse, "none"))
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
	t.Weigh(harness.Critical("A channel loses or repeats the host's data."))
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
		t.Must(t.Risking(connectionHangs).Check("the connection from before the pause", !errors.Is(err, context.DeadlineExceeded), "an answer, or its end", err))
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
