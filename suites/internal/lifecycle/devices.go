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

// accessOnce takes its snapshots inside bursts of output, where a vCPU spends its time in exits for port writes.
func accessOnce(t *harness.T) {
	const restores, hitsEach = 5, 2
	template, _ := pairTemplate(t)
	vm := template.Source(rig.RestoreRequest{})
	before := vm.Before()
	guestlog.StartCounter(vm, probe.CountInBursts, before)
	vm.Stake("LIFE-4", outputStops)
	var text string
	hits := 0
	for range restores {
		// The last of these boundaries is the snapshot's.
		for i := range hitsEach {
			if i > 0 {
				vm.Resume()
			}
			if !pauseInBurst(vm) {
				t.Unprovenf("that an access in flight completes once: no pause fell inside a burst of output")
				break
			}
			hits++
		}
		snapshot := vm.Snapshot(rig.Capture{Unprepared: true, Last: true, Before: &before})
		text += vm.Console()
		if vm = snapshot.Raw(); !outputGoesOn(vm) {
			vm.Silentf("the output of %s does not go on", vm.Name)
		}
		if !rig.CapturesClones(t) {
			break
		}
	}
	rig.Ask(vm, probe.StopConsoleCounter, rig.None)
	// The VMM may still be writing the last record to its file.
	var breaks counterBreaks
	rig.Eventually(t, t.Patience(time.Second), func() bool {
		whole := guestlog.WithoutKernel(text + vm.Console())
		breaks = findBreaks(whole[max(strings.Index(whole, "{0:"), 0):])
		return breaks.worse == "" && strings.HasSuffix(whole, "}")
	})
	t.Notef("%d boundaries fell inside a burst.", hits)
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
