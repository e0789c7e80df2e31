package lifecycle

import (
	"fmt"
	"net"
	"strings"
	"sync"
	"time"

	"github.com/clonecheck/clonecheck/guestagent/probe"
	"github.com/clonecheck/clonecheck/harness"
	"github.com/clonecheck/clonecheck/harness/adapter"
	"github.com/clonecheck/clonecheck/reports"
	"github.com/clonecheck/clonecheck/suites/internal/vps"
	"github.com/clonecheck/clonecheck/suites/rig"
)

// letterSink is the host's end of probe.SendLetters.
type letterSink struct {
	mu sync.Mutex
	// received counts the letters of all connections, and next is the place in the alphabet of the one that is due.
	received, next int
	breaks         []string
}

func listenForLetters(vm *rig.VM) *letterSink {
	sink := &letterSink{}
	listenForGuest(vm, lettersPort, sink.serve)
	return sink
}

func (s *letterSink) serve(conn net.Conn) {
	buffer := make([]byte, 4096)
	for due := 0; ; {
		n, err := conn.Read(buffer)
		if err != nil {
			return
		}
		s.mu.Lock()
		for _, letter := range buffer[:n] {
			if letter != probe.Alphabet[due] && len(s.breaks) < 10 {
				s.breaks = append(s.breaks, fmt.Sprintf("%q came in place of %q", letter, probe.Alphabet[due]))
			}
			due = (strings.IndexByte(probe.Alphabet, letter) + 1) % len(probe.Alphabet)
		}
		s.received, s.next = s.received+n, due
		s.mu.Unlock()
	}
}

func (s *letterSink) read() (received, next int, breaks []string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.received, s.next, s.breaks
}

// await waits for two more letters, so the guest is sending again.
func (s *letterSink) await(t *harness.T, timeout time.Duration) bool {
	before, _, _ := s.read()
	return rig.Eventually(t, timeout, func() bool {
		received, _, _ := s.read()
		return received >= before+2
	})
}

// queued counts the letters that a paused guest has sent and that have not come. A count that is higher than the guest
// allows comes from a console that lags.
func (s *letterSink) queued(vm *rig.VM) int {
	const letters = len(probe.Alphabet)
	console := vm.Console()
	_, next, _ := s.read()
	if console == "" {
		return 0
	}
	last := strings.IndexByte(probe.Alphabet, console[len(console)-1])
	if ahead := (last + 1 - next + letters) % letters; last >= 0 && ahead <= probe.MostLettersQueued {
		return ahead
	}
	return 0
}

var queueStalls = harness.Major("The guest's connections to the host hang.")

// pauseWithPacketQueued pauses the guest again and again, until a packet stays in its transmit queue. It leaves the guest
// paused.
func pauseWithPacketQueued(vm *rig.VM, sink *letterSink, most int) (pauses int) {
	t := vm.T
	for pauses = 1; ; pauses++ {
		vm.Pause()
		if sink.queued(vm) > 0 {
			// The letter may only be on its way through the VMM.
			rig.Sleep(t, t.Patience(50*time.Millisecond))
		}
		if sink.queued(vm) > 0 || pauses == most {
			return pauses
		}
		if vm.Resume(); !sink.await(t, stepTimeout(t)) {
			vm.Silentf("the packets of %s do not go on after a pause", vm.Name)
		}
	}
}

// queuedPacket captures a guest whose vsock device has been notified of a packet and has not taken it. The notification
// is in no snapshot, and with VIRTIO_F_EVENT_IDX the guest sends no other until the device has caught up.
func queuedPacket(t *harness.T) {
	needVsock(t)
	// A VMM stops its vCPUs in turn, so the last of several has the best chance to outlast the device's thread.
	var source *rig.VM
	if t.Description.Has(adapter.CapturesClones) {
		source, _ = vps.RestoreGrown(rig.Template(t, rig.Plain), rig.RestoreRequest{})
	} else {
		source = rig.Boot(t, rig.Guest{VPs: rig.Plain.VPs})
	}
	before, sink := source.Before(), listenForLetters(source)
	rig.Ask(source, probe.SendLetters, probe.Letters{VP: len(before.Online) - 1, Port: lettersPort})
	if source.Disconnect(); !sink.await(t, stepTimeout(t)) {
		if _, had := pairTemplate(t); !had.outgoing {
			t.Unsupportedf(reports.LacksFeature, "the guest could open no connection to the host before any boundary")
		}
		source.Silentf("no packet comes from %s", source.Name)
	}
	source.Stake("LIFE-4", queueStalls)
	most := 500
	if t.Description.DrainsVsock {
		most = 5
	}
	pauses := pauseWithPacketQueued(source, sink, most)
	snapshot := source.Snapshot(rig.Capture{Unprepared: true, Last: true, Before: &before})
	_, _, breaks := sink.read()
	harness.None(t.Risking(harness.Critical("A connection loses or repeats data.")).Concerning("packets across pauses"), "breaks in the packets across pauses", breaks)
	switch queued := sink.queued(source); {
	case queued > 0:
		t.Notef("Pause %d, the snapshot's, left packets in the transmit queue: %d.", pauses, queued)
	case t.Description.DrainsVsock:
		t.Notef("None of %d pauses left a packet in the transmit queue, and the adapter says that none can.", pauses)
	default:
		t.Unprovenf("that a packet which is queued at the boundary does not stall its queue: none of %d pauses left one there", pauses)
	}

	// The host must send nothing until the guest is back. A device may look at the queue on any event of its own.
	clone := snapshot.Begin(rig.RestoreRequest{})
	sink = listenForLetters(clone)
	clone.AwaitReady()
	const what, expected = "a clone whose transmit queue was busy", "a new connection from the guest, unprompted"
	if sink.await(t, 2*rig.Connection.Timeout(t)) {
		t.Check(what, true, expected, expected)
		return
	}
	clone.Look() // A silent guest ends the case here.
	revived := sink.await(t, stepTimeout(t))
	observed := "none"
	if revived {
		observed = "none until the host itself made a connection"
	}
	if failures, err := rig.TryAskFor(clone, stepTimeout(t), probe.StopLetters, rig.None); err == nil {
		observed += "; the guest saw: " + strings.Join(failures, ", then ")
	} else {
		observed += "; the guest is still blocked on its old connection"
	}
	t.Risking(queueStalls).Check(what, false, expected, observed)
}
