package mutants

import (
	"context"
	"slices"

	"github.com/clonecheck/clonecheck/guestagent/protocol"
	"github.com/clonecheck/clonecheck/harness/adapter"
	"github.com/clonecheck/clonecheck/suites/rig"
	"github.com/clonecheck/clonecheck/vmm"
	"github.com/clonecheck/clonecheck/vmm/contract"
	"github.com/clonecheck/clonecheck/vmm/snapshot"
)

// onlyTargets is a VMM that declares a few VP targets, and refuses the others.
func onlyTargets(counts ...int) func(*target) {
	return func(a *target) {
		a.describe = func(d *adapter.Description) { d.VPCounts = counts }
		a.editRestore(func(_ context.Context, r *adapter.RestoreRequest) {
			if r.VPs != nil && !slices.Contains(counts, *r.VPs) {
				r.VPs = new(0) // The VMM beneath refuses this one.
			}
		})
	}
}

var vpMutants = []Mutant{
	{
		ID: "only-three-or-eight-vps", Title: "The only valid VP targets are 3 and 8", Kind: Conforming,
		Requirements: of("VP-1", "VP-2", "REP-1"), Aim: of("vp/each-target", "vp/guest-cannot-online", "vp/gap-not-captured", "rep/step-order"),
		target: onlyTargets(3, 8),
	},
	{
		ID: "all-vps-onlined", Title: "Every clone gets all the VPs of its capacity", Requirements: of("VP-1"), Aim: of("vp/no-target"),
		vm: restoring(func(m *machine) { m.editRepair(func(r *protocol.Message) { r.VPs = m.saved.Topology.Capacity }) }),
	},
	{
		ID: "last-vp-not-onlined", Title: "The highest target comes out one VP short", Requirements: of("VP-1"), Aim: of("vp/each-target"),
		vm: restoring(func(m *machine) {
			m.editRepair(func(r *protocol.Message) {
				r.VPs = max(min(r.VPs, m.saved.Topology.Capacity-1), m.saved.Topology.Online)
			})
		}),
	},
	{
		ID: "target-clamped", Title: "A target out of range is moved into it", Requirements: of("VP-2"), Aim: of("vp/bad-target"),
		vm: restoring(func(m *machine) {
			if m.Restore.VPs != nil {
				m.Restore.VPs = new(min(max(*m.Restore.VPs, m.saved.Topology.Online), m.saved.Topology.Capacity))
			}
		}),
	},
	{
		ID: "run-then-refuse", Title: "A bad target is noticed only once the VPs run, and still called a refusal",
		Requirements: of("VP-2"), Aim: of("vp/bad-target"),
		vm: restoring(func(m *machine) {
			m.onPhase = func(ctx context.Context, phase vmm.Phase, run func() error) error {
				err := run()
				if err != nil && phase == vmm.PhaseValidate && m.Restore.VPs != nil {
					if clone, _, err := vmm.Restore(ctx, m.real, m.Snapshot, vmm.RestoreConfig{}); err == nil {
						clone.Close()
					}
				}
				return err
			}
		}),
	},
	{
		ID: "target-dropped", Title: "A guest that cannot online VPs is restored without its target",
		Requirements: of("VP-2"), Aim: of("vp/guest-cannot-online"),
		vm: restoring(func(m *machine) {
			if m.saved.Guest != nil && !m.saved.Guest.Can(protocol.StepVPs) {
				m.Restore.VPs = nil
			}
		}),
	},
	{
		ID: "host-limit-on-online", Title: "The host's limit is held against the online VPs, not the capacity",
		Requirements: of("VP-2"), Aim: of("vp/over-host-limit"),
		vm: restoring(func(m *machine) {
			m.onHost = func(host *contract.Host) { host.MaxVPs += m.saved.Topology.Capacity - m.saved.Topology.Online }
		}),
	},
	{
		ID: "missing-vp-tolerated", Title: "A VP without saved state is left out", Requirements: of("VP-2"), Aim: of("vp/bad-saved-state"),
		vm: restoring(func(m *machine) {
			if len(m.saved.VPs) < m.saved.Topology.Capacity {
				m.rewrite(func(s *snapshot.State) { s.Topology.Capacity = len(s.VPs) })
			}
		}),
	},
	{
		ID: "online-vps-counted", Title: "The agent counts the online VPs without looking which they are",
		Requirements: of("VP-2"), Aim: of("vp/gap-not-captured"),
		agent: func(s *system) {
			s.onlineVPs = func() ([]int, error) {
				online, err := s.System.OnlineVPs()
				return rig.FirstVPs(len(online)), err
			}
		},
	},
}
