package probe

import (
	"errors"
	"slices"

	"github.com/clonecheck/clonecheck/guestagent/internal/cpulist"
	"github.com/clonecheck/clonecheck/guestagent/internal/kmsg"
	"github.com/clonecheck/clonecheck/guestagent/internal/vmclock"
	"github.com/clonecheck/clonecheck/guestagent/protocol"
)

// View is the guest at a glance, read from its devices and its kernel.
type View struct {
	// Generation is zero if there is no device.
	Generation protocol.Generation
	// VMClock is zero if there is no device, or if VMClockError says why it cannot be read.
	VMClock      vmclock.Reading `json:",omitzero"`
	VMClockError string          `json:",omitempty"`
	// ForkReseeds counts the kernel's messages that it has reseeded for a virtual machine fork.
	ForkReseeds int
	Online      []int
	// Frozen is the state of the workload's cgroup, and Runs counts the times that the workload has run.
	Frozen bool
	Runs   int
}

// Look returns a View.
var Look = define("look", func(s *server, _ None) (View, error) { return s.look() })

func (s *server) look() (view View, err error) {
	var errs [4]error
	if s.device != nil {
		view.Generation, errs[0] = s.device.Read()
	}
	view.VMClock, view.VMClockError = s.vmclock.Read(), s.vmclockError
	var records []kmsg.Record
	records, errs[1] = s.kernelLog()
	for _, record := range records {
		if record.IsForkReseed() {
			view.ForkReseeds++
		}
	}
	view.Online, errs[2] = cpulist.Online()
	view.Frozen, view.Runs, errs[3] = s.workload.state()
	return view, errors.Join(errs[:]...)
}

// DriverBound says whether the kernel's driver watches the generation ID.
var DriverBound = define("driver-bound", func(s *server, _ None) (bool, error) {
	return s.device != nil && s.device.KernelWatches(), nil
})

// LogPage is a part of what the kernel has logged since the probe started.
type LogPage struct {
	Lines []string
	// End is the number that the kernel's next message will have.
	End int
}

// KernelLog returns as many messages as fit in a reply, from the given number on. The first has number 0.
var KernelLog = define("kernel-log", func(s *server, from int) (LogPage, error) {
	records, err := s.kernelLog()
	return logPage(records, from), err
})

func logPage(records []kmsg.Record, from int) LogPage {
	// JSON may take six bytes for one.
	room := maxMessageBytes / 8
	page := LogPage{End: len(records)}
	for _, record := range records[min(max(from, 0), len(records)):] {
		if room -= len(record.Text) + 1; room < 0 {
			break
		}
		page.Lines = append(page.Lines, record.Text)
	}
	return page
}

func (s *server) kernelLog() ([]kmsg.Record, error) {
	s.logMu.Lock()
	defer s.logMu.Unlock()
	fresh, err := s.log.Read(0)
	s.records = append(s.records, fresh...)
	return slices.Clip(s.records), err
}
