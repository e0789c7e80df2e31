package mutants

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"github.com/clonecheck/clonecheck/vmm/backend"
	"github.com/clonecheck/clonecheck/vmm/contract"
)

// loseDeadlines leaves out some vCPUs' deadlines in a restore. A resume still arms them.
func (m *machine) loseDeadlines(lost func(index int, deadline uint64) bool) {
	m.onArmTimer = func(vp *processor, deadline uint64) error {
		if m.starts == 0 && lost(vp.index, deadline) {
			return nil
		}
		return vp.VP.ArmTimer(deadline)
	}
}

func losingTimers(m *machine) { m.loseDeadlines(func(int, uint64) bool { return true }) }

// isDue says whether the partition's TSC has reached a deadline.
func (m *machine) isDue(deadline uint64) bool {
	now, err := m.partition.Time()
	return err == nil && deadline != 0 && deadline <= now.TSC
}

// dueAtSave holds each deadline that had passed when its vCPU was saved. A wrapper cannot reach the stored
// deadline, so the restore leaves these out instead.
var dueAtSave sync.Map

func droppingDueTimers(m *machine) {
	m.onSave = func(vp *processor) {
		if deadline, err := vp.VP.Timer(); err == nil && m.isDue(deadline) {
			dueAtSave.Store(deadline, true)
		}
	}
	m.loseDeadlines(func(_ int, deadline uint64) bool {
		_, due := dueAtSave.Load(deadline)
		return due
	})
}

// restartingTimers takes the guest's last word to a device as the moment at which it armed its timers.
func restartingTimers(m *machine) {
	var lastAccess atomic.Pointer[time.Time]
	m.watchBus(watchedBus{onMemory: func(uint64, []byte) bool {
		lastAccess.Store(new(time.Now()))
		return false
	}})
	m.onTimer = func(deadline uint64) uint64 {
		if armed := lastAccess.Load(); armed != nil && deadline != 0 {
			return deadline + m.ticks(time.Since(*armed))
		}
		return deadline
	}
}

// postponingTimers gives each timer the time that it had left, however far the clocks have moved on.
func postponingTimers(m *machine) {
	var step uint64
	m.onTime = func(t contract.Time) contract.Time {
		step = t.TSC - m.saved.Clock.Guest.TSC
		return t
	}
	m.onArmTimer = func(vp *processor, deadline uint64) error {
		if deadline != 0 && m.starts == 0 {
			deadline += step
		}
		return vp.VP.ArmTimer(deadline)
	}
}

// A vCPU that has lost its timer may sleep for ever, and with it whatever the host waits for. That is LIFE-5.
var timerMutants = []Mutant{
	{
		ID: "timers-lost", Title: "The TSC deadline is not restored", Requirements: of("CLK-5"), Aim: of("clk/timers"),
		Also: of("LIFE-5"),
		vm:   restoring(losingTimers),
	},
	{
		ID: "timer-before-tsc", Title: "The TSC deadline is written before the TSC", Requirements: of("CLK-5"), Aim: of("clk/timers"),
		// With VMX's preemption timer, KVM works the deadline out again at each entry.
		Also: of("LIFE-5"), HostFlags: of("svm"),
		vm: restoring(func(m *machine) {
			losingTimers(m)
			m.onLoad = func(vp *processor, state *backend.VPState) error {
				return errors.Join(vp.VP.Load(state), vp.VP.ArmTimer(m.saved.VPs[vp.index].Timer))
			}
		}),
	},
	{
		ID: "second-timers-lost", Title: "Timers are lost in the clone of a clone", Requirements: of("CLK-5"), Aim: of("clk/timers"),
		Also: of("LIFE-3", "LIFE-5"),
		vm:   secondGeneration(losingTimers),
	},
	{
		ID: "one-timer-lost", Title: "One VP's TSC deadline is not restored", Requirements: of("CLK-5"), Aim: of("clk/timers"),
		Also: of("LIFE-5"),
		vm:   restoring(func(m *machine) { m.loseDeadlines(func(index int, _ uint64) bool { return index == 1 }) }),
	},
	{
		ID: "clocks-apart", Title: "The paravirtual clock resumes 2 ms ahead of the TSC",
		Requirements: of("CLK-5"), Aim: of("clk/stable"),
		vm: restoring(func(m *machine) {
			m.onReference = func(t contract.Time) contract.Time {
				t.Reference += 2 * time.Millisecond
				return t
			}
		}),
	},
	{
		ID: "timers-restarted", Title: "A timer starts again at its full length", Requirements: of("CLK-5"), Aim: of("clk/timers"),
		vm: restoring(restartingTimers),
	},
	{
		ID: "timers-not-advanced", Title: "Under `advance` the clocks move on, and each timer keeps the time that it had left",
		Requirements: of("CLK-5"), Aim: of("clk/timers"),
		vm: restoring(postponingTimers),
	},
	{
		ID: "due-timer-not-saved", Title: "A deadline that has passed by the time of the save is stored as zero",
		Requirements: of("CLK-5"), Aim: of("clk/timers-due"),
		Also: of("LIFE-5"),
		vm:   droppingDueTimers,
	},
	{
		ID: "due-timer-not-read", Title: "A deadline that passes while the VPs are being stopped is read as zero",
		Requirements: of("CLK-5"), Aim: of("clk/timers-due"),
		Also: of("LIFE-5"),
		vm: restoring(func(m *machine) {
			m.onTimer = func(deadline uint64) uint64 {
				if m.isDue(deadline) {
					return 0
				}
				return deadline
			}
		}),
	},
	{
		ID: "deadline-read-after-apic", Title: "A VP's local APIC is saved before its deadline is read",
		Requirements: of("CLK-5"), Aim: of("clk/timer-in-capture"),
		vm: func(m *machine) {
			m.onRun = func(ctx context.Context, vp *processor, bus backend.Bus) (err error) {
				if err = vp.VP.Run(ctx, bus); err == nil {
					vp.early, err = vp.VP.Save()
				}
				return err
			}
		},
	},
	{
		ID: "pause-not-announced", Title: "The guest is not told that it was stopped, so its watchdog counts the pause",
		Requirements: of("CLK-5"), Aim: of("clk/long-pause"),
		vm: restoring(func(m *machine) { m.onThawTime = func() bool { return true } }),
	},
}
