package mutants

import (
	"context"
	"errors"
	"runtime"
	"slices"
	"sync"
	"time"

	"github.com/clonecheck/clonecheck/guestagent/protocol"
	"github.com/clonecheck/clonecheck/harness/adapter"
	"github.com/clonecheck/clonecheck/vmm"
	"github.com/clonecheck/clonecheck/vmm/backend"
	"github.com/clonecheck/clonecheck/vmm/contract"
)

func never(*processor) bool { return false }

// skewing sets some vCPUs' TSCs ahead, and does not read them back.
func skewing(skewed func(m *machine, index int) bool) func(*machine) {
	return restoring(func(m *machine) {
		m.onReadTSC = never
		m.onSetTSC = func(vp *processor, base uint64) uint64 {
			if skewed(m, vp.index) {
				return base + m.ticks(20*time.Millisecond)
			}
			return base
		}
	})
}

// resumingUnchecked has the vCPUs run, until one writes to the console, in a resume whose clocks turn out to be wrong.
func resumingUnchecked(m *machine) {
	var buses sync.Map
	m.onRun = func(ctx context.Context, vp *processor, bus backend.Bus) error {
		buses.Store(vp, bus)
		return vp.VP.Run(ctx, bus)
	}
	m.onPhase = func(ctx context.Context, phase vmm.Phase, run func() error) error {
		err := run()
		if err == nil || phase != vmm.PhaseClocks || m.starts == 0 {
			return err
		}
		running, stop := context.WithTimeout(ctx, 20*time.Second)
		defer stop()
		var threads sync.WaitGroup
		for vp, bus := range buses.Range {
			threads.Go(func() {
				runtime.LockOSThread()
				defer runtime.UnlockOSThread()
				_ = vp.(*processor).VP.ArmTimer(1) // A deadline in the past wakes the vCPU.
				_ = vp.(*processor).VP.Run(running, watchedBus{Bus: bus.(backend.Bus), onPort: func(port uint16, _ []byte) {
					if port == consoleData {
						stop()
					}
				}})
			})
		}
		threads.Wait()
		return err
	}
}

// clampPause turns a negative pause under the policy advance into none, and says whether there was one.
func (m *machine) clampPause() bool {
	negative := m.Options.ClockPolicy == contract.Advance && m.saved.Clock.Host.After(time.Now())
	if negative {
		m.Options.ClockPolicy = contract.Frozen
	}
	return negative
}

