package mutants

import (
	"context"
	"errors"
	"time"

	"github.com/clonecheck/clonecheck/guestagent/protocol"
	"github.com/clonecheck/clonecheck/vmm"
	"github.com/clonecheck/clonecheck/vmm/backend"
	"github.com/clonecheck/clonecheck/vmm/contract"
)

func never(*processor) bool { return false }

// skewing sets some VPs' TSCs ahead, and does not read them back.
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

func losingTimers(m *machine) { m.onArmTimer = func(*processor) bool { return m.starts == 0 } }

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
		ID: "clocks-rewound", Title: "Clocks resume from a reading taken before the VPs stopped", Requirements: of("CLK-2"), Aim: of("clk/never-backwards"),
		vm: restoring(func(m *machine) {
			m.onTime = func(t contract.Time) contract.Time { return m.shift(t, -time.Second) }
		}),
	},
	{
		ID: "run-before-clocks", Title: "VPs run for a moment before their TSC is set", Requirements: of("CLK-2"), Aim: of("clk/never-backwards"),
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
		ID: "negative-pause-accepted", Title: "Under `advance` a snapshot from the future is restored", Requirements: of("CLK-2"), Aim: of("clk/negative-pause"),
		vm: restoring(func(m *machine) {
			if m.saved.Clock.Host.After(time.Now()) {
				m.Options.ClockPolicy = contract.Frozen
			}
		}),
	},
	{
		ID: "one-tsc-skewed", Title: "One VP's TSC is 20 ms ahead", Requirements: of("CLK-3"), Aim: of("clk/across-vps"),
		vm: skewing(func(_ *machine, index int) bool { return index == 1 }),
	},
	{
		ID: "offline-tsc-skewed", Title: "VPs that were offline get a TSC of their own", Requirements: of("CLK-3"), Aim: of("clk/across-vps"),
		vm: skewing(func(m *machine, index int) bool { return index >= m.saved.Topology.Online }),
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
		ID: "timers-lost", Title: "The TSC deadline is not restored", Requirements: of("CLK-5"), Aim: of("clk/timers"),
		vm: restoring(losingTimers),
	},
	{
		ID: "timer-before-tsc", Title: "The TSC deadline is written before the TSC", Requirements: of("CLK-5"), Aim: of("clk/timers"),
		vm: restoring(func(m *machine) {
			losingTimers(m)
			m.onLoad = func(vp *processor, state *backend.VPState) error {
				return errors.Join(vp.VP.Load(state), vp.VP.ArmTimer(m.saved.VPs[vp.index].Timer))
			}
		}),
	},
	{
		ID: "second-timers-lost", Title: "Timers are lost in the clone of a clone", Requirements: of("CLK-5"), Aim: of("clk/timers"),
		vm: secondGeneration(losingTimers),
	},
	{
		ID: "one-timer-lost", Title: "One VP's TSC deadline is not restored", Requirements: of("CLK-5"), Aim: of("clk/timers"),
		vm: restoring(func(m *machine) { m.onArmTimer = func(vp *processor) bool { return m.starts == 0 && vp.index == 1 } }),
	},
	{
		ID: "clocks-apart", Title: "The paravirtual clock resumes 10 ms ahead of the TSC, and the guest is not told that it was stopped",
		Requirements: of("CLK-5"), Aim: of("clk/timers"),
		vm: restoring(func(m *machine) {
			m.onThawTime = func() bool { return true }
			m.onReference = func(t contract.Time) contract.Time {
				t.Reference += 10 * time.Millisecond
				return t
			}
		}),
	},
	{
		ID: "wall-clock-not-set", Title: "The agent reports the wall clock as set, and leaves it", Requirements: of("CLK-6"), Aim: of("clk/wall-clock"),
		agent: agent(func(s *system) { s.setWallClock = func(time.Time) error { return nil } }),
	},
	{
		ID: "wall-clock-stale", Title: "The host sends a reading that is two seconds old", Requirements: of("CLK-6"), Aim: of("clk/wall-clock"),
		vm: restoring(staleWallClock),
	},
}

func staleWallClock(m *machine) {
	m.editRepair(func(r *protocol.Message) { r.WallClockNS -= int64(2 * time.Second) })
}