var clockMutants = []Mutant{
	{
		ID: "wrong-pause-policy", Title: "Under `frozen` a restore counts the pause", Requirements: of("CLK-1"), Aim: of("clk/restore-step"),
		vm: restoring(func(m *machine) { m.Options.ClockPolicy = contract.Advance }),
	},
	{
		ID: "plain-pause-counted", Title: "A resume leaves the clocks as they ran on", Requirements: of("CLK-1"), Aim: of("clk/pause-step"),
		vm: restoring(func(m *machine) {
			m.onPhase = func(_ context.Context, phase vmm.Phase, run func() error) error {
				if phase == vmm.PhaseClocks && m.starts > 0 {
					return nil
				}
				return run()
			}
		}),
	},
	{
		ID: "reference-clock-reset", Title: "The paravirtual clock starts again from zero", Requirements: of("CLK-1"), Aim: of("clk/restore-step"),
		Also: of("CLK-2", "CLK-5", "LIFE-5"),
		vm: restoring(func(m *machine) {
			// Only without repair: an agent whose timers are that late would hold the case up for nothing.
			if m.Restore.SkipRepair {
				m.onReference = func(t contract.Time) contract.Time { return contract.Time{TSC: t.TSC} }
			}
		}),
	},
	{
		ID: "tsc-not-advanced", Title: "Under `advance` the paravirtual clock moves on and the TSC does not",
		Requirements: of("CLK-1"), Aim: of("clk/restore-step"),
		Also: of("CLK-5"),
		vm: restoring(func(m *machine) {
			m.onTime = func(t contract.Time) contract.Time {
				if m.starts == 0 {
					t.TSC = m.saved.Clock.Guest.TSC
				}
				return t
			}
		}),
	},
	{
		ID: "tsc-not-scaled", Title: "A snapshot with another TSC rate is accepted, and runs at the host's", Requirements: of("CLK-1"), Aim: of("clk/scaled-tsc", "clk/other-rate"),
		Also: of("CPU-2"),
		vm: restoring(func(m *machine) {
			var hostRate uint64
			m.onHost = func(host *contract.Host) { host.ScalesTSC, hostRate = true, host.CPU.TSCKilohertz }
			m.onNewPartition = func(config *backend.Config) { config.CPU.TSCKilohertz = hostRate }
		}),
	},
	{
		ID: "clocks-rewound", Title: "Clocks resume from a reading taken before the VPs stopped", Requirements: of("CLK-2"), Aim: of("clk/never-backwards"),
		Also: of("CLK-1"),
		vm: restoring(func(m *machine) {
			m.onTime = func(t contract.Time) contract.Time { return m.shift(t, -time.Second) }
		}),
	},
	{
		ID: "run-before-clocks", Title: "VPs run for a moment before their TSC is set",
		Requirements: of("CLK-2", "CLK-4"), Aim: of("clk/never-backwards", "clk/synchronized"),
		vm: restoring(func(m *machine) {
			m.onRun = func(ctx context.Context, vp *processor, bus backend.Bus) error {
				if ctx.Err() == nil {
					err := errors.Join(vp.VP.SetTSCBase(vp.base-m.ticks(2*time.Second)), vp.runFor(500*time.Millisecond, bus), vp.VP.SetTSCBase(vp.base))
					if err != nil {
						return err
					}
				}
				return vp.VP.Run(ctx, bus)
			}
		}),
	},
	{
		ID: "negative-pause-accepted", Title: "Under `advance` a snapshot from the future sets the clocks back",
		Requirements: of("CLK-2"), Aim: of("clk/negative-pause"),
		vm: restoring(func(m *machine) {
			if m.clampPause() {
				// The whole pause would be more than the guest's uptime.
				m.onTime = func(t contract.Time) contract.Time { return m.shift(t, -time.Second) }
			}
		}),
	},
	{
		ID: "one-tsc-skewed", Title: "One VP's TSC is 20 ms ahead", Requirements: of("CLK-3"), Aim: of("clk/across-vps"),
		Also: of("CLK-4", "CLK-5"),
		vm:   skewing(func(_ *machine, index int) bool { return index == 1 }),
	},
	{
		ID: "offline-tsc-skewed", Title: "VPs that were offline get a TSC of their own", Requirements: of("CLK-3"), Aim: of("clk/across-vps"),
		Also: of("CLK-4"),
		vm:   skewing(func(m *machine, index int) bool { return index >= m.saved.Topology.Online }),
	},
	{
		ID: "tsc-offsets-differ", Title: "Each VP's TSC is set at a moment of its own, so the offsets are a few ticks apart",
		Requirements: of("CLK-4"), Aim: of("clk/synchronized"),
		vm: restoring(func(m *machine) {
			m.onReadTSC = never
			m.onSetTSC = func(vp *processor, base uint64) uint64 { return base - uint64(vp.index) }
		}),
	},
	{
		ID: "clock-error-swallowed", Title: "A restore goes on when a clock cannot be set", Requirements: of("CLK-4"), Aim: of("clk/set-fails"),
		Also: of("LIFE-1"),
		vm: restoring(func(m *machine) {
			m.onPhase = func(_ context.Context, phase vmm.Phase, run func() error) error {
				if err := run(); phase != vmm.PhaseClocks || m.starts > 0 {
					return err
				}
				return nil
			}
		}),
	},
	{
		ID: "no-read-back", Title: "The TSCs are written and not read back", Requirements: of("CLK-4"), Aim: of("clk/read-back"),
		vm: restoring(func(m *machine) { m.onReadTSC = never }),
	},
	{
		ID: "offline-not-read-back", Title: "Only the online VPs' TSCs are read back", Requirements: of("CLK-4"), Aim: of("clk/read-back"),
		vm: restoring(func(m *machine) { m.onReadTSC = func(vp *processor) bool { return vp.index < m.saved.Topology.Online } }),
	},
	{
		ID: "resumed-before-read-back", Title: "A resume lets the VPs run before it reads the TSCs back, and the adapter counts no runs",
		Requirements: of("CLK-4"), Aim: of("clk/read-back"),
		vm: restoring(resumingUnchecked),
		target: func(a *target) {
			a.describe = func(d *adapter.Description) {
				d.Capabilities = slices.DeleteFunc(d.Capabilities, func(c adapter.Capability) bool { return c == adapter.CountRuns })
			}
			a.editStatus(func(_ string, status *adapter.Status) { status.VPRuns = 0 })
		},
	},
	{
		ID: "wall-clock-not-set", Title: "The agent reports the wall clock as set, and leaves it", Requirements: of("CLK-6"), Aim: of("clk/wall-clock"),
		Also:  of("CLK-7", "REP-1"),
		agent: func(s *system) { s.setWallClock = func(time.Time) error { return nil } },
	},
	{
		ID: "wall-clock-stale", Title: "The host sends a reading that is two seconds old", Requirements: of("CLK-6"), Aim: of("clk/wall-clock"),
		vm: restoring(staleWallClock),
	},
	{
		ID: "wall-clock-set-late", Title: "The agent sets the wall clock just after it has released the workload",
		Requirements: of("CLK-6"), Aim: of("clk/wall-clock"),
		Also:  of("CLK-7", "REP-1"),
		agent: settingClockLate,
	},
	{
		ID: "source-wall-clock-behind", Title: "A source that carries on is not told the time", Requirements: of("CLK-7"), Aim: of("clk/source-wall-clock"),
		vm: func(m *machine) { m.editRequest(protocol.Resume, func(r *protocol.Message) { r.WallClockNS = 0 }) },
	},
}

func settingClockLate(s *system) {
	var owed func() error
	s.setWallClock = func(now time.Time) error {
		told := time.Now()
		owed = func() error { return s.System.SetWallClock(now.Add(time.Since(told))) }
		return nil
	}
	s.thaw = func() error {
		err := s.System.Thaw()
		if owed != nil {
			time.Sleep(time.Second) // for the workload to run first
			err, owed = errors.Join(err, owed()), nil
		}
		return err
	}
}

func staleWallClock(m *machine) {
	m.editRepair(func(r *protocol.Message) { r.WallClockNS -= int64(2 * time.Second) })
}
